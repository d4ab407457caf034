/* Programs start a nonblocking collective on a short variable that is gone before they wait for it.
 * ranks: 2 4 5
 * scope: rankwire
 */
#include "check.h"

enum { KINDS = 7 };

int main(void) {
    check_init();
    for (int round = 0; round < 3 * size; round++) {
        long in[KINDS], before = 0, upto, total, at_root = -1, told = -1, all[size], gathered[size];
        MPI_Request requests[KINDS];
        for (int kind = 0; kind < KINDS; kind++) in[kind] = rank + 1;
        if (rank == round % size) usleep(2000);
        MPI_Iexscan(in, &before, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, requests);
        MPI_Iscan(in + 1, &upto, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, requests + 1);
        MPI_Iallreduce(in + 2, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, requests + 2);
        MPI_Ireduce(in + 3, &at_root, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD, requests + 3);
        MPI_Iallgather(in + 4, 1, MPI_LONG, all, 1, MPI_LONG, MPI_COMM_WORLD, requests + 4);
        MPI_Igather(in + 5, 1, MPI_LONG, gathered, 1, MPI_LONG, 0, MPI_COMM_WORLD, requests + 5);
        MPI_Ibcast(rank == 1 ? in + 6 : &told, 1, MPI_LONG, 1, MPI_COMM_WORLD, requests + 6);
        for (int kind = 0; kind < KINDS; kind++) ((volatile long *)in)[kind] = -1000;
        MPI_Waitall(KINDS, requests, MPI_STATUSES_IGNORE);
        if (rank > 0) CHECK_EQ(before, rank * (rank + 1) / 2);
        CHECK_EQ(upto, (rank + 1) * (rank + 2) / 2);
        CHECK_EQ(total, size * (size + 1) / 2);
        CHECK_EQ(at_root, rank == 0 ? total : -1);
        for (int other = 0; other < size; other++) CHECK_EQ(all[other], other + 1);
        for (int other = 0; rank == 0 && other < size; other++) CHECK_EQ(gathered[other], other + 1);
        if (rank != 1) CHECK_EQ(told, 2);
    }
    return MPI_Finalize();
}
