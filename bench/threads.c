/* The rate of 8-byte messages from rank 0 to rank 1 with 1, 2 and 4 threads in each, and the cost of MPI_PROC_NULL.
 *
 *   mpiexec -n 2 threads
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

enum { WINDOW = 64, WINDOWS = 16000, MOST_THREADS = 4, NULL_CALLS = 1000000 };

static int rank, threads;
static MPI_Comm comms[MOST_THREADS];

static void *stream(void *argument) {
    MPI_Comm comm = *(MPI_Comm *)argument;
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    long words[WINDOW] = {0};
    for (int window = 0; window < WINDOWS / threads; window++) {
        for (int i = 0; i < WINDOW; i++)
            if (rank == 0) MPI_Isend(words + i, 1, MPI_LONG, 1, 0, comm, requests + i);
            else MPI_Irecv(words + i, 1, MPI_LONG, 0, 0, comm, requests + i);
        MPI_Waitall(WINDOW, requests, statuses);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_LONG, 1, 1, comm, MPI_STATUS_IGNORE);
        else MPI_Send(NULL, 0, MPI_LONG, 0, 1, comm);
    }
    return NULL;
}

static void time_null_calls(void) {
    long word;
    double start = MPI_Wtime();
    for (int i = 0; i < NULL_CALLS; i++) {
        MPI_Send(&word, 1, MPI_LONG, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        MPI_Recv(&word, 1, MPI_LONG, MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    double middle = MPI_Wtime();
    for (int i = 0; i < NULL_CALLS; i++) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(&word, 1, MPI_LONG, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests);
        MPI_Isend(&word, 1, MPI_LONG, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests + 1);
        MPI_Waitall(2, requests, statuses);
    }
    double each = 1e9 / NULL_CALLS;
    if (rank == 0) printf("MPI_PROC_NULL: send and receive %.1f ns; isend, irecv and waitall %.1f ns\n", (middle - start) * each, (MPI_Wtime() - middle) * each);
}

int main(int argc, char **argv) {
    int provided, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || provided != MPI_THREAD_MULTIPLE) fprintf(stderr, "needs 2 ranks and MPI_THREAD_MULTIPLE\n"), MPI_Abort(MPI_COMM_WORLD, 2);
    time_null_calls();
    for (int i = 0; i < MOST_THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, comms + i);
    for (threads = 1; threads <= MOST_THREADS; threads *= 2) {
        pthread_t others[MOST_THREADS];
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int i = 1; i < threads; i++) pthread_create(others + i, NULL, stream, comms + i);
        stream(comms);
        for (int i = 1; i < threads; i++) pthread_join(others[i], NULL);
        if (rank == 0) printf("%d threads: %.1f million messages a second\n", threads, WINDOW * WINDOWS / 1e6 / (MPI_Wtime() - start));
    }
    return MPI_Finalize();
}
