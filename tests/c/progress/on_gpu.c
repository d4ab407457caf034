/* Messages and an allreduce on GPU buffers finish at rank 1 while rank 0 stays outside MPI.
 * ranks: none
 */
#include "../gpu/words.h"
#include "absence.h"

int main(void) {
    enum { MOST = 1 << 19 };
    const int counts[] = {4, 20000, MOST};
    MPI_Request request;
    gpu_init();
    agree_on_signal();
    int *device = gpu_alloc(GPU_DEVICE, 2 * MOST * sizeof(int)), *host = gpu_alloc(GPU_HOST, MOST * sizeof(int));
    for (int seed = 0; seed < 18; seed++) {
        int from = seed % 2, count = counts[seed / 2 % 3], *data = seed / 6 == rank ? host : device;
        if (rank == from) fill(data, seed, count), MPI_Isend(data, count, MPI_INT, !rank, 0, WORLD, &request);
        else MPI_Irecv(data, count, MPI_INT, !rank, 0, WORLD, &request);
        finish_without_rank_0("a GPU message", 1, &request, 0);
        CHECK_WORDS(data, seed, count);
    }
    fill(device, rank, MOST);
    MPI_Iallreduce(device, device + MOST, MOST, MPI_INT, MPI_SUM, WORLD, &request);
    finish_without_rank_0("a GPU allreduce", 1, &request, 0);
    CHECK_SUMS(device + MOST, 0, 2, MOST);
    return MPI_Finalize();
}
