/* Mappings of other ranks' memory are never stale and never hoarded.
 *
 * ranks: none
 */
#include "words.h"

enum { N = 100000, IN_FLIGHT = 200 };

static void exchange_in_new_memory(size_t bytes, int seed) {
    int *in = gpu_alloc(GPU_DEVICE, bytes), *out = gpu_alloc(GPU_DEVICE, bytes);
    size_t last = bytes / sizeof *in - N * 4;
    fill(in + last, seed + rank, N * 4);
    pass_on(in + last, out + last, N * 4, MPI_COMM_WORLD);
    CHECK_WORDS(out + last, seed + previous_rank(), N * 4);
    MPI_Allreduce(in + last, out, N * 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_SUMS(out, seed, size, N * 4);
    gpu_free(GPU_DEVICE, in, bytes), gpu_free(GPU_DEVICE, out, bytes);
}

static void many_in_flight(void) {
    int *buffers[2 * IN_FLIGHT];
    MPI_Request requests[2 * IN_FLIGHT];
    MPI_Status statuses[2 * IN_FLIGHT];
    for (int i = 0; i < 2 * IN_FLIGHT; i++) buffers[i] = gpu_alloc(GPU_DEVICE, N * sizeof(int));
    for (int i = 0; i < IN_FLIGHT; i++) {
        fill(buffers[i], i + rank, N);
        MPI_Isend(buffers[i], N, MPI_INT, next_rank(), i, MPI_COMM_WORLD, requests + i);
    }
    for (int i = IN_FLIGHT; i < 2 * IN_FLIGHT; i++)
        MPI_Irecv(buffers[i], N, MPI_INT, previous_rank(), i - IN_FLIGHT, MPI_COMM_WORLD, requests + i);
    MPI_Waitall(2 * IN_FLIGHT, requests, statuses);
    for (int i = 0; i < IN_FLIGHT; i++) CHECK_WORDS(buffers[IN_FLIGHT + i], i + previous_rank(), N);
    for (int i = 0; i < 2 * IN_FLIGHT; i++) gpu_free(GPU_DEVICE, buffers[i], 0);
}

static long free_bytes(void) {
    size_t free, total;
    MPI_Barrier(MPI_COMM_WORLD);
    GPU_CALL("cuMemGetInfo_v2", "hipMemGetInfo", GPU_WORD(&free), GPU_WORD(&total));
    MPI_Barrier(MPI_COMM_WORLD);
    return free;
}

static void growing(void) {
    long before = free_bytes();
    for (int step = 0; step < 16; step++) {
        exchange_in_new_memory((1L << 30) + step * (64L << 20), step);
        CHECK(gpu_counter("mapped-bytes") <= 4L << 30);
        CHECK(before - free_bytes() <= size * (17L << 28));
    }
}

int main(void) {
    gpu_init();
    for (int seed = 0; seed < 6; seed++) exchange_in_new_memory(4 << 20, seed);
    many_in_flight();
    CHECK(gpu_counter("exports") != 0);
    growing();
    /* Each rank in turn, then all. */
    for (int turn = 0; turn <= size; turn++) {
        if (turn == rank || turn == size) gpu_reset(), gpu_open(rank);
        exchange_in_new_memory(4 << 20, turn);
    }
    gpu_reset();
    MPI_Finalize();
}
