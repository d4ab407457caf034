/* Sends and receives in a stream, round a ring: stream_messages [CASE ...]. Each case has a communicator of its own.
 *
 * ranks: none
 */
#include <unistd.h>

#include "words.h"

enum { MOST = 400000, LONG = 70001, MANY = 200 };
static int *in, *out, next, previous;
static void *stream;
static MPI_Comm comm;
static MPI_Request requests[2 * MANY];
static MPI_Status statuses[2 * MANY];

#define CHECK_STATUS(status, source, tag, n) \
    do { \
        int count_; \
        MPI_Get_count(&(status), MPI_INT, &count_); \
        CHECK_EQ((status).MPI_SOURCE, source); \
        CHECK_EQ((status).MPI_TAG, tag); \
        CHECK_EQ(count_, n); \
    } while (0)

static void exchange(const int *from, int *to, int n, int room, int source, int tag) {
    MPIX_Irecv_enqueue(to, room, MPI_INT, source, tag, comm, requests);
    MPIX_Isend_enqueue(from, n, MPI_INT, next, 5, comm, requests + 1);
    MPIX_Waitall_enqueue(2, requests, statuses);
}

static void checked_exchange(int *from, int *to, int n, int room, int source, int tag) {
    static int seed;
    seed += size;
    fill(from, seed + rank, n + 1), fill(to + n, -1, 1);
    exchange(from, to, n, room, source, tag);
    gpu_wait(stream);
    CHECK_WORDS(to, seed + previous, n);
    CHECK_WORDS(to + n, -1, 1);
    CHECK_STATUS(statuses[0], previous, 5, n);
}

static void sizes(void) {
    static const int lengths[] = {0, 1, 5, 8192, 8193, 20000, LONG, MOST - 9};
    for (int i = 0; i < LENGTH(lengths); i++) {
        checked_exchange(in, out, lengths[i], lengths[i], previous, 5);
        checked_exchange(in + 1, out + 3, lengths[i], MOST - 4, previous, i % 2 ? MPI_ANY_TAG : 5);
    }
}

/* Every message goes on from where the last arrived, with nothing but the stream between them. */
static void chain(void) {
    for (int n = 3; n <= LONG; n += LONG - 3) {
        fill(in, rank, n);
        for (int i = 0; i < 6 * size; i++) exchange(i % 2 ? out : in, i % 2 ? in : out, n, n, previous, 5);
        gpu_wait(stream);
        CHECK_WORDS(in, rank, n);
    }
}

/* Matching by the kernels must go on after the proxy has had its turn, and the other way round. */
static void wildcards(void) {
    for (int i = 0; i < 8; i++) checked_exchange(in, out, i & 2 ? LONG : 9, LONG, i % 2 ? previous : MPI_ANY_SOURCE, i & 4 ? MPI_ANY_TAG : 5);
}

static void memory_kinds(void) {
    for (GpuKind kind = 0; kind < GPU_KINDS; kind++) {
        int *other = gpu_alloc(available(kind), 4 * (LONG + 1));
        for (int n = 7; n <= LONG; n += LONG - 7) checked_exchange(other, out, n, n, previous, 5), checked_exchange(in, other, n, n, previous, 5);
        gpu_free(available(kind), other, 4 * (LONG + 1));
    }
}

/* Messages of one tag keep their order, and those of different tags need not. */
static void many(void) {
    static const int counts[] = {3, 15, 40, MANY};
    for (int c = 0; c < 2 * LENGTH(counts); c++) {
        int count = counts[c / 2], n = count <= 40 ? 9000 : 10, reversed = c % 2;
        fill(in, c + rank, count * n);
        for (int i = 0; i < count; i++) {
            int which = reversed ? count - 1 - i : i;
            MPIX_Irecv_enqueue(out + which * n, n, MPI_INT, previous, reversed ? which : 0, comm, requests + which);
        }
        for (int i = 0; i < count; i++) MPIX_Isend_enqueue(in + i * n, i % 2 ? 1 : n, MPI_INT, next, reversed ? i : 0, comm, requests + count + i);
        fill(out, c + previous, count * n);
        for (int i = 0; i < count && count < MANY; i++) fill(out + i * n, -1, 1);
        MPIX_Waitall_enqueue(2 * count, requests, statuses);
        gpu_wait(stream);
        CHECK_WORDS(out, c + previous, count * n);
        for (int i = 0; i < count; i++) CHECK_STATUS(statuses[i], previous, reversed ? i : 0, i % 2 ? 1 : n);
    }
}

/* Tags that are 17 apart share a lane, and so are offered one at a time. */
static void shared_lanes(void) {
    enum { COUNT = 4, ROOM = 9000 };
    for (int round = 0; round < 4; round++) {
        int n = round % 2 ? ROOM : 3;
        fill(in, round + rank, COUNT * n);
        for (int i = 0; i < COUNT; i++) MPIX_Isend_enqueue(in + i * n, n, MPI_INT, next, 17 * i, comm, requests + i);
        for (int i = COUNT; i--;) {
            if (round / 2) MPIX_Recv_enqueue(out + i * n, n, MPI_INT, previous, 17 * i, comm, MPI_STATUS_IGNORE);
            else MPIX_Irecv_enqueue(out + i * n, n, MPI_INT, previous, 17 * i, comm, requests + COUNT + i);
        }
        MPIX_Waitall_enqueue(round / 2 ? COUNT : 2 * COUNT, requests, MPI_STATUSES_IGNORE);
        gpu_wait(stream);
        CHECK_WORDS(out, round + previous, COUNT * n);
    }
}

/* On one GPU, a receiver maps a buffer that is sent from again. The next may have its address, and it is given back. */
static void new_buffers(void) {
    enum { BUFFERS = 40, BYTES = 16 << 20 };
    long imports = gpu_counter("imports");
    for (int i = 0; i < BUFFERS; i++) {
        int *from = gpu_alloc(GPU_DEVICE, BYTES);
        for (int k = 0; k < 4; k++) checked_exchange(from + k * (i + 1), out + k / 2, 9000, 9000, previous, 5);
        gpu_free(GPU_DEVICE, from, BYTES);
    }
    if (imports < 0 || gpu_count() > 1) return;
    if (getenv("MOCK_GPU_PROFILE")) CHECK(gpu_counter("imports") - imports >= BUFFERS);
    while (gpu_counter("mapped-bytes") > 400 << 20) usleep(1000);
}

static void separate_waits(void) {
    for (int i = 0; i < 8; i++) {
        int n = i % 2 ? LONG : 4;
        fill(in, i + rank, n);
        if (i & 2) MPIX_Irecv_enqueue(out, n, MPI_INT, previous, 1, comm, requests), MPIX_Send_enqueue(in, n, MPI_INT, next, 1, comm);
        else MPIX_Isend_enqueue(in, n, MPI_INT, next, 1, comm, requests), MPIX_Recv_enqueue(out, n, MPI_INT, previous, 1, comm, statuses);
        if (i & 4) MPI_Wait(requests, statuses + !(i & 2));
        else MPIX_Wait_enqueue(requests, statuses + !(i & 2));
        gpu_wait(stream);
        CHECK_WORDS(out, i + previous, n);
        CHECK_STATUS(statuses[0], previous, 1, n);
    }
}

static void gaps(void) {
    for (int n = 50; n <= 20000; n += 19950) {
        MPI_Datatype column;
        MPI_Type_vector(n, 1, 3, MPI_INT, &column), MPI_Type_commit(&column);
        int *wanted = host_words(-1, 3 * n), *sent = host_words(previous, 3 * n), *got = host_words(0, 3 * n);
        for (int i = 0; i < n; i++) wanted[3 * i + 1] = sent[3 * i];
        for (int wild = 0; wild < 2; wild++) {
            fill(in, rank, 3 * n), fill(out, -1, 3 * n);
            MPIX_Irecv_enqueue(out + 1, 1, column, wild ? MPI_ANY_SOURCE : previous, 0, comm, requests);
            MPIX_Isend_enqueue(in, 1, column, next, 0, comm, requests + 1);
            if (wild) MPI_Type_free(&column);
            MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE);
            gpu_wait(stream), gpu_copy(got, out, 12 * n);
            CHECK(!memcmp(got, wanted, 12 * n));
        }
        free(wanted), free(sent), free(got);
    }
}

/* The standard does not promise it, but programs count on a short send to end before its receive starts. */
static void sends_first(void) {
    fill(in, rank, 20);
    for (int i = 0; i < 2; i++) MPIX_Send_enqueue(in + 10 * i, 10, MPI_INT, next, 0, comm);
    for (int i = 0; i < 2; i++) MPIX_Recv_enqueue(out + 10 * i, 10, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
    gpu_wait(stream);
    CHECK_WORDS(out, previous, 20);
    checked_exchange(in, out, 10, 10, previous, 5);
}

static void plain_sends(void) {
    for (int n = 10; n <= LONG; n += LONG - 10) {
        fill(in, n + rank, n);
        MPIX_Recv_enqueue(out, n, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
        MPI_Send(in, n, MPI_INT, next, 0, comm);
        gpu_wait(stream);
        CHECK_WORDS(out, n + previous, n);
    }
}

static void plain_receives(void) {
    for (int n = 10; n <= LONG; n += LONG - 10) {
        fill(in, n + rank, n);
        MPIX_Send_enqueue(in, n, MPI_INT, next, 0, comm);
        MPI_Probe(previous, 0, comm, statuses);
        MPI_Recv(out, n, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
        gpu_wait(stream);
        CHECK_WORDS(out, n + previous, n);
    }
}

/* A replayed send must not overtake a plain one that was made after the capture. */
static void plain_before_replay(void) {
    int *first = host_words(100 + rank, 4);
    begin_capture(stream);
    exchange(in, out, 4, 4, previous, 5);
    void *graph = end_capture(stream);
    fill(in, rank, 4);
    MPI_Send(first, 4, MPI_INT, next, 5, comm);
    replay(graph, stream), gpu_wait(stream);
    CHECK_WORDS(out, 100 + previous, 4);
    MPI_Recv(out, 4, MPI_INT, previous, 5, comm, MPI_STATUS_IGNORE);
    CHECK_WORDS(out, previous, 4);
}

/* A message moves while its rank is in another call, before any wait has been enqueued. */
static void progress(void) {
    for (int by_collective = 0; by_collective < 2; by_collective++) {
        fill(in, by_collective + rank, LONG);
        if (rank == 0) MPIX_Isend_enqueue(in, LONG, MPI_INT, 1, 0, comm, requests);
        if (rank == 1) MPIX_Recv_enqueue(out, LONG, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), gpu_wait(stream);
        if (by_collective) MPIX_Barrier_enqueue(comm);
        else MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) MPIX_Wait_enqueue(requests, MPI_STATUS_IGNORE);
        gpu_wait(stream);
        if (rank == 1) CHECK_WORDS(out, by_collective, LONG);
    }
}

/* Each of these waits for the device, and stops the process's other threads from using it meanwhile. */
static void device_waits(void) {
    static const char ptx[] = ".version 6.3\n.target sm_53\n.address_size 64\n.visible .entry nothing() { ret; }";
    int *pageable = malloc(4 * LONG);
    for (int i = 0; i < 6; i++) {
        void *spare = gpu_alloc(GPU_DEVICE, 1 << 20), *module;
        fill(in, i + rank, LONG);
        if (rank == 1) usleep(20000);
        exchange(in, out, LONG, LONG, i % 2 ? MPI_ANY_SOURCE : previous, 5);
        MPIX_Allreduce_enqueue(out, in, LONG, MPI_INT, MPI_SUM, comm);
        if (i / 2 == 1 && !gpu.hip) GPU_CALL("cuModuleLoadData", "", GPU_WORD(&module), GPU_WORD(ptx));
        if (i / 2 == 2) gpu_copy_async(pageable, in, 4 * LONG, stream);
        gpu_free(GPU_DEVICE, spare, 1 << 20);
        gpu_wait(stream);
        CHECK_SUMS(in, i, size, LONG);
    }
}

/* Rank 0 replays, and the others do not. */
static void graphs(void) {
    for (int i = 0; i < 4; i++) {
        int n = i % 2 ? LONG : 6, source = i / 2 ? MPI_ANY_SOURCE : previous;
        begin_capture(stream);
        exchange(in, out, n, LONG, source, 5);
        void *graph = end_capture(stream);
        for (int round = 0; round < 4; round++) {
            fill(in, round + rank, n), memset(statuses, 0xff, sizeof *statuses);
            if (rank == 0 || round < 3) replay(graph, stream);
            else exchange(in, out, n, n, source, 5);
            gpu_wait(stream);
            CHECK_WORDS(out, round + previous, n);
            CHECK_STATUS(statuses[0], previous, 5, n);
        }
    }
}

static int handled;
static void note_error(MPI_Comm *where, int *code, ...) { (void)where, MPI_Error_class(*code, &handled); }

static void truncation(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note_error, &handler), MPI_Comm_set_errhandler(comm, handler);
    exchange(in, out, 10, 9, previous, 5);
    gpu_wait(stream);
    CHECK_EQ(handled, MPI_ERR_TRUNCATE);
    checked_exchange(in, out, 10, 10, previous, 5);
}

/* Ranks arrive out of step, with messages of all lengths, in an order that each draws for itself. */
static void shuffled(void) {
    enum { COUNT = 6, ROOM = 12000 };
    unsigned shared = 1, own = rank + 1;
    for (int round = 0; round < 25; round++) {
        int lengths[COUNT], first = rand_r(&own) % COUNT;
        fill(in, round + rank, COUNT * ROOM), fill(out, round + previous, COUNT * ROOM);
        for (int i = 0; i < COUNT; i++) lengths[i] = 1 + rand_r(&shared) % (i % 2 ? 40 : ROOM - 1), fill(out + i * ROOM, -1, lengths[i]);
        for (int i = 0; i < COUNT; i++) {
            int k = (first + i) % COUNT;
            MPIX_Irecv_enqueue(out + k * ROOM, ROOM, MPI_INT, rand_r(&own) % 20 ? previous : MPI_ANY_SOURCE, k, comm, requests + 2 * i);
            MPIX_Isend_enqueue(in + k * ROOM, lengths[k], MPI_INT, next, k, comm, requests + 2 * i + 1);
        }
        usleep(rand_r(&own) % 3 * 700);
        for (int done = 0, count; done < 2 * COUNT; done += count)
            count = 1 + rand_r(&own) % (2 * COUNT - done), MPIX_Waitall_enqueue(count, requests + done, MPI_STATUSES_IGNORE);
        gpu_wait(stream);
        CHECK_WORDS(out, round + previous, COUNT * ROOM);
    }
}

#define CASES(X) \
    X(sizes) X(chain) X(wildcards) X(memory_kinds) X(many) X(separate_waits) X(gaps) X(sends_first) X(plain_sends) \
    X(plain_receives) X(plain_before_replay) X(progress) X(device_waits) X(graphs) X(truncation) X(shuffled) \
    X(shared_lanes) X(new_buffers)
#define ROW(name) {#name, name},

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASES(ROW)};
    gpu_init();
    in = gpu_alloc(GPU_DEVICE, 4 * MOST), out = gpu_alloc(GPU_DEVICE, 4 * MOST), stream = gpu_new_stream();
    next = next_rank(), previous = previous_rank();
    int ran = 0;
    for (int c = 0; c < LENGTH(cases); c++) {
        int is_wanted = argc == 1;
        for (int a = 1; a < argc; a++) is_wanted |= !strcmp(argv[a], cases[c].name);
        if (!is_wanted) continue;
        MPIX_Stream handle;
        comm = communicator_of(stream, &handle);
        if (rank == 0) fprintf(stdout, "%s\n", cases[c].name), fflush(stdout);
        cases[c].run(), ran++;
        MPI_Comm_free(&comm), MPIX_Stream_free(&handle);
    }
    CHECK(argc == 1 || ran == argc - 1);
    MPI_Finalize();
}
