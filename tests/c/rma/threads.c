/* Threads issue and flush operations on one window at once.
 * ranks: 2
 * scope: standard
 */
#include "threaded.h"
#include "windows.h"

enum { BLOCK = 4000 };
static Window *w;
static int rounds;

static void update(int thread) {
    int to = next_rank(), one = 1, old, out[BLOCK], in[BLOCK];
    MPI_Aint own_block = at(w, to, 1 + thread * BLOCK);
    for (int round = 0; round < rounds; round++) {
        MPI_Request request;
        for (int i = 0; i < BLOCK; i++) out[i] = thread + round + i;
        MPI_Put(out, BLOCK, MPI_INT, to, own_block, BLOCK, MPI_INT, w->win);
        MPI_Fetch_and_op(&one, &old, MPI_INT, to, at(w, to, 0), MPI_SUM, w->win);
        MPI_Win_flush(to, w->win);
        MPI_Rget(in, BLOCK, MPI_INT, to, own_block, BLOCK, MPI_INT, w->win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(old >= round && !memcmp(in, out, sizeof in));
    }
}

static void from_threads(Window *window) {
    w = window;
    MPI_Win_lock_all(0, w->win);
    on_each_thread(update);
    MPI_Win_unlock_all(w->win);
    CHECK_EQ(settled(w, 0), THREADS * rounds);
}

int main(void) {
    init_for_threads();
    rounds = check_small() ? 4 : 100;
    on_each_kind(from_threads, 1 + THREADS * BLOCK);
    return MPI_Finalize();
}
