/* Messages leave the driver's state as the program had it, and do not count on its staying so.
 *
 * ranks: none
 */
#include "words.h"

enum { N = 1 << 18, BLOCKING_SYNC = 4 };
static int *field, *in, *out;

/* The copy and the memset return early, in every round. */
static void copy_then_send(void) {
    for (int round = 0; round < 3; round++) {
        fill(field, round + rank, N);
        pass_on(field, out, N, MPI_COMM_WORLD);
        gpu_memcpy(in, field, N * sizeof *in);
        gpu_memset(out, 0xff, N * sizeof *out);
        pass_on(in, out, N, MPI_COMM_WORLD);
        gpu_wait(NULL);
        CHECK_WORDS(out, round + previous_rank(), N);
    }
}

/* If either call waited for the held stream, it would never return. */
static void blocking_calls_still_return_early(void) {
    volatile uint32_t *signal = gpu_alloc(GPU_PINNED, sizeof *signal);
    gpu_memset(out, 0, N * sizeof *out), gpu_memcpy(in, field, N * sizeof *in), gpu_wait(NULL);
    gpu_hold(NULL, signal);
    gpu_memset(out, 0, N * sizeof *out), gpu_memcpy(in, field, N * sizeof *in);
    *signal = 1;
    gpu_wait(NULL);
}

static void polling_leaves_no_error(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(out, N, MPI_INT, previous_rank(), 0, MPI_COMM_WORLD, requests);
    MPI_Isend(in, N, MPI_INT, next_rank(), 0, MPI_COMM_WORLD, requests + 1);
    for (int done = 0; !done;) {
        MPI_Testall(2, requests, &done, statuses);
        CHECK_EQ(GPU_TRY("", "hipGetLastError", 0), 0);
    }
}

static unsigned context_flags(void) {
    unsigned flags = 0;
    if (!gpu.hip) GPU_CALL("cuCtxGetFlags", "", GPU_WORD(&flags));
    return flags;
}

int main(void) {
    gpu_init();
    field = gpu_alloc(GPU_DEVICE, N * sizeof(int)), in = gpu_alloc(GPU_DEVICE, N * sizeof(int)), out = gpu_alloc(GPU_DEVICE, N * sizeof(int));
    unsigned flags = context_flags();
    copy_then_send();
    if (!getenv("RANKWIRE_GPU_ORDER")) {
        CHECK_EQ(context_flags(), flags);
        blocking_calls_still_return_early();
    }
    if (gpu.hip) polling_leaves_no_error();
    else GPU_CALL("cuDevicePrimaryCtxSetFlags_v2", "", gpu.ordinal, BLOCKING_SYNC);
    copy_then_send();
    MPI_Finalize();
}
