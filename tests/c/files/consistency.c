/* Concurrent writers: neighbours never undo each other's bytes, and in atomic mode overlapping accesses never mix.
 * ranks: 3
 * scope: rankwire
 */
#include "files.h"

enum { COUNT = 2000, ROUNDS = 30 };
static int data[COUNT], back[COUNT];

static void fill(int value) {
    for (int i = 0; i < COUNT; i++) data[i] = value;
}

/* Rank 0 writes one int at a time into the holes of the others' strided writes. */
static void neighbours(MPI_File file) {
    view_ints(file, rank, 1, size, "native");
    int count = rank == 0 ? 50 : COUNT;
    for (int round = 1; round <= ROUNDS; round++) {
        fill(round);
        for (int at = 0, step = rank == 0 ? 1 : COUNT; at < count; at += step)
            OK(MPI_File_write_at(file, at, data, step, MPI_INT, MPI_STATUS_IGNORE));
        OK(MPI_File_read_at(file, 0, back, count, MPI_INT, MPI_STATUS_IGNORE));
        CHECK(!memcmp(back, data, count * sizeof(int)));
    }
}

/* The blocks are far apart, so that each is a system call of its own. */
static void atomic(MPI_File file) {
    int flag;
    view_ints(file, 1 << 20, 100, 20000, "native");
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_get_atomicity(file, &flag));
    CHECK(flag);
    for (int round = 1; round <= ROUNDS; round++) {
        fill(round * size + rank);
        OK((round % 4 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE));
        OK(MPI_File_read_at(file, 0, back, COUNT, MPI_INT, MPI_STATUS_IGNORE));
        for (int i = 0; i < COUNT; i++) CHECK_EQ(back[i], back[0]);
    }
}

int main(void) {
    check_init();
    MPI_File file = open_scratch("consistency", MPI_INFO_NULL);
    neighbours(file);
    atomic(file);
    OK(MPI_File_close(&file));
    MPI_Finalize();
}
