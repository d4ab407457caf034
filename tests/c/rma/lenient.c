/* Calls that the standard forbids or leaves open, and that MPICH runs with a right result.
 * ranks: 1 2
 * scope: standard
 */
#include "windows.h"

static void regions_that_touch_or_overlap(void) {
    static int cells[6];
    int values[6] = {1, 2, 3, 4, 5, 6}, to = size - 1 - rank;
    MPI_Aint own, bases[2];
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, cells, 0);
    MPI_Win_attach(win, cells, 2 * sizeof(int));
    MPI_Win_attach(win, cells + 2, 3 * sizeof(int));
    MPI_Win_attach(win, cells + 4, 2 * sizeof(int));
    MPI_Win_attach(win, cells + 4, 2 * sizeof(int));
    MPI_Win_detach(win, cells + 4);
    MPI_Win_detach(win, values);
    MPI_Get_address(cells, &own);
    MPI_Allgather(&own, 1, MPI_AINT, bases, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_fence(0, win);
    MPI_Put(values, 6, MPI_INT, to, bases[to], 6, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(!memcmp(cells, values, sizeof cells));
    MPI_Win_free(&win);
}

static void arguments_that_do_not_matter(Window *w) {
    int to = size - 1 - rank, one = 1, fetched = 0;
    char letters[3] = "a";
    MPI_Aint start = at(w, to, 0);
    MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win);
    MPI_Get(NULL, 0, MPI_INT, to, start, 0, MPI_INT, w->win);
    MPI_Accumulate(NULL, 0, MPI_FLOAT, to, start, 0, MPI_INT, MPI_SUM, w->win);
    MPI_Accumulate(NULL, 0, MPI_FLOAT, to, start, 0, MPI_FLOAT, MPI_BXOR, w->win);
    MPI_Accumulate(&one, 1, MPI_INT, to, start, 1, MPI_INT, MPI_SUM, w->win);
    MPI_Get_accumulate(NULL, -1, MPI_DATATYPE_NULL, &fetched, 1, MPI_INT, to, start, 1, MPI_INT, MPI_NO_OP, w->win);
    MPI_Compare_and_swap(letters, letters + 1, letters + 2, MPI_CHARACTER, to, at(w, to, 1), w->win);
    if (to != rank) MPI_Win_flush(rank, w->win);
    MPI_Win_unlock(to, w->win);
    CHECK_EQ(fetched, 1);
    CHECK_EQ(settled(w, 0), 1);
    CHECK_EQ(*(char *)(w->memory + 1), 'a');
}

int main(void) {
    check_init();
    regions_that_touch_or_overlap();
    on_each_kind(arguments_that_do_not_matter, 4);
    return MPI_Finalize();
}
