/* Communicators that are busy enough to get shared memory give it back, and any number of them work at once.
 * ranks: 3
 * scope: rankwire
 * tags: one-node
 */
#include "check.h"

enum { COUNT = 70000, ALIVE = 40 };

static int data[COUNT];

/* Large enough to warm a communicator at once. The last root is free to leave while the others still read. */
static void work(MPI_Comm comm, int round) {
    for (int call = 0; call < 3; call++) {
        int root = (round + call) % size;
        data[0] = data[COUNT - 1] = rank == root ? round : -1;
        MPI_Bcast(data, COUNT, MPI_INT, root, comm);
        CHECK(data[0] == round && data[COUNT - 1] == round);
    }
}

int main(void) {
    MPI_Comm comms[ALIVE];
    long resident = 0;
    check_init();
    for (int round = 0; round < (check_small() ? 20 : 60); round++) {
        if (round == 10) resident = check_resident_kib();
        MPI_Comm_dup(MPI_COMM_WORLD, comms);
        work(comms[0], round);
        MPI_Comm_free(comms);
    }
    CHECK(check_resident_kib() - resident < 8 << 10);
    for (int c = 0; c < ALIVE; c++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[c]), work(comms[c], c);
    CHECK(check_resident_kib() - resident < size * (8 << 10));
    for (int c = 0; c < ALIVE; c++) work(comms[c], c), MPI_Comm_free(&comms[c]);
    return MPI_Finalize();
}
