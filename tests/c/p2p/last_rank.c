/* A rank that comes last to every blocking call, and so never waits in one, still moves its pending operations.
 *
 * ranks: 3
 * scope: rankwire
 */
#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { COUNT = 20000, MOST_ROUNDS = 200 };
typedef enum { ALLREDUCE, BROADCAST, GATHER, RECEIVE, LOOPS } Loop;
typedef enum { SEND, RECEIVE_LONG, COLLECTIVE, CANCEL, PENDINGS } Pending;
static int data[COUNT];

/* Tells every rank whether rank 1 is done. Rank 0 finds its part of the call ready. */
static int share(Loop loop, int done) {
    int all[3];
    if (loop == ALLREDUCE) MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_MAX, WORLD);
    if (loop == GATHER) MPI_Gather(&done, 1, MPI_INT, all, 1, MPI_INT, 0, WORLD), done = rank ? done : all[1];
    if (loop == BROADCAST) MPI_Bcast(&done, 1, MPI_INT, 1, WORLD);
    if (loop == ALLREDUCE || loop == BROADCAST) return done;
    /* Through rank 2, so that rank 0 has no reason to read what rank 1 sends it. */
    if (rank == 1) MPI_Send(&done, 1, MPI_INT, 2, 0, WORLD);
    if (rank == 2) MPI_Recv(&done, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 2 && loop != GATHER) MPI_Send(&done, 1, MPI_INT, 0, 0, WORLD);
    if (rank == 0 && loop != GATHER) MPI_Recv(&done, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
    return done;
}

static MPI_Request start(Pending pending, MPI_Comm pair) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 2 || (rank == 0 && pending == CANCEL)) return request;
    if (rank == 1) usleep(2000);
    if (pending == COLLECTIVE) MPI_Iallreduce(MPI_IN_PLACE, data, COUNT, MPI_INT, MPI_MAX, pair, &request);
    else if (rank == (pending == SEND)) MPI_Irecv(data, COUNT, MPI_INT, !rank, 1, WORLD, &request);
    else MPI_Issend(data, COUNT, MPI_INT, !rank, 1, WORLD, &request);
    if (pending == CANCEL) MPI_Cancel(&request);
    return request;
}

int main(void) {
    MPI_Comm pair;
    check_init();
    MPI_Comm_split(WORLD, rank / 2, 0, &pair);
    for (int i = 0; i < 64; i++) MPI_Barrier(WORLD);
    for (Loop loop = 0; loop < LOOPS; loop++)
        for (Pending pending = 0; pending < PENDINGS; pending++) {
            MPI_Barrier(WORLD);
            MPI_Request request = start(pending, pair);
            int done = 0;
            for (int round = 0; !done; round++) {
                if (round == MOST_ROUNDS) FAIL("in loop %d, operation %d has not moved", loop, pending);
                /* Rank 1 does not run far ahead where nothing makes it wait. */
                usleep(rank == 0 ? 5000 : rank == 1 && loop != ALLREDUCE ? 4000 : 0);
                if (rank == 1) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
                done = share(loop, done);
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
    MPI_Finalize();
}
