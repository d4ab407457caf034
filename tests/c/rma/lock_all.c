/* MPI_Win_lock_all excludes writers and does not deadlock with them, even with those that hold several locks in the
 * order of ranks. Given an argument and 3 nodes, it locks rank 2 while rank 1 has yet to answer.
 * ranks: 3 4
 * scope: rankwire
 */
#include "stopping.h"
#include "windows.h"

/* A writer moves a unit between two ranks, so the sum is 0 whenever none holds a lock. */
static void readers_see_whole_transfers(Window *w) {
    int rounds = check_small() ? 12 : 100, *cells = calloc(size, sizeof *cells);
    for (int i = 0; i < rounds; i++) {
        int low = (i + rank) % (size - 1), ends[] = {low, low + 1 + i / 2 % (size - 1 - low)}, sum = 0;
        if ((i + rank) % 2) {
            MPI_Win_lock_all(0, w->win);
            for (int to = size; to--;) MPI_Get(&cells[to], 1, MPI_INT, to, at(w, to, 0), 1, MPI_INT, w->win);
            MPI_Win_unlock_all(w->win);
            for (int to = 0; to < size; to++) sum += cells[to];
            CHECK_EQ(sum, 0);
            continue;
        }
        for (int end = 0, change = 1; end < 2; end++, change = -1) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, ends[end], 0, w->win);
            MPI_Accumulate(&change, 1, MPI_INT, ends[end], at(w, ends[end], 0), 1, MPI_INT, MPI_SUM, w->win);
            MPI_Win_flush(ends[end], w->win);
            if (i % 4 < 2) usleep(200);
        }
        MPI_Win_unlock(ends[0], w->win), MPI_Win_unlock(ends[1], w->win);
    }
    free(cells);
}

static int silent;
static void resume(int signal) { kill(silent, SIGCONT), silent = 0, (void)signal; }

/* Rank 2 learns that rank 0 holds its lock from being kept waiting for it, and only then lets rank 1 go on. */
static void a_silent_rank_delays_no_other_lock(void) {
    Window w = open_window(CREATED, 1);
    MPI_Win_lock_all(0, w.win), MPI_Win_unlock_all(w.win);
    silent = process_of(1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) raise(SIGSTOP);
    else await_stop(silent);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 2) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD), usleep(100000);
    if (rank == 0) MPI_Win_lock_all(0, w.win), MPI_Win_unlock_all(w.win);
    signal(SIGALRM, resume);
    for (int tries = 0; rank == 2 && silent; tries++, usleep(100000)) {
        CHECK(tries < 300);
        alarm(1), MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, w.win), alarm(0);
        MPI_Win_unlock(2, w.win);
    }
    close_window(&w);
}

int main(int argc, char **argv) {
    check_init();
    if (argc > 1) a_silent_rank_delays_no_other_lock();
    else on_each_kind(readers_see_whole_transfers, 1);
    (void)argv;
    return MPI_Finalize();
}
