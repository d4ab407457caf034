/* Scatters and gathers whose arrays are wide, or whose blocks lie before the buffer's address.
 * ranks: 1 3
 * scope: rankwire
 */
#include "check.h"

enum { MOST = 64, EACH = 2 };

int main(void) {
    int all[EACH * MOST], back[EACH * MOST], own[EACH], counts[MOST], starts[MOST];
    MPI_Count wide_counts[MOST];
    MPI_Aint wide_starts[MOST];
    check_init();
    CHECK(size <= MOST);

    for (int turn = 0; turn < 4; turn++) {
        int is_wide = turn % 2, shift = turn / 2 * EACH;
        for (int i = 0; i < EACH * size; i++) all[i] = 100 * turn + i, back[i] = -1;
        for (int peer = 0; peer < size; peer++) {
            wide_counts[peer] = counts[peer] = EACH;
            wide_starts[peer] = starts[peer] = EACH * peer - shift;
        }
        if (is_wide) MPI_Scatterv_c(all + shift, wide_counts, wide_starts, MPI_INT, own, EACH, MPI_INT, 0, MPI_COMM_WORLD);
        else MPI_Scatterv(all + shift, counts, starts, MPI_INT, own, EACH, MPI_INT, 0, MPI_COMM_WORLD);
        for (int i = 0; i < EACH; i++) CHECK_EQ(own[i], 100 * turn + EACH * rank + i);
        if (is_wide) MPI_Gatherv_c(own, EACH, MPI_INT, back + shift, wide_counts, wide_starts, MPI_INT, 0, MPI_COMM_WORLD);
        else MPI_Gatherv(own, EACH, MPI_INT, back + shift, counts, starts, MPI_INT, 0, MPI_COMM_WORLD);
        for (int i = 0; i < EACH * size; i++) CHECK_EQ(back[i], rank == 0 ? all[i] : -1);
    }
    return MPI_Finalize();
}
