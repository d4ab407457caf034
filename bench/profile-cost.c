/* What `profile-cost` times. It prints the microseconds of the median batch's step.
 *
 *   profile-cost pingpong       a 16-byte message, one way
 *   profile-cost solver SIDE    a Jacobi sweep of SIDE x SIDE cells on each rank, its halos, and its residual
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
enum { BATCHES = 41 };
static int rank, size, side;
static double *grid, *next;

static void pingpong(void) {
    static char data[16];
    static int turn;
    if ((turn ^= 1) == rank) MPI_Send(data, sizeof data, MPI_CHAR, !rank, 0, WORLD);
    else MPI_Recv(data, sizeof data, MPI_CHAR, !rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void sweep(void) {
    int up = (rank + size - 1) % size, down = (rank + 1) % size;
    double *old = grid, change = 0;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Irecv(old, side, MPI_DOUBLE, up, 0, WORLD, requests);
    MPI_Irecv(old + (side + 1) * side, side, MPI_DOUBLE, down, 1, WORLD, requests + 1);
    MPI_Isend(old + side * side, side, MPI_DOUBLE, down, 0, WORLD, requests + 2);
    MPI_Isend(old + side, side, MPI_DOUBLE, up, 1, WORLD, requests + 3);
    MPI_Waitall(4, requests, statuses);
    for (int at = side; at < (side + 1) * side; at++) {
        next[at] = (old[at - 1] + old[at + 1] + old[at - side] + old[at + side] + 1) / 4;
        change += (next[at] - old[at]) * (next[at] - old[at]);
    }
    MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    grid = next, next = old;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    side = argc > 2 ? atoi(argv[2]) : 0;
    grid = calloc((side + 2) * side, sizeof *grid), next = calloc((side + 2) * side, sizeof *next);
    int steps = side ? 1 + 4000000 / side / side : 20000;
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int step = 0; step < steps; step++) side ? sweep() : pingpong();
        times[batch] = (MPI_Wtime() - start) / steps;
    }
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == 0) printf("%.4f\n", 1e6 * times[BATCHES / 2]);
    return MPI_Finalize();
}
