/* How much of a nonblocking operation's time is hidden behind the program's own work, when all ranks compute.
 *
 *   mpiexec -n 2 overlap [BYTES]
 *
 * Each operation is timed alone, and then with as long a computation between its start and its wait. "hidden" is the
 * part of its time that the second run does not add to the computation. The work touches no memory, and calls no MPI.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
enum { ROUNDS = 41 };

static int rank, ranks, count;
static float *in, *out;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

/* A fixed amount of work, so that time which a helper thread takes from this core shows. */
static void compute(long steps) {
    for (unsigned long x = 1; steps--; x = x * x + 1) __asm__ volatile("" : "+r"(x));
}

static int exchange(MPI_Request *requests) {
    MPI_Irecv(out, count, MPI_FLOAT, (rank + ranks - 1) % ranks, 0, WORLD, requests);
    MPI_Isend(in, count, MPI_FLOAT, (rank + 1) % ranks, 0, WORLD, requests + 1);
    return 2;
}

static int allreduce(MPI_Request *requests) {
    MPI_Iallreduce(in, out, count, MPI_FLOAT, MPI_SUM, WORLD, requests);
    return 1;
}

static int nothing(MPI_Request *requests) { return (void)requests, 0; }

static int by_value(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

/* The median over the rounds of the slowest rank's time. */
static double timed(int (*start)(MPI_Request *), long steps) {
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Barrier(WORLD);
        double began = now();
        int started = start(requests);
        compute(steps);
        MPI_Waitall(started, requests, statuses);
        times[round] = now() - began;
    }
    MPI_Allreduce(MPI_IN_PLACE, times, ROUNDS, MPI_DOUBLE, MPI_MAX, WORLD);
    qsort(times, ROUNDS, sizeof *times, by_value);
    return times[ROUNDS / 2];
}

static void report(const char *name, int (*start)(MPI_Request *), float expected) {
    double alone = timed(start, 0);
    long steps = alone / timed(nothing, 100000) * 100000;
    memset(out, 0, count * sizeof *out);
    double work = timed(nothing, steps), both = timed(start, steps);
    for (int i = 0; i < count; i++)
        if (out[i] != expected) fprintf(stderr, "%s: element %d is wrong\n", name, i), MPI_Abort(WORLD, 1);
    if (rank == 0) printf("%-10s %9.0f %9.0f %9.0f %6.0f%%\n", name, alone * 1e6, work * 1e6, both * 1e6, 100 * (1 - (both - work) / alone));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
    count = (argc > 1 ? atoi(argv[1]) : 8 << 20) / sizeof(float);
    if (count < 1) fprintf(stderr, "usage: overlap [BYTES], with at least 4 bytes\n"), MPI_Abort(WORLD, 2);
    in = malloc(count * sizeof *in), out = malloc(count * sizeof *out);
    for (int i = 0; i < count; i++) in[i] = 1;
    if (rank == 0) printf("%-10s %9s %9s %9s %7s\n", "(us)", "alone", "work", "both", "hidden");
    report("exchange", exchange, 1);
    report("iallreduce", allreduce, ranks);
    return MPI_Finalize();
}
