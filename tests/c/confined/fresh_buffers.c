/* Receives long messages into memory that nothing has written, and branches on them, for Memcheck to watch.
 * ranks: none
 */
#include "check.h"

enum { COUNT = 200000 };

int main(void) {
    MPI_Init(NULL, NULL);
    check_world();
    for (int way = 0; way < 3; way++) {
        int *out = malloc(2 * COUNT * sizeof *out), *in = malloc(2 * COUNT * sizeof *in);
        for (int i = 0; i < 2 * COUNT; i++) out[i] = way;
        if (way == 0) MPI_Alltoall(out, COUNT, MPI_INT, in, COUNT, MPI_INT, MPI_COMM_WORLD);
        if (way == 1) MPI_Sendrecv(out, 2 * COUNT, MPI_INT, !rank, 0, in, 2 * COUNT, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int sender = 0; way == 2 && sender < 2; sender++)
            if (rank == sender) MPI_Send(out, 2 * COUNT, MPI_INT, !rank, 0, MPI_COMM_WORLD);
            else MPI_Recv(in, 2 * COUNT, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 2 * COUNT; i += 1000) CHECK_EQ(in[i], way);
        free(out), free(in);
    }
    return MPI_Finalize();
}
