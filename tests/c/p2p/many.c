/* 100,000 pending receives or unexpected messages match in about linear time, in the orders that defeat a list.
 * Ten times the messages may take forty times the processor time; a list would take a hundred.
 * ranks: 2
 * scope: rankwire
 */
#include <time.h>

#include "check.h"

enum { MOST = 100000 };
static int values[MOST];
static MPI_Request requests[MOST];

static int reversed(int i, int count) { return count - 1 - i; }
static int scattered(int i, int count) { return i * 7919LL % count; }

/* Only rank 1's receiving is timed, and only its own processor time, so that a loaded machine does not matter. */
static double match(int count, int posted, int source, int (*order)(int, int)) {
    if (rank == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < count; i++) values[i] = i;
        for (int i = 0; i < count; i++) MPI_Isend(&values[i], 1, MPI_INT, 1, i, MPI_COMM_WORLD, &requests[i]);
        for (int i = 0; i < count; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        return 0;
    }
    clock_t start = clock();
    if (!posted) MPI_Barrier(MPI_COMM_WORLD), MPI_Probe(0, count - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) MPI_Irecv(&values[i], 1, MPI_INT, source, order(i, count), MPI_COMM_WORLD, &requests[i]);
    if (posted) MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(values[i], order(i, count));
    }
    return (double)(clock() - start) / CLOCKS_PER_SEC;
}

int main(void) {
    check_init();
    int count = check_small() ? MOST / 10 : MOST;
    for (int posted = 0; posted < 2; posted++)
        for (int wild = 0; wild < 2; wild++) {
            int source = wild ? MPI_ANY_SOURCE : 0, (*order)(int, int) = wild == posted ? reversed : scattered;
            double few = match(count / 10, posted, source, order), many = match(count, posted, source, order);
            if (many > 40 * few + 1) FAIL("posted %d, wild %d: %g s for %d, %g s for a tenth", posted, wild, many, count, few);
        }
    return MPI_Finalize();
}
