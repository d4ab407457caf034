/* Buffers inside one huge allocation are mapped once, and the memory comes back when its owner frees it.
 * Neither a first message nor a small free waits for a kernel that is waiting for later messages.
 * The argument is the allocation's size in GiB. On a real GPU it prints the time of a message.
 *
 * ranks: none
 */
#include "words.h"

enum { N = 1 << 18, ROUNDS = 4, TIMED_ROUNDS = 1000 };

static void use(int *in, int *out, int seed) {
    fill(in, seed + rank, N);
    pass_on(in, out, N, MPI_COMM_WORLD);
    CHECK_WORDS(out, seed + previous_rank(), N);
    MPI_Allreduce(in, out, N, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_SUMS(out, seed, size, N);
}

static long free_bytes(void) {
    size_t free, total;
    GPU_CALL("cuMemGetInfo_v2", "hipMemGetInfo", GPU_WORD(&free), GPU_WORD(&total));
    return free;
}

/* No rank is in MPI meanwhile. */
static void await_free_bytes(long wanted) {
    for (int naps = 0; free_bytes() < wanted; naps++, usleep(1000))
        if (naps == 30000) FAIL("%ld bytes are free, not %ld", free_bytes(), wanted);
}

static void print_time(int *in, int *out) {
    double start = MPI_Wtime();
    for (int round = 0; round < TIMED_ROUNDS; round++) pass_on(in, out, N, MPI_COMM_WORLD);
    if (rank == 0) printf("an exchange of 1 MiB takes %.1f us\n", (MPI_Wtime() - start) / TIMED_ROUNDS * 1e6);
}

static void mapped_once(size_t bytes) {
    int *arena = gpu_alloc(GPU_DEVICE, bytes), *last = arena + bytes / sizeof *arena - N;
    for (int round = 0; round < ROUNDS; round++) use(arena + round * N, last - round * N, round);
    CHECK(gpu_counter("closes") <= 0);
    if (gpu_counter("imports") < 0) print_time(arena, last);
    MPI_Barrier(MPI_COMM_WORLD);
    gpu_free(GPU_DEVICE, arena, 0);
}

static void several_at_once(int *in, int *out) {
    enum { PARTS = 4, PART = N / PARTS };
    MPI_Request requests[2 * PARTS];
    MPI_Status statuses[2 * PARTS];
    fill(in, rank, N);
    for (int i = 0; i < PARTS; i++) MPI_Irecv(out + i * PART, PART, MPI_INT, previous_rank(), i, MPI_COMM_WORLD, requests + i);
    for (int i = 0; i < PARTS; i++) MPI_Isend(in + i * PART, PART, MPI_INT, next_rank(), i, MPI_COMM_WORLD, requests + PARTS + i);
    usleep(20000);
    MPI_Waitall(2 * PARTS, requests, statuses);
    CHECK_WORDS(out, previous_rank(), N);
}

/* Loading a kernel would wait for the held stream. */
static void first_messages_while_a_kernel_runs(int *in, int *out) {
    volatile uint32_t *signal = gpu_alloc(GPU_PINNED, sizeof *signal);
    void *stream = gpu_new_stream();
    gpu_hold(stream, signal);
    for (int round = 0; round < ROUNDS; round++) several_at_once(in, out);
    *signal = 1;
    gpu_wait(stream);
}

/* So would closing a mapping. */
static void freed_while_a_kernel_runs(int *in, int *out) {
    volatile uint32_t *signal = gpu_alloc(GPU_PINNED, sizeof *signal);
    void *stream = gpu_new_stream();
    for (int owner = 0; owner < 2; owner++) {
        int *own = gpu_alloc(GPU_DEVICE, 2 * N * sizeof *own);
        use(own, own + N, 1);
        if (rank != owner) gpu_hold(stream, signal);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == owner) gpu_free(GPU_DEVICE, own, 0);
        usleep(100000);
        use(in, out, 2);
        if (rank == owner) own = gpu_alloc(GPU_DEVICE, 2 * N * sizeof *own);
        use(own, own + N, 3);
        *signal = 1;
        gpu_wait(stream);
        gpu_free(GPU_DEVICE, own, 0);
    }
}

int main(int argc, char **argv) {
    gpu_init();
    CHECK_EQ(argc, 2);
    size_t bytes = (size_t)atoi(argv[1]) << 30;
    int *in = gpu_alloc(GPU_DEVICE, N * sizeof *in), *out = gpu_alloc(GPU_DEVICE, N * sizeof *out);
    if (gpu_count() == 1) first_messages_while_a_kernel_runs(in, out);
    use(in, out, 0);
    long before = free_bytes();
    MPI_Barrier(MPI_COMM_WORLD);
    mapped_once(bytes);
    await_free_bytes(before - bytes / 2);
    freed_while_a_kernel_runs(in, out);
    MPI_Finalize();
}
