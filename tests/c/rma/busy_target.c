/* Passive-target calls finish while the target makes no MPI call at all.
 * ranks: 2 3
 * scope: rankwire
 */
#include "windows.h"

enum { INTS = 200000 };

static void while_the_target_is_away(Window *w) {
    static int out[INTS], in[INTS];
    if (rank == 0) {
        while (((volatile int *)w->memory)[0] < size - 1) usleep(1000);
        CHECK_EQ(settled(w, INTS), 3 * (size - 1));
        return;
    }
    int one = 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
    MPI_Get(out, INTS, MPI_INT, 0, at(w, 0, 1), INTS, MPI_INT, w->win);
    MPI_Win_flush(0, w->win);
    for (int i = 0; i < INTS; i++) out[i]++;
    MPI_Put(out, INTS, MPI_INT, 0, at(w, 0, 1), INTS, MPI_INT, w->win);
    MPI_Win_flush(0, w->win);
    for (int i = 0; i < INTS; i++) out[i] = 2;
    MPI_Get_accumulate(out, INTS, MPI_INT, in, INTS, MPI_INT, 0, at(w, 0, 1), INTS, MPI_INT, MPI_SUM, w->win);
    MPI_Win_unlock(0, w->win);
    for (int i = 0; i < INTS; i++) CHECK(in[i] == in[0] && in[i] % 3 == 1);

    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, at(w, 0, 0), 1, MPI_INT, MPI_SUM, w->win);
    MPI_Win_unlock(0, w->win);
    CHECK_EQ(settled(w, INTS), 0);
}

int main(void) {
    check_init();
    on_each_kind(while_the_target_is_away, INTS + 1);
    return MPI_Finalize();
}
