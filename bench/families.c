/* Times the members of each family of calls that mpibench leaves out, on any MPI library. It checks no data.
 *
 *   mpiexec -n N families host [TEST ...]
 *
 * Prints "TEST BYTES MICROSECONDS": the median of 5 batches, each the slowest rank's.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 5, MAX_RANKS = 64, CAPACITY = 32 << 20, PENDING = 8 };
#define WORLD MPI_COMM_WORLD
#define FLOAT MPI_FLOAT
#define IGNORE MPI_STATUS_IGNORE

static int rank, ranks, next, previous, n, root, flag, index_, counts[MAX_RANKS], offsets[MAX_RANKS];
static float *in, *out;
static MPI_Comm ring;
static MPI_Datatype gaps;
static MPI_Op user_sum;
static MPI_Request r[2], persistent[2], pending[PENDING];

static void add(void *from, void *to, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++) ((float *)to)[i] += ((float *)from)[i];
}

static void finish(void) { MPI_Wait(r, IGNORE); }
static void start_send(void) { MPI_Isend(in, n, FLOAT, next, 0, WORLD, r); }
static void start_both(void) { MPI_Irecv(out, n, FLOAT, previous, 0, WORLD, r + 1), start_send(); }
static void receive(int from) { MPI_Recv(out, n, FLOAT, from, 0, WORLD, IGNORE); }

static void any_source(void) { start_send(), receive(MPI_ANY_SOURCE), finish(); }
static void issend(void) { MPI_Issend(in, n, FLOAT, next, 0, WORLD, r), receive(previous), finish(); }
static void bsend(void) { MPI_Bsend(in, n, FLOAT, next, 0, WORLD), receive(previous); }
static void probe(void) { start_send(), MPI_Probe(previous, 0, WORLD, IGNORE), receive(previous), finish(); }
static void waitany(void) { start_both(), MPI_Waitany(2, r, &index_, IGNORE), MPI_Waitany(2, r, &index_, IGNORE); }
static void to_self(void) { MPI_Sendrecv(in, n, FLOAT, rank, 0, out, n, FLOAT, rank, 0, WORLD, IGNORE); }
static void strided(void) { MPI_Sendrecv(in, 1, gaps, next, 0, out, 1, gaps, previous, 0, WORLD, IGNORE); }
static void proc_null(void) { MPI_Send(in, n, FLOAT, MPI_PROC_NULL, 0, WORLD), receive(MPI_PROC_NULL); }
static void test_in_vain(void) { MPI_Testany(PENDING, pending, &index_, &flag, IGNORE); }
static void user_op(void) { MPI_Allreduce(in, out, n, FLOAT, user_sum, WORLD); }
static void scan(void) { MPI_Scan(in, out, n, FLOAT, MPI_SUM, WORLD); }
static void gather(void) { MPI_Gather(in, n, FLOAT, out, n, FLOAT, root, WORLD); }
static void scatter(void) { MPI_Scatter(in, n, FLOAT, out, n, FLOAT, root, WORLD); }
static void neighbours(void) { MPI_Neighbor_alltoallv(in, counts, offsets, FLOAT, out, counts, offsets, FLOAT, ring); }
static void ineighbours(void) { MPI_Ineighbor_alltoall(in, n, FLOAT, out, n, FLOAT, ring, r), finish(); }
static void ibcast(void) { MPI_Ibcast(out, n, FLOAT, root, WORLD, r), finish(); }
static void ireduce(void) { MPI_Ireduce(in, out, n, FLOAT, MPI_SUM, root, WORLD, r), finish(); }
static void igather(void) { MPI_Igather(in, n, FLOAT, out, n, FLOAT, root, WORLD, r), finish(); }
static void iallgather(void) { MPI_Iallgather(in, n, FLOAT, out, n, FLOAT, WORLD, r), finish(); }
static void restart(void) { MPI_Startall(2, persistent), MPI_Waitall(2, persistent, MPI_STATUSES_IGNORE); }
static void restart_one(void) { MPI_Start(persistent), MPI_Wait(persistent, IGNORE); }

static void make_messages(void) {
    MPI_Recv_init(out, n, FLOAT, previous, 0, WORLD, persistent), MPI_Send_init(in, n, FLOAT, next, 0, WORLD, persistent + 1);
}
static void make_allreduce(void) { MPI_Allreduce_init(in, out, n, FLOAT, MPI_SUM, WORLD, MPI_INFO_NULL, persistent); }
static void post_receives(void) {
    for (int i = 0; i < PENDING; i++) MPI_Irecv(out, 1, FLOAT, next, 1, WORLD, pending + i);
}

typedef struct {
    const char *name;
    void (*run)(void), (*prepare)(void);
    int has_one_size;
} Test;

static const Test TESTS[] = {
    {"any-source", any_source}, {"issend", issend}, {"bsend", bsend}, {"probe", probe}, {"waitany", waitany},
    {"startall", restart, make_messages}, {"to-self", to_self}, {"strided", strided}, {"proc-null", proc_null, NULL, 1},
    {"test-in-vain", test_in_vain, post_receives, 1}, {"user-op", user_op}, {"scan", scan}, {"gather", gather},
    {"scatter", scatter}, {"neighbours", neighbours}, {"ineighbours", ineighbours}, {"ibcast", ibcast}, {"ireduce", ireduce},
    {"igather", igather}, {"iallgather", iallgather}, {"allreduce-init", restart_one, make_allreduce},
};
static const int SIZES[] = {16, 1 << 10, 16 << 10, 256 << 10};

static double seconds(const Test *test, int steps) {
    MPI_Barrier(WORLD);
    double start = MPI_Wtime(), mine, slowest;
    for (root = 0; steps--; root = root + 1 < ranks ? root + 1 : 0) test->run();
    mine = MPI_Wtime() - start;
    MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return slowest;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static void measure(const Test *test, int bytes) {
    double times[BATCHES];
    int steps = 2;
    n = bytes / sizeof(float), persistent[0] = persistent[1] = pending[0] = MPI_REQUEST_NULL;
    for (int block = 0; block < ranks; block++) counts[block] = n, offsets[block] = block * n;
    MPI_Type_vector(n / 2, 2, 4, FLOAT, &gaps), MPI_Type_commit(&gaps);
    if (test->prepare) test->prepare();
    while (seconds(test, steps) < 0.001 || seconds(test, steps) < 0.001) steps *= 2;
    for (int batch = 0; batch < BATCHES; batch++) times[batch] = seconds(test, steps);
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == 0) printf("%s %d %.4f\n", test->name, bytes, times[BATCHES / 2] / steps * 1e6), fflush(stdout);
    for (int i = 0; i < 2; i++)
        if (persistent[i] != MPI_REQUEST_NULL) MPI_Request_free(persistent + i);
    for (int i = PENDING - 1; pending[0] != MPI_REQUEST_NULL; i--) MPI_Cancel(pending + i), MPI_Wait(pending + i, IGNORE);
    MPI_Type_free(&gaps);
}

int main(int argc, char **argv) {
    int is_periodic = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
    if (ranks < 2 || ranks > MAX_RANKS) fprintf(stderr, "needs 2 to %d ranks\n", MAX_RANKS), MPI_Abort(WORLD, 2);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    in = memset(aligned_alloc(4096, CAPACITY), 0, CAPACITY), out = memset(aligned_alloc(4096, CAPACITY), 0, CAPACITY);
    MPI_Buffer_attach(malloc(CAPACITY), CAPACITY);
    MPI_Op_create(add, 1, &user_sum);
    MPI_Cart_create(WORLD, 1, &ranks, &is_periodic, 0, &ring);
    for (const Test *test = TESTS; test < TESTS + sizeof TESTS / sizeof *test; test++) {
        int wanted = argc <= 2, sizes = test->has_one_size ? 1 : sizeof SIZES / sizeof *SIZES;
        for (int a = 2; a < argc; a++) wanted |= !strcmp(argv[a], test->name);
        for (int size = 0; wanted && size < sizes; size++) measure(test, SIZES[size]);
    }
    return MPI_Finalize();
}
