/* Making and freeing communicators leaves memory flat: a million alone, and fewer together.
 * ranks: 2
 * scope: rankwire
 * tags: heavy
 */
#include "check.h"

static void churn(MPI_Comm parent, int rounds) {
    for (int round = 0; round < rounds; round++) {
        MPI_Comm copy;
        MPI_Comm_dup(parent, &copy);
        if (round % 64 == 0) MPI_Barrier(copy);
        MPI_Comm_free(&copy);
    }
}

int main(void) {
    check_init();
    int scale = check_small() ? 1 : 20;
    churn(MPI_COMM_WORLD, 2000);
    long before = check_resident_kib();
    churn(MPI_COMM_WORLD, 500 * scale);
    if (rank == 0) churn(MPI_COMM_SELF, 50000 * scale);
    CHECK(check_resident_kib() - before < 1024);
    MPI_Finalize();
}
