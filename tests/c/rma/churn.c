/* Making, using and freeing windows leaves memory flat: a million on one rank, and thousands between two.
 * ranks: 1 2
 * scope: rankwire
 */
#include "check.h"

static void churn(int windows) {
    for (int i = 0; i < windows; i++) {
        int own, *memory = &own;
        MPI_Win win;
        if (i % 50 == 0) MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
        else if (i % 50 == 1) MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        else MPI_Win_create(memory, sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        if (i % 10 == 0) {
            MPI_Win_fence(0, win);
            MPI_Put(&i, 1, MPI_INT, size - 1 - rank, 0, 1, MPI_INT, win);
            MPI_Win_fence(0, win);
            CHECK_EQ(*memory, i);
        }
        MPI_Win_free(&win);
    }
}

int main(void) {
    check_init();
    churn(2000);
    long before = check_resident_kib();
    churn(check_small() ? 1000 : size == 1 ? 1000000 : 20000);
    CHECK(check_resident_kib() - before < 1024);
    return MPI_Finalize();
}
