/* A rank that has reached MPI_Finalize still serves the windows that it never freed.
 * ranks: 2
 * scope: rankwire
 */
#include "windows.h"

enum { INTS = 100000 };
static int values[INTS], back[INTS];

int main(void) {
    check_init();
    Window windows[KINDS];
    for (enum Kind kind = 0; kind < KINDS; kind++) windows[kind] = open_window(kind, INTS);
    if (rank == 0) usleep(200000);
    for (Window *w = windows; rank == 0 && w < windows + KINDS; w++) {
        for (int i = 0; i < INTS; i++) values[i] = i + w->kind;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w->win);
        MPI_Put(values, INTS, MPI_INT, 1, at(w, 1, 0), INTS, MPI_INT, w->win);
        MPI_Win_flush(1, w->win);
        MPI_Get(back, INTS, MPI_INT, 1, at(w, 1, 0), INTS, MPI_INT, w->win);
        MPI_Win_unlock(1, w->win);
        CHECK(!memcmp(back, values, sizeof back));
    }
    return MPI_Finalize();
}
