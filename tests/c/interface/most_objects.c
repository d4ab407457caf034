/* The manual's limits are reached. When one rank can hold no more communicators, making one fails on all.
 * ranks: none
 */
#include "check.h"

enum { MOST_COMMUNICATORS = 1048574, PREDEFINED = 2, MOST_HANDLES = 4194048 };

static void communicators(void) {
    MPI_Comm last, comm;
    MPI_Request request;
    int count = 0;
    while (rank == 0 && MPI_Comm_dup(MPI_COMM_SELF, &comm) == MPI_SUCCESS) last = comm, count++;
    CHECK(rank != 0 || count + PREDEFINED == MOST_COMMUNICATORS);
    CHECK_ERROR(MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_ERR_NO_MEM);
    CHECK_ERROR(MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm), MPI_ERR_NO_MEM);
    int code = MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
    CHECK_ERROR(code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NO_MEM);
    if (rank == 0) MPI_Comm_free(&last);
    CHECK_ERROR(MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_SUCCESS);
    MPI_Barrier(comm);
}

static void handles(void) {
    static MPI_Request requests[MOST_HANDLES];
    static MPI_Op operators[MOST_HANDLES];
    for (int i = 0; i < MOST_HANDLES; i++) MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_SELF, &requests[i]);
    CHECK_ERROR(MPI_Waitall(MOST_HANDLES, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    for (int i = 0; i < MOST_HANDLES; i++) CHECK_ERROR(MPI_Op_create((MPI_User_function *)abort, 1, &operators[i]), MPI_SUCCESS);
    for (int i = 0; i < MOST_HANDLES; i++) MPI_Op_free(&operators[i]);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (rank == 1) handles();
    communicators();
    return MPI_Finalize();
}
