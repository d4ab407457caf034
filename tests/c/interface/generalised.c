/* Generalised requests, and looking at several requests without completing them.
 * ranks: 1
 * scope: standard
 */
#include "check.h"

static MPI_Status statuses[3];
static int flag, which;

static void looking(void) {
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    int values[3], indices[3];
    for (int i = 1; i < 3; i++) MPI_Irecv(values + i, 1, MPI_INT, 0, i, MPI_COMM_SELF, requests + i);
    MPI_Request_get_status_any(3, requests, &which, &flag, statuses);
    CHECK(!flag);
    MPI_Ssend(&flag, 1, MPI_INT, 0, 2, MPI_COMM_SELF);
    MPI_Request_get_status_any(3, requests, &which, &flag, statuses);
    CHECK(flag && which == 2 && statuses[0].MPI_TAG == 2);
    MPI_Request_get_status_some(3, requests, &which, indices, statuses);
    CHECK(which == 1 && indices[0] == 2);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Ssend(&flag, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(flag && statuses[1].MPI_TAG == 1 && requests[1] != MPI_REQUEST_NULL);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

static int frees, cancels;

static int query(void *state, MPI_Status *status) {
    MPI_Status_set_elements(status, MPI_DOUBLE, *(int *)state);
    MPI_Status_set_cancelled(status, cancels);
    MPI_Status_set_tag(status, 8);
    return MPI_SUCCESS;
}

static int on_free(void *state) { return frees++, MPI_SUCCESS; }
static int on_cancel(void *state, int complete) { return cancels += !complete, MPI_SUCCESS; }

static void generalised(void) {
    MPI_Request request, copy;
    int elements = 3;
    MPI_Grequest_start(query, on_free, on_cancel, &elements, &request);
    MPI_Test(&request, &flag, statuses);
    CHECK(!flag);
    MPI_Cancel(&request);
    MPI_Grequest_complete(request);
    MPI_Request_get_status(request, &flag, statuses);
    CHECK(flag && frees == 0);
    MPI_Wait(&request, statuses);
    MPI_Get_count(statuses, MPI_INT, &which);
    MPI_Test_cancelled(statuses, &flag);
    CHECK(which == 6 && flag && statuses[0].MPI_TAG == 8 && frees == 1);

    MPI_Grequest_start(query, on_free, on_cancel, &elements, &request);
    copy = request;
    MPI_Request_free(&request);
    MPI_Grequest_complete(copy);
    CHECK_EQ(frees, 2);
}

int main(void) {
    check_init();
    looking();
    generalised();
    return MPI_Finalize();
}
