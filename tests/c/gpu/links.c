/* Counts the bytes on each link between the mock's GPUs. Each rank has a GPU of its own.
 *
 * ranks: none
 */
#include "words.h"

enum { MOST_RANKS = 8, SHARE = 32 << 10, BYTES = SHARE * sizeof(int), FLAGS = 4096 };
static long before[2][MOST_RANKS];

/* The bytes written to a peer's GPU, or read from it, since the last time. */
static long moved(int is_read, int peer) {
    char name[32];
    snprintf(name, sizeof name, is_read ? "read-from:%d" : "written-to:%d", peer);
    long then = before[is_read][peer];
    return (before[is_read][peer] = gpu_counter(name)) - then;
}

static void start_counting(void) {
    for (int peer = 0; peer < size; peer++) moved(0, peer), moved(1, peer);
}

/* Reads are slow across PCIe, so there must be none. */
static void check_links(const char *call, long to_next, long to_others) {
    for (int peer = 0; peer < size; peer++) {
        long written = moved(0, peer), read = moved(1, peer), least = peer == next_rank() ? to_next : to_others;
        if (peer != rank && (read || written < least || written > least + FLAGS))
            FAIL("%s wrote %ld bytes to GPU %d, for %ld, and read %ld", call, written, peer, least, read);
    }
}

int main(void) {
    gpu_init();
    MPIX_Stream handle;
    MPI_Request requests[2];
    MPI_Win window;
    void *stream = gpu_new_stream();
    int *in = gpu_alloc(GPU_DEVICE, size * BYTES), *out = gpu_alloc(GPU_DEVICE, size * BYTES);
    fill(in, rank, size * SHARE);
    MPI_Comm comm = communicator_of(stream, &handle);
    start_counting();

    MPIX_Allreduce_enqueue(in, out, size * SHARE, MPI_INT, MPI_SUM, comm), gpu_wait(stream);
    check_links("allreduce", 2 * BYTES, 2 * BYTES);
    CHECK_SUMS(out, 0, size, size * SHARE);
    MPIX_Reduce_scatter_block_enqueue(in, out, SHARE, MPI_INT, MPI_SUM, comm), gpu_wait(stream);
    check_links("reduce-scatter", BYTES, BYTES);
    MPIX_Allgather_enqueue(in, SHARE, MPI_INT, out, SHARE, MPI_INT, comm), gpu_wait(stream);
    check_links("allgather", BYTES, BYTES);
    MPIX_Alltoall_enqueue(in, SHARE, MPI_INT, out, SHARE, MPI_INT, comm), gpu_wait(stream);
    check_links("alltoall", BYTES, BYTES);
    MPIX_Irecv_enqueue(out, SHARE, MPI_INT, previous_rank(), 0, comm, requests);
    MPIX_Isend_enqueue(in, SHARE, MPI_INT, next_rank(), 0, comm, requests + 1);
    MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE), gpu_wait(stream);
    check_links("exchange", BYTES, 0);
    CHECK_WORDS(out, previous_rank(), SHARE);

    MPI_Win_create(out, size * BYTES, sizeof *out, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(in, SHARE, MPI_INT, next_rank(), SHARE, SHARE, MPI_INT, window);
    MPI_Win_fence(0, window);
    check_links("put", BYTES, 0);
    CHECK_WORDS(out + SHARE, previous_rank(), SHARE);
    MPI_Win_free(&window), MPI_Comm_free(&comm), MPIX_Stream_free(&handle);
    MPI_Finalize();
}
