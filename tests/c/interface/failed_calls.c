/* After a call has returned an error, no receive of it is left to write its buffer, and no message is lost.
 * ranks: 1
 * scope: rankwire
 */
#include "check.h"

#define WORLD MPI_COMM_WORLD

/* The next message goes to a new receive, not to `abandoned`. */
static void check_nothing_is_posted(const int *abandoned) {
    int sent = 7, received = 0, found = 0;
    MPI_Send(&sent, 1, MPI_INT, 0, 0, WORLD);
    for (int round = 0; round < 1000 && !found; round++) MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(found && *abandoned == 0);
    MPI_Recv(&received, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(received, sent);
}

static void startall(void) {
    int buffer = 0;
    MPI_Request requests[2];
    MPI_Recv_init(&buffer, 1, MPI_INT, 0, 0, WORLD, &requests[0]);
    MPI_Bsend_init(&rank, 1, MPI_INT, 0, 0, WORLD, &requests[1]);
    CHECK_ERROR(MPI_Startall(2, requests), MPI_ERR_BUFFER);
    check_nothing_is_posted(&buffer);

    /* A message that had come already is delivered, and its request reports it. */
    MPI_Status status;
    MPI_Send(&(int){9}, 1, MPI_INT, 0, 0, WORLD);
    MPI_Probe(0, 0, WORLD, &status);
    CHECK_ERROR(MPI_Startall(2, requests), MPI_ERR_BUFFER);
    CHECK_EQ(buffer, 9);
    MPI_Wait(&requests[0], &status);
    CHECK_EQ(status.MPI_SOURCE, 0);
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static void sendrecv(void) {
    int buffer = 0;
    MPI_Request request;
    CHECK_ERROR(MPI_Sendrecv(&rank, 1, MPI_INT, 5, 0, &buffer, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Isendrecv_replace(&buffer, 1, MPI_INT, 5, 0, 0, 0, WORLD, &request), MPI_ERR_RANK);
    check_nothing_is_posted(&buffer);
}

/* The truncated receive does not end the wait for the long one behind it. */
static void waitall(void) {
    static int sent[100000] = {[99999] = 5}, received[100000];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Irecv(received, 1, MPI_INT, 0, 1, WORLD, &requests[0]);
    MPI_Irecv(received, LENGTH(received), MPI_INT, 0, 2, WORLD, &requests[1]);
    MPI_Isend(sent, 2, MPI_INT, 0, 1, WORLD, &requests[2]);
    MPI_Isend(sent, LENGTH(sent), MPI_INT, 0, 2, WORLD, &requests[3]);
    CHECK_ERROR(MPI_Waitall(4, requests, statuses), MPI_ERR_IN_STATUS);
    for (int i = 0; i < 4; i++) CHECK(requests[i] == MPI_REQUEST_NULL);
    CHECK(statuses[1].MPI_ERROR == MPI_SUCCESS && received[99999] == 5);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    startall();
    sendrecv();
    waitall();
    return MPI_Finalize();
}
