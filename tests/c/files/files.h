/* What the file tests share. Errors on files return by default, so every call is checked. */
#include "check.h"

#define OK(call) CHECK_ERROR(call, MPI_SUCCESS)

static inline MPI_File open_scratch(const char *name, MPI_Info info) {
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file));
    return file;
}

/* Makes every rank's writes visible to every other. */
static inline void publish(MPI_File file) {
    OK(MPI_File_sync(file));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_sync(file));
}

static inline int count_of(MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

/* Views `block` ints out of every `period`, from int number `first`. */
static inline void view_ints(MPI_File file, MPI_Offset first, int block, MPI_Aint period, const char *representation) {
    MPI_Datatype run, tile;
    MPI_Type_contiguous(block, MPI_INT, &run);
    MPI_Type_create_resized(run, 0, period * sizeof(int), &tile);
    MPI_Type_commit(&tile);
    OK(MPI_File_set_view(file, first * sizeof(int), MPI_INT, tile, representation, MPI_INFO_NULL));
    MPI_Type_free(&tile);
    MPI_Type_free(&run);
}
