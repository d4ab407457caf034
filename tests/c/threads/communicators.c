/* Threads make communicators and types, and run collectives on them, at once and in different orders on each rank.
 * ranks: 2 4
 * scope: standard
 */
#include "threaded.h"

static MPI_Comm parents[THREADS];

static void use_own_communicator(int thread) {
    usleep((thread + rank) % THREADS * 2000);
    for (int round = 0; round < (check_small() ? 2 : 40); round++) {
        MPI_Comm comm;
        MPI_Datatype block;
        MPI_Request request;
        int mine = rank + thread, sum, ints = round % 2 ? 30000 : 3, *data = calloc(ints, sizeof(int));
        if (round % 2) MPI_Comm_dup(parents[thread], &comm);
        else MPI_Comm_split(parents[thread], 0, rank, &comm);
        MPI_Iallreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, comm, &request);
        MPI_Type_contiguous(ints, MPI_INT, &block);
        MPI_Type_commit(&block);
        if (rank == round % size) data[ints - 1] = thread + round;
        MPI_Bcast(data, 1, block, round % size, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(data[ints - 1], thread + round);
        CHECK_EQ(sum, size * (size - 1) / 2 + size * thread);
        MPI_Type_free(&block), MPI_Comm_free(&comm), free(data);
    }
}

int main(void) {
    init_for_threads();
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &parents[i]);
    on_each_thread(use_own_communicator);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&parents[i]);
    return MPI_Finalize();
}
