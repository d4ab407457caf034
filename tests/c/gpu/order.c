/* What a call on device memory waits for, and what it does not. A held stream stands for a long kernel, so a call
 * that wrongly waits for one never ends.
 * With the argument `none`, RANKWIRE_GPU_ORDER=none is in force.
 *
 * ranks: none
 */
#include <pthread.h>

#include "words.h"

#define WORLD MPI_COMM_WORLD
enum { MOST = 1 << 20, FLOOD = 3000 };
static const size_t SIZES[] = {8, 2000, 30000, MOST};
static volatile uint32_t *signal_word;
static int *in, *out, *source;

static void release(void *stream) { *signal_word = 1, gpu_wait(stream); }

static void *release_soon(void *unused) {
    usleep(10000);
    *signal_word = 1;
    return unused;
}

static void after_blocking_copies(void) {
    for (GpuKind kind = GPU_DEVICE; kind < GPU_KINDS; kind++)
        for (int round = 0; gpu_has(kind) && round < 4; round++) {
            size_t n = round % 2 ? MOST : 8;
            int *words = host_words(round + rank, n);
            int *from = gpu_alloc(kind, n * sizeof *in), *to = gpu_alloc(kind, n * sizeof *out);
            gpu_copy(source, words, n * sizeof *words);
            for (int again = 0; again < 2; again++) {
                fill(from, -1, n);
                gpu_memcpy(from, round < 2 ? words : source, n * sizeof *in);
                gpu_memcpy(to, round < 2 ? words : source, n * sizeof *out); /* This must not land on the message. */
                if (again) MPI_Allreduce(from, to, n, MPI_INT, MPI_SUM, WORLD);
                else pass_on(from, to, n, WORLD);
                gpu_wait(NULL);
                CHECK_SUMS(to, again ? round : round + previous_rank(), again ? size : 1, n);
            }
            gpu_free(kind, from, n * sizeof *in), gpu_free(kind, to, n * sizeof *out);
            free(words);
        }
}

static void overlaps(void *stream, size_t n, MPI_Comm comm) {
    fill(in, rank, n);
    pass_on(in, out, n, comm);
    fill(in, rank + 1, n);
    gpu_hold(stream, signal_word);
    pass_on(in, out, n, comm);
    release(stream);
    CHECK_WORDS(out, previous_rank() + 1, n);
}

typedef enum { SENDRECV, PERSISTENT, MATCHED, PARTITIONED, REPLACE, PACKED, GATHER, ALLREDUCE, IALLREDUCE, WAYS } Way;

/* Moves `in` to the next rank's `out`, or sums all ranks' into it. */
static void communicate(Way way, int n, MPI_Comm comm, MPI_Request persistent[2]) {
    int next = next_rank(), previous = previous_rank(), position = 0;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Message message;
    int *host = malloc(n * sizeof *host);
    if (way == SENDRECV) pass_on(in, out, n, comm);
    if (way == PERSISTENT || way == PARTITIONED) MPI_Startall(2, persistent);
    if (way == PARTITIONED) MPI_Pready(0, persistent[0]);
    if (way == PERSISTENT || way == PARTITIONED) MPI_Waitall(2, persistent, MPI_STATUSES_IGNORE);
    if (way == MATCHED) {
        MPI_Status status;
        MPI_Issend(in, n, MPI_INT, next, 5, comm, requests);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &message, &status);
        MPI_Get_count(&status, MPI_INT, &position);
        CHECK_EQ(position, n);
        MPI_Mrecv(out, n, MPI_INT, &message, &status);
        CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 5);
    }
    if (way == REPLACE) {
        MPI_Sendrecv_replace(in, n, MPI_INT, next, 0, previous, 0, comm, MPI_STATUS_IGNORE);
        gpu_copy(out, in, n * sizeof *in);
    }
    if (way == PACKED) {
        MPI_Pack(in, n, MPI_INT, host, n * sizeof *host, &position, comm);
        pass_on(host, out, n, comm);
    }
    for (int root = 0; way == GATHER && root < size; root++) {
        int counts[8] = {0}, places[8] = {0};
        counts[(root + size - 1) % size] = n;
        MPI_Gatherv(in, counts[rank], MPI_INT, out, counts, places, MPI_INT, root, comm);
    }
    if (way == ALLREDUCE) MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, comm);
    if (way == IALLREDUCE) MPI_Iallreduce(in, out, n, MPI_INT, MPI_SUM, comm, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    free(host);
}

/* Earlier work still has to write the send buffer, and to overwrite the receive buffer. */
static void follows(void *stream, Way way, int n, MPI_Comm comm) {
    MPI_Request persistent[2];
    pthread_t thread;
    if (way == PERSISTENT) {
        MPI_Send_init(in, n, MPI_INT, next_rank(), 0, comm, persistent);
        MPI_Recv_init(out, n, MPI_INT, previous_rank(), 0, comm, persistent + 1);
    } else if (way == PARTITIONED) {
        MPI_Psend_init(in, 1, n, MPI_INT, next_rank(), 0, comm, MPI_INFO_NULL, persistent);
        MPI_Precv_init(out, 1, n, MPI_INT, previous_rank(), 0, comm, MPI_INFO_NULL, persistent + 1);
    }
    /* First only one rank is late, so that each end's wait is seen alone. */
    for (int late = 0; late < 2; late++) {
        fill(source, 7 + rank, n), fill(in, -1, n);
        gpu_hold(stream, signal_word);
        gpu_copy_async(in, source, n * sizeof *in, stream), gpu_copy_async(out, source, n * sizeof *in, stream);
        if (!late && rank != way % size) release(stream);
        pthread_create(&thread, NULL, release_soon, NULL);
        communicate(way, n, comm, persistent);
        pthread_join(thread, NULL);
        gpu_wait(stream);
        CHECK_SUMS(out, way >= ALLREDUCE ? 7 : 7 + previous_rank(), way >= ALLREDUCE ? size : 1, n);
    }
    for (int i = 0; i < 2 && (way == PERSISTENT || way == PARTITIONED); i++) MPI_Request_free(persistent + i);
}

/* Older and newer operations finish while one waits, and messages still match in the order of their sends. */
static void holds_only_itself(int n) {
    MPI_Request older[2], held[2];
    int token = rank, got = -1, done;
    fill(in, rank, n), fill(source, 50 + rank, n);
    MPI_Isend(in, n, MPI_INT, next_rank(), 1, WORLD, older);
    MPI_Irecv(out, n, MPI_INT, previous_rank(), 1, WORLD, older + 1);
    gpu_hold(NULL, signal_word);
    MPI_Isend(source, n, MPI_INT, next_rank(), 2, WORLD, held);
    MPI_Irecv(out + MOST, n, MPI_INT, previous_rank(), 2, WORLD, held + 1);
    MPI_Waitall(2, older, MPI_STATUSES_IGNORE);
    MPI_Sendrecv(&token, 1, MPI_INT, next_rank(), 2, &got, 1, MPI_INT, previous_rank(), 2, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(got, previous_rank());
    for (int i = 0; i < 2; i++) MPI_Test(held + i, &done, MPI_STATUS_IGNORE), CHECK(!done);
    release(NULL);
    MPI_Waitall(2, held, MPI_STATUSES_IGNORE);
    CHECK_WORDS(out, previous_rank(), n);
    CHECK_WORDS(out + MOST, 50 + previous_rank(), n);
}

/* The same for nonblocking collectives, which share a segment. In the last round the held rank only receives. */
static void collective_holds_only_itself(int n) {
    for (int round = 0; round < 3; round++) {
        MPI_Request held, later;
        int one = 1, ranks = 0, is_held = rank == round / 2;
        fill(in, rank, n), fill(source, rank + 5, n);
        if (is_held) gpu_hold(NULL, signal_word), gpu_copy_async(in, source, n * sizeof *in, NULL);
        else fill(in, rank + 5, n);
        if (round) MPI_Ibcast(in, n, MPI_INT, 0, WORLD, &held);
        else MPI_Iallreduce(in, out, n, MPI_INT, MPI_SUM, WORLD, &held);
        MPI_Iallreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, WORLD, &later);
        MPI_Wait(&later, MPI_STATUS_IGNORE);
        CHECK_EQ(ranks, size);
        if (is_held) release(NULL);
        MPI_Wait(&held, MPI_STATUS_IGNORE);
        CHECK_SUMS(round ? in : out, 5, round ? 1 : size, n);
    }
}

static void steps_ignore_later_work(int n) {
    MPI_Request request;
    fill(in, rank, n);
    MPI_Iallreduce(in, out, n, MPI_INT, MPI_SUM, WORLD, &request);
    gpu_hold(NULL, signal_word);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    release(NULL);
    CHECK_SUMS(out, 0, size, n);
}

static void short_sends_need_no_receive(void) {
    pthread_t thread;
    fill(in, rank, 8);
    gpu_hold(NULL, signal_word);
    pthread_create(&thread, NULL, release_soon, NULL);
    MPI_Send(in, 8, MPI_INT, next_rank(), 3, WORLD);
    pthread_join(thread, NULL);
    MPI_Barrier(WORLD);
    MPI_Recv(out, 8, MPI_INT, previous_rank(), 3, WORLD, MPI_STATUS_IGNORE);
    CHECK_WORDS(out, previous_rank(), 8);
}

static int cancel(MPI_Request *request) {
    int cancelled;
    MPI_Status status;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void nothing_is_left(void) {
    int found;
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Barrier(WORLD);
}

static void cancels_while_held(int n) {
    MPI_Request send, receive;
    gpu_hold(NULL, signal_word);
    MPI_Isend(in, n, MPI_INT, next_rank(), 4, WORLD, &send);
    MPI_Irecv(out, n, MPI_INT, previous_rank(), 6, WORLD, &receive);
    CHECK(cancel(&send) && cancel(&receive));
    release(NULL);
    nothing_is_left();
}

/* The progress thread may send a short one before it is cancelled. That one must arrive. */
static void cancels_while_queued(void) {
    static MPI_Request requests[FLOOD];
    for (int i = 0; i < FLOOD; i++) MPI_Isend(in, i % 2 ? 8 : MOST, MPI_INT, next_rank(), 4, WORLD, requests + i);
    for (int i = FLOOD; i--;) MPI_Cancel(requests + i);
    int gone = 0, coming;
    for (int i = 0; i < FLOOD; i++) {
        int is_cancelled = cancel(requests + i);
        CHECK(is_cancelled || i % 2);
        gone += !is_cancelled;
    }
    CHECK(gone < FLOOD / 2);
    MPI_Sendrecv(&gone, 1, MPI_INT, next_rank(), 5, &coming, 1, MPI_INT, previous_rank(), 5, WORLD, MPI_STATUS_IGNORE);
    while (coming--) MPI_Recv(out, 8, MPI_INT, previous_rank(), 4, WORLD, MPI_STATUS_IGNORE);
    nothing_is_left();
}

static MPI_Comm with_order(const char *order) {
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "rankwire_gpu_order", order);
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    MPI_Info_free(&info);
    return comm;
}

static unsigned context_flags(void) {
    unsigned flags = 0;
    GPU_TRY("cuCtxGetFlags", "", GPU_WORD(&flags));
    return flags;
}

int main(int argc, char **argv) {
    gpu_init();
    unsigned flags = context_flags();
    signal_word = gpu_alloc(GPU_PINNED, sizeof *signal_word);
    in = gpu_alloc(GPU_DEVICE, MOST * sizeof *in), source = gpu_alloc(GPU_DEVICE, MOST * sizeof *in);
    out = gpu_alloc(GPU_DEVICE, 2 * MOST * sizeof *out);
    void *blocking = gpu_new_blocking_stream(), *nonblocking = gpu_new_stream();
    MPI_Comm ordered = argc > 1 ? with_order("default-stream") : WORLD, unordered = argc > 1 ? WORLD : with_order("none");

    if (argc == 1 || !gpu.hip) after_blocking_copies();
    for (int i = 0; i < LENGTH(SIZES); i++) {
        for (Way way = 0; way < WAYS; way++) follows((i + way) % 2 ? blocking : NULL, way, SIZES[i], ordered);
        overlaps(nonblocking, SIZES[i], ordered);
        if (argc == 1) holds_only_itself(SIZES[i]), steps_ignore_later_work(SIZES[i]), cancels_while_held(SIZES[i]);
        if (argc == 1) collective_holds_only_itself(SIZES[i]);
    }
    if (argc == 1) {
        short_sends_need_no_receive(), cancels_while_queued();
        CHECK_EQ(context_flags(), flags);
    }
    for (int i = 0; i < LENGTH(SIZES); i++) overlaps(NULL, SIZES[i], unordered);
    MPI_Finalize();
}
