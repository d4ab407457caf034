/* The cost of calls that never wait, for `instructions` and `scale`.
 *
 *   calls send-recv|isend-irecv single|multiple TIMES   16-byte messages from a rank to itself
 *   calls scale                                         an alltoall, then memory and the time of an idle poll
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static void messages(int blocking, int times) {
    float in[4] = {0}, out[4];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    while (times--)
        if (blocking) {
            MPI_Send(in, 4, MPI_FLOAT, 0, 0, WORLD);
            MPI_Recv(out, 4, MPI_FLOAT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Irecv(out, 4, MPI_FLOAT, 0, 0, WORLD, requests);
            MPI_Isend(in, 4, MPI_FLOAT, 0, 0, WORLD, requests + 1);
            MPI_Waitall(2, requests, statuses);
        }
}

static long kib_of(const char *file, const char *format) {
    char line[256];
    long kib = 0;
    FILE *lines = fopen(file, "r");
    while (fgets(line, sizeof line, lines) && sscanf(line, format, &kib) != 1) {}
    fclose(lines);
    return kib;
}

static double cpu_seconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int scale(void) {
    enum { BLOCK = 1024, MOST_RANKS = 1024, POLLS = 200000 };
    static char in[MOST_RANKS * BLOCK], out[MOST_RANKS * BLOCK];
    memset(in, 1, sizeof in), memset(out, 1, sizeof out);
    long heap = -kib_of("/proc/self/status", "RssAnon: %ld"), shared = -kib_of("/proc/meminfo", "Shmem: %ld");
    int rank, ranks, found;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (ranks > MOST_RANKS) MPI_Abort(WORLD, 2);
    /* The nonblocking form connects every pair, and the blocking one uses the node's shared board. */
    MPI_Request request;
    MPI_Ialltoall(in, BLOCK, MPI_BYTE, out, BLOCK, MPI_BYTE, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < 4; i++) MPI_Alltoall(in, BLOCK, MPI_BYTE, out, BLOCK, MPI_BYTE, WORLD);
    if (rank == 0) {
        sleep(1);
        heap += kib_of("/proc/self/status", "RssAnon: %ld"), shared += kib_of("/proc/meminfo", "Shmem: %ld");
        double start = cpu_seconds();
        for (int i = 0; i < POLLS; i++) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
        double poll = (cpu_seconds() - start) / POLLS * 1e9;
        printf("%5d %14.2f %14.2f %14.0f\n", ranks, shared / 1024.0 / ranks, heap / 1024.0, poll);
    }
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "scale")) return scale();
    if (argc != 4) return fprintf(stderr, "usage: calls send-recv|isend-irecv single|multiple TIMES, or calls scale\n"), 2;
    int provided;
    MPI_Init_thread(NULL, NULL, strcmp(argv[2], "multiple") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    messages(!strcmp(argv[1], "send-recv"), atoi(argv[3]));
    return MPI_Finalize();
}
