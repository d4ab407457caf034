/* A call for "some" requests gets to a receive even though another request is complete every time.
 * ranks: 1
 * scope: rankwire
 */
#include "check.h"

typedef int Some(int, MPI_Request[], int *, int[], MPI_Status *);

static int look(int count, MPI_Request requests[], int *found, int indices[], MPI_Status *statuses) {
    return MPI_Request_get_status_some(count, requests, found, indices, statuses);
}

static void reaches_the_receive(Some *some) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int sent = 7, received = 0, found = 0, indices[2];
    MPI_Irecv(&received, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Send(&sent, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    for (int round = 0; round < 100 && found < 2; round++) {
        if (requests[0] == MPI_REQUEST_NULL) MPI_Isend(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[0]);
        some(2, requests, &found, indices, MPI_STATUSES_IGNORE);
    }
    CHECK_EQ(found, 2);
    CHECK_EQ(received, sent);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

int main(void) {
    check_init();
    reaches_the_receive(MPI_Waitsome);
    reaches_the_receive(MPI_Testsome);
    reaches_the_receive(look);
    return MPI_Finalize();
}
