/* A million requests, waited for, freed in flight or cancelled, leave memory flat.
 * ranks: 1
 * scope: standard
 */
#include "check.h"

static void churn(int requests) {
    for (int i = 0, value; i < requests / 4; i++) {
        MPI_Request receive, send, cancelled, persistent;
        MPI_Irecv(&value, 1, MPI_INT, 0, i % 30000, MPI_COMM_WORLD, &receive);
        MPI_Issend(&i, 1, MPI_INT, 0, i % 30000, MPI_COMM_WORLD, &send);
        MPI_Request_free(&send);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        CHECK_EQ(value, i);
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, i % 30000, MPI_COMM_WORLD, &cancelled);
        MPI_Cancel(&cancelled);
        MPI_Wait(&cancelled, MPI_STATUS_IGNORE);
        MPI_Send_init(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &persistent);
        MPI_Request_free(&persistent);
    }
}

int main(void) {
    check_init();
    churn(1000);
    long before = check_resident_kib();
    churn(check_small() ? 20000 : 1000000);
    CHECK(check_resident_kib() - before < 1024);
    return MPI_Finalize();
}
