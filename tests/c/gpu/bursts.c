/* Short calls that follow each other closely, with pauses of about the time for which the resident kernel stays:
 * bursts STEPS. Every step's result goes into one sum, and the program's own work changes the buffers in between.
 *
 * ranks: none
 */
#include "words.h"

enum { MOST = 70000 };

static void pause_for(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) continue;
}

int main(int argc, char **argv) {
    static const int lengths[] = {1, 2, 5, 300, 2049, 9000, MOST};
    gpu_init();
    unsigned *in = gpu_alloc(GPU_DEVICE, 4 * MOST * size), *out = gpu_alloc(GPU_DEVICE, 4 * MOST * size);
    unsigned *sums = gpu_alloc(GPU_DEVICE, 4 * MOST), *got = malloc(4 * MOST), added[LENGTH(lengths)] = {0};
    unsigned shared = 1, own = rank + 1;
    CHECK(argc == 2);
    gpu_memset(sums, 0, 4 * MOST);
    for (int step = 0, byte = 0, steps = atoi(argv[1]); step < steps; step++) {
        int which = rand_r(&shared) % (step % 16 ? LENGTH(lengths) - 2 : LENGTH(lengths)), n = lengths[which];
        int call = rand_r(&shared) % 6, root = step % size;
        if (step % 4 == 0) byte = step % 200, gpu_memset(in, byte + rank, 4 * MOST * size);
        unsigned *result = out + (call == 1 || call == 2 ? root * n : 0), expected = byte + (call ? root : previous_rank());
        if (call == 0) pass_on((int *)in, (int *)out, n, MPI_COMM_WORLD);
        if (call == 1) MPI_Allgather(in, n, MPI_INT, out, n, MPI_INT, MPI_COMM_WORLD);
        if (call == 2) MPI_Alltoall(in, n, MPI_INT, out, n, MPI_INT, MPI_COMM_WORLD);
        if (call == 3) MPI_Bcast(result = rank == root ? in : out, n, MPI_INT, root, MPI_COMM_WORLD);
        if (call == 4) MPI_Allreduce(in, out, n, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
        if (call == 5) MPI_Reduce_scatter_block(in, out, n, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
        if (call >= 4) expected = size * byte + size * (size - 1) / 2;
        MPI_Reduce_local(result, sums, n, MPI_UNSIGNED, MPI_SUM);
        added[which] += expected * 0x01010101u;
        if (rand_r(&own) % 16 == 0) pause_for(25e-6 + rand_r(&own) % 200 * 1e-7);
        if (rand_r(&own) % 200 == 0) GPU_CALL("cuCtxSynchronize", "hipDeviceSynchronize", 0);
    }
    gpu_copy(got, sums, 4 * MOST);
    for (int i = 0; i < MOST; i++) {
        unsigned wanted = 0;
        for (int which = 0; which < LENGTH(lengths); which++) wanted += i < lengths[which] ? added[which] : 0;
        CHECK_EQ(got[i], wanted);
    }
    MPI_Finalize();
}
