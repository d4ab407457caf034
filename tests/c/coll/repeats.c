/* Any number of alltoallv calls may follow each other, with each pair's blocks short, long or absent by turns, and
 * persistent collectives may be started again and again, in an order that differs between ranks.
 * ranks: 2 4
 * scope: rankwire
 */
#include "check.h"

enum { MOST = 8, LONG = 5000 };

static int count(int call, int from, int to) {
    int kind = (call + 3 * from + 5 * to) % 7;
    return kind < 2 ? 0 : call % 997 == kind ? LONG : kind;
}

int main(void) {
    static int in[MOST * LONG], out[MOST * LONG];
    int sent[MOST], expected[MOST], starts[MOST], sums[3];
    MPI_Request requests[3];
    check_init();
    MPI_Barrier(MPI_COMM_WORLD);
    for (int call = 0; call < (size == 2 && !check_small() ? 20000 : 1100); call++) {
        for (int r = 0; r < size; r++) {
            sent[r] = count(call, rank, r), expected[r] = count(call, r, rank), starts[r] = r * LONG;
            for (int i = 0; i < sent[r]; i++) in[starts[r] + i] = call + 100 * rank + r + i;
        }
        MPI_Alltoallv(in, sent, starts, MPI_INT, out, expected, starts, MPI_INT, MPI_COMM_WORLD);
        for (int r = 0; r < size; r++)
            for (int i = 0; i < expected[r]; i++) CHECK_EQ(out[starts[r] + i], call + 100 * r + rank + i);
    }

    for (int p = 0; p < 3; p++) MPI_Allreduce_init(&in[p], &sums[p], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[p]);
    for (int round = 0; round < 300; round++) {
        for (int p = 0; p < 3; p++) in[p] = round * p + rank;
        for (int p = 0; p < 3; p++) MPI_Start(&requests[(p + rank + round) % 3]);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        for (int p = 0; p < 3; p++) CHECK_EQ(sums[p], size * round * p + size * (size - 1) / 2);
    }
    for (int p = 0; p < 3; p++) MPI_Request_free(&requests[p]);
    return MPI_Finalize();
}
