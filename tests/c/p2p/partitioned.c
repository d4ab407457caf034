/* Partitioned communication, with different partition counts at the two ends.
 * ranks: 2 3
 * scope: standard
 */
#include "pattern.h"

enum { SEND_PARTS = 8, RECEIVE_PARTS = 2 };

static void transfer(int part_bytes) {
    int bytes = part_bytes * SEND_PARTS, arrived, last[] = {7, 5, 6};
    unsigned char *out = blank(bytes), *in = blank(bytes);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Psend_init(out, SEND_PARTS, part_bytes, MPI_BYTE, next_rank(), 3, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, RECEIVE_PARTS, bytes / RECEIVE_PARTS, MPI_BYTE, previous_rank(), 3, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(2, requests);
        MPI_Parrived(requests[1], 0, &arrived);
        CHECK(!arrived);
        MPI_Barrier(MPI_COMM_WORLD);
        fill(out, bytes, rank + round);
        MPI_Pready_list(LENGTH(last), last, requests[0]);
        MPI_Pready_range(1, 4, requests[0]);
        MPI_Pready(0, requests[0]);
        while (!arrived) MPI_Parrived(requests[1], 1, &arrived);
        CHECK_EQ(in[bytes - 1], pattern_at(bytes - 1, previous_rank() + round));
        MPI_Waitall(2, requests, statuses);
        CHECK_EQ(statuses[1].MPI_SOURCE, previous_rank());
        expect_pattern(in, bytes, previous_rank() + round);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    free(out), free(in);
}

int main(void) {
    check_init();
    transfer(4), transfer(50000);
    return MPI_Finalize();
}
