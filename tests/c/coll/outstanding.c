/* More collectives may be outstanding than there are tags for, and a sender may be laps of tags ahead.
 * ranks: 3
 * scope: rankwire
 * tags: heavy
 */
#include "check.h"

enum { CALLS = 9000, AHEAD = 34000 };

int main(void) {
    static int in[CALLS], out[CALLS];
    static MPI_Request requests[CALLS];
    int all[3];
    check_init();
    /* Scans pass their data on, so two that shared a tag could be mixed up. */
    for (int i = 0; i < CALLS; i++) {
        in[i] = i + rank;
        (i % 3 ? MPI_Iscan : MPI_Iallreduce)(&in[i], &out[i], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = CALLS - 1; i >= 0; i--) {
        int ranks = i % 3 ? rank + 1 : size;
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(out[i], ranks * i + ranks * (ranks - 1) / 2);
    }

    if (rank == 1) usleep(200000);
    for (int i = 0; i < AHEAD; i++) {
        int mine = i + rank;
        if (i % 3) MPI_Gather(&mine, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD);
        else MPI_Gatherv(&mine, 1, MPI_INT, all, (int[]){1, 1, 1}, (int[]){0, 1, 2}, MPI_INT, 0, MPI_COMM_WORLD);
        for (int r = 0; rank == 0 && r < size; r++) CHECK_EQ(all[r], i + r);
    }
    return MPI_Finalize();
}
