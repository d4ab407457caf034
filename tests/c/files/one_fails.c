/* A bad argument on one rank of a collective call leaves no rank waiting, and the file usable.
 * ranks: 3
 * scope: rankwire
 */
#include "files.h"
#include <fcntl.h>
#include <sys/resource.h>

enum { COUNT = 1000, FORMS = 4, FAULTS = 4 };
static int data[COUNT], back[COUNT];

static int write_in_form(MPI_File file, int form, int fault) {
    void *buffer = fault == 1 ? NULL : data;
    int count = fault == 2 ? -1 : COUNT;
    MPI_Datatype type = fault == 3 ? MPI_DATATYPE_NULL : MPI_INT;
    MPI_Offset at = fault == 4 ? -1 : 0;
    MPI_Request request;
    int code;
    if (form == 0) return MPI_File_write_at_all(file, at, buffer, count, type, MPI_STATUS_IGNORE);
    if (form == 1) {
        code = MPI_File_iwrite_at_all(file, at, buffer, count, type, &request);
        return code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (form == 2) {
        code = MPI_File_write_at_all_begin(file, at, buffer, count, type);
        return code ? code : MPI_File_write_at_all_end(file, buffer, MPI_STATUS_IGNORE);
    }
    OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    return MPI_File_write_ordered(file, buffer, count, type, MPI_STATUS_IGNORE);
}

/* The others' data is written. */
static void accesses(MPI_File file) {
    const int classes[] = {MPI_SUCCESS, MPI_ERR_BUFFER, MPI_ERR_COUNT, MPI_ERR_TYPE, MPI_ERR_ARG};
    view_ints(file, rank, 1, size, "native");
    for (int form = 0; form < FORMS; form++)
        for (int fault = 1; fault <= FAULTS - (form == 3); fault++) {
            int culprit = fault % size, own = rank == culprit ? fault : 0;
            for (int i = 0; i < COUNT; i++) data[i] = 100 * form + 10 * fault + rank;
            CHECK_ERROR(write_in_form(file, form, own), classes[own]);
            publish(file);
            MPI_Offset at = form == 3 ? (rank - (culprit < rank)) * COUNT : 0;
            OK(MPI_File_read_at_all(file, at, back, COUNT, MPI_INT, MPI_STATUS_IGNORE));
            CHECK(own || !memcmp(back, data, sizeof data));
        }
}

static void out_of_descriptors(void) {
    struct rlimit before, none;
    char text[MPI_MAX_ERROR_STRING];
    MPI_File file;
    int length;
    getrlimit(RLIMIT_NOFILE, &before);
    none = before, none.rlim_cur = open("/dev/null", O_RDONLY);
    if (rank == 1) setrlimit(RLIMIT_NOFILE, &none);
    int code = MPI_File_open(MPI_COMM_WORLD, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    setrlimit(RLIMIT_NOFILE, &before);
    CHECK_ERROR(code, MPI_ERR_IO);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "ulimit -n"));
}

int main(void) {
    check_init();
    MPI_File file = open_scratch("one-fails", MPI_INFO_NULL), other;
    int is_bad = rank == 1;
    accesses(file);
    CHECK_ERROR(MPI_File_open(MPI_COMM_WORLD, is_bad ? NULL : "x", MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_INT, is_bad ? MPI_DATATYPE_NULL : MPI_INT, "native", MPI_INFO_NULL), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_File_seek_shared(file, 0, is_bad ? -5 : MPI_SEEK_SET), MPI_ERR_ARG);
    out_of_descriptors();
    OK(MPI_File_close(&file));
    return MPI_Finalize();
}
