/* The shared file pointer: every record is written once and read once, and ordered calls go by rank.
 * ranks: 1 4
 * scope: standard
 */
#include "files.h"

enum { RECORDS = 40 };

static MPI_Offset shared_position(MPI_File file) {
    MPI_Offset at;
    OK(MPI_File_get_position_shared(file, &at));
    MPI_Barrier(MPI_COMM_WORLD);
    return at;
}

static void unordered(MPI_File file) {
    MPI_Request request;
    for (int i = 0; i < RECORDS; i++) {
        int record[2] = {rank * RECORDS + i, -(rank * RECORDS + i)};
        if (i % 2) {
            OK(MPI_File_write_shared(file, record, 2, MPI_INT, MPI_STATUS_IGNORE));
        } else {
            OK(MPI_File_iwrite_shared(file, record, 2, MPI_INT, &request));
            OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        }
    }
    publish(file);
    CHECK_EQ(shared_position(file), 2 * RECORDS * size);

    OK(MPI_File_seek_shared(file, -2 * RECORDS * size, MPI_SEEK_CUR));
    int *seen = calloc(RECORDS * size, sizeof(int)), record[2];
    for (int i = 0; i < RECORDS; i++) {
        OK(MPI_File_read_shared(file, record, 2, MPI_INT, MPI_STATUS_IGNORE));
        CHECK(record[0] == -record[1] && record[0] >= 0 && record[0] < RECORDS * size);
        seen[record[0]]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, seen, RECORDS * size, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < RECORDS * size; i++) CHECK_EQ(seen[i], 1);
    free(seen);
}

/* Rank r writes r % 3 ints, so some write none. */
static void ordered(MPI_File file) {
    int mine[2] = {rank, rank}, back[2], at = 0;
    MPI_Status status;
    OK(MPI_File_write_ordered(file, mine, rank % 3, MPI_INT, &status));
    OK(MPI_File_write_ordered_begin(file, mine, rank % 3, MPI_INT));
    OK(MPI_File_write_ordered_end(file, mine, &status));
    CHECK_EQ(count_of(&status, MPI_INT), rank % 3);
    publish(file);
    for (int turn = 0; turn < 2 * size; turn++)
        for (int i = 0; i < turn % size % 3; i++) {
            OK(MPI_File_read_at(file, at++, back, 1, MPI_INT, &status));
            CHECK_EQ(back[0], turn % size);
        }
    CHECK_EQ(shared_position(file), at);
    OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    OK(MPI_File_read_ordered(file, back, rank % 3, MPI_INT, &status));
    CHECK(!memcmp(back, mine, rank % 3 * sizeof(int)));
}

static void sequential(void) {
    MPI_File file;
    MPI_Offset displacement;
    MPI_Datatype etype, filetype;
    char representation[MPI_MAX_DATAREP_STRING];
    int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(MPI_COMM_WORLD, "sequential", mode, MPI_INFO_NULL, &file));
    OK(MPI_File_write_ordered(file, "abc", 3, MPI_CHAR, MPI_STATUS_IGNORE));
    OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_get_view(file, &displacement, &etype, &filetype, representation));
    CHECK_EQ(displacement, 3 * size);
    OK(MPI_File_close(&file));
}

int main(void) {
    check_init();
    MPI_File file = open_scratch("shared", MPI_INFO_NULL);
    view_ints(file, 3, 3, 5, "native");
    unordered(file);
    view_ints(file, 0, 1, 1, "native");
    ordered(file);
    OK(MPI_File_close(&file));
    sequential();
    MPI_Finalize();
}
