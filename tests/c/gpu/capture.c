/* Messages and collectives on device memory go on while the program captures a graph, and the capture survives them.
 * The argument says which of the 12 kinds of capture comes first, and so meets the process's very first message.
 *
 * ranks: none
 */
#include <pthread.h>

#include "words.h"

enum { LONG = 1 << 19, SHORT = 8, WORTH_UNMAPPING = 300 << 20, MODES = 3, KINDS = 4 * MODES };
enum { SOURCE, EARLY_LONG, EARLY_SHORT, LATE_LONG, LATE_SHORT, STRIDED, SUMS, GATHERED, REPLAYED, BUFFERS };

static int *buffers[BUFFERS];
static struct {
    int mode, in_other_thread;
    void *stream, *graph;
    pthread_t thread;
    pthread_barrier_t step;
} capture;

static void begin_here(void) {
    GPU_CALL("cuStreamBeginCapture_v2", "hipStreamBeginCapture", GPU_WORD(capture.stream), capture.mode);
    gpu_copy_async(buffers[REPLAYED], buffers[SOURCE], LONG * sizeof(int), capture.stream);
}

static void end_here(void) {
    GPU_CALL("cuStreamEndCapture", "hipStreamEndCapture", GPU_WORD(capture.stream), GPU_WORD(&capture.graph));
}

static void *capture_elsewhere(void *unused) {
    gpu_enter();
    begin_here();
    pthread_barrier_wait(&capture.step);
    pthread_barrier_wait(&capture.step);
    end_here();
    return unused;
}

static void start_capturing(void) {
    if (capture.in_other_thread) pthread_create(&capture.thread, NULL, capture_elsewhere, NULL), pthread_barrier_wait(&capture.step);
    else begin_here();
}

/* The graph must hold the program's one copy. */
static void stop_capturing(void) {
    void *executable;
    if (capture.in_other_thread) pthread_barrier_wait(&capture.step), pthread_join(capture.thread, NULL);
    else end_here();
    GPU_CALL("cuGraphInstantiate", "hipGraphInstantiate", GPU_WORD(&executable), GPU_WORD(capture.graph));
    GPU_CALL("cuGraphLaunch", "hipGraphLaunch", GPU_WORD(executable), GPU_WORD(capture.stream));
    gpu_wait(capture.stream);
    CHECK_WORDS(buffers[REPLAYED], rank, LONG);

    int mode = 0;
    GPU_CALL("cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode", GPU_WORD(&mode));
    CHECK_EQ(mode, 0);
}

/* After a reset, each of these is the first of its kind on the device: it makes streams, maps memory or loads a kernel. */
static void first_calls(void) {
    MPI_Datatype every_other;
    MPI_Type_vector(LONG / 2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    start_capturing();
    pass_on(buffers[SOURCE], buffers[LATE_SHORT], SHORT, MPI_COMM_WORLD);
    pass_on(buffers[SOURCE], buffers[LATE_LONG], LONG, MPI_COMM_WORLD);
    MPI_Sendrecv(buffers[SOURCE], 1, every_other, next_rank(), 0, buffers[STRIDED], 1, every_other, previous_rank(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allgather(buffers[SOURCE], LONG / size, MPI_INT, buffers[GATHERED], LONG / size, MPI_INT, MPI_COMM_WORLD);
    MPI_Allreduce(buffers[SOURCE], buffers[SUMS], LONG, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    stop_capturing();
    MPI_Type_free(&every_other);

    CHECK_WORDS(buffers[LATE_SHORT], previous_rank(), SHORT);
    CHECK_WORDS(buffers[LATE_LONG], previous_rank(), LONG);
    CHECK_SUMS(buffers[SUMS], 0, size, LONG);
    for (int r = 0; r < size; r++) CHECK_WORDS(buffers[GATHERED] + r * (LONG / size), r, LONG / size);
    int last;
    gpu_copy(&last, buffers[STRIDED] + LONG - 2, sizeof last);
    CHECK_EQ(last, word(previous_rank(), LONG - 2));
}

/* The other ranks also close their mappings of a freed buffer meanwhile. */
static void in_flight(void) {
    MPI_Request requests[5];
    MPI_Status statuses[5];
    MPI_Irecv(buffers[EARLY_LONG], LONG, MPI_INT, previous_rank(), 1, MPI_COMM_WORLD, requests);
    MPI_Irecv(buffers[EARLY_SHORT], SHORT, MPI_INT, previous_rank(), 2, MPI_COMM_WORLD, requests + 1);
    MPI_Isend(buffers[SOURCE], LONG, MPI_INT, next_rank(), 1, MPI_COMM_WORLD, requests + 2);
    MPI_Isend(buffers[SOURCE], SHORT, MPI_INT, next_rank(), 2, MPI_COMM_WORLD, requests + 3);
    MPI_Iallreduce(buffers[SOURCE], buffers[GATHERED], LONG, MPI_INT, MPI_SUM, MPI_COMM_WORLD, requests + 4);
    gpu_free(GPU_DEVICE, buffers[SUMS], 0);
    start_capturing();
    MPI_Waitall(LENGTH(requests), requests, statuses);
    usleep(30000);
    stop_capturing();

    CHECK_WORDS(buffers[EARLY_LONG], previous_rank(), LONG);
    CHECK_WORDS(buffers[EARLY_SHORT], previous_rank(), SHORT);
    CHECK_SUMS(buffers[GATHERED], 0, size, LONG);
}

int main(int argc, char **argv) {
    gpu_init();
    pthread_barrier_init(&capture.step, NULL, 2);
    for (int turn = 0; turn < KINDS; turn++) {
        int kind = (turn + (argc > 1 ? atoi(argv[1]) : 0)) % KINDS;
        capture.mode = kind / 4, capture.in_other_thread = kind & 1;
        capture.stream = kind & 2 ? gpu_new_blocking_stream() : gpu_new_stream();
        for (int i = 0; i < BUFFERS; i++) buffers[i] = gpu_alloc(GPU_DEVICE, i == SUMS ? WORTH_UNMAPPING : LONG * sizeof(int));
        fill(buffers[SOURCE], rank, LONG);
        first_calls();
        fill(buffers[REPLAYED], -1, LONG);
        in_flight();
        MPI_Barrier(MPI_COMM_WORLD);
        gpu_reset(), gpu_open(rank);
    }
    MPI_Finalize();
}
