/* Collectives of more than 2 GiB.
 * ranks: 2
 * scope: rankwire
 * tags: heavy
 */
#include "check.h"

enum { STEP = 1021 };

int main(void) {
    const MPI_Count count = (1LL << 28) + 1000;
    check_init();
    int64_t *data = calloc(count, sizeof *data);
    CHECK(data);
    for (MPI_Count i = count - 1; i >= 0; i -= STEP) data[i] = i + rank;
    MPI_Request request;
    MPI_Ibcast_c(data, count * sizeof *data, MPI_BYTE, 1, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allreduce_c(MPI_IN_PLACE, data, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (MPI_Count i = count - 1; i >= 0; i -= STEP) CHECK_EQ(data[i], size * (i + 1));
    return MPI_Finalize();
}
