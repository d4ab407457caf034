/* Put, accumulate and get, small and large, in each synchronisation mode on each kind of window.
 * ranks: 1 2 3
 * scope: standard
 */
#include "windows.h"

enum Mode { FENCE, POST_START, POST_START_UNCHECKED, LOCK, LOCK_ALL, REQUESTS, MODES };
enum { MOST = 300001 };
static int to, from, out[MOST], in[MOST + 1];
static MPI_Group target, origin;

static void begin(enum Mode mode, MPI_Win win) {
    int unchecked = mode == POST_START_UNCHECKED || mode == REQUESTS ? MPI_MODE_NOCHECK : 0;
    if (mode == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (mode == POST_START || mode == POST_START_UNCHECKED) MPI_Win_post(origin, unchecked, win);
    if (mode >= POST_START_UNCHECKED) MPI_Barrier(MPI_COMM_WORLD);
    if (mode == POST_START || mode == POST_START_UNCHECKED) MPI_Win_start(target, unchecked, win);
    if (mode == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, win);
    if (mode >= LOCK_ALL) MPI_Win_lock_all(unchecked, win);
}

static void end(enum Mode mode, MPI_Win win) {
    if (mode == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (mode == POST_START || mode == POST_START_UNCHECKED) MPI_Win_complete(win);
    if (mode == POST_START) MPI_Win_wait(win);
    for (int done = 0; mode == POST_START_UNCHECKED && !done;) MPI_Win_test(win, &done);
    if (mode == LOCK) MPI_Win_unlock(to, win);
    if (mode >= LOCK_ALL) MPI_Win_unlock_all(win);
    if (mode >= LOCK) MPI_Barrier(MPI_COMM_WORLD);
}

static void transfer(Window *w, enum Mode mode, int ints) {
    MPI_Aint disp = at(w, to, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    w->memory[ints + 1] = in[ints] = -7;
    for (int step = 0; step < 2; step++) {
        for (int i = 0; i < ints; i++) out[i] = i + rank + mode;
        begin(mode, w->win);
        if (mode != REQUESTS && step == 0) MPI_Put(out, ints, MPI_INT, to, disp, ints, MPI_INT, w->win);
        if (mode != REQUESTS && step == 1) MPI_Accumulate_c(out, ints, MPI_INT, to, disp, ints, MPI_INT, MPI_SUM, w->win);
        if (mode == REQUESTS && step == 0) MPI_Rput(out, ints, MPI_INT, to, disp, ints, MPI_INT, w->win, &request);
        if (mode == REQUESTS && step == 1) MPI_Raccumulate(out, ints, MPI_INT, to, disp, ints, MPI_INT, MPI_SUM, w->win, &request);
        if (mode == LOCK) MPI_Win_flush_local(to, w->win);
        if (mode == LOCK_ALL) MPI_Win_flush_local_all(w->win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (mode >= LOCK) memset(out, 0, ints * sizeof(int));
        end(mode, w->win);
        for (int i = 0; i < ints; i++) CHECK_EQ(w->memory[i + 1], (step + 1) * (i + from + mode));
        CHECK(w->memory[0] == 0 && w->memory[ints + 1] == -7);
    }
    begin(mode, w->win);
    if (mode == REQUESTS) MPI_Rget(in, ints, MPI_INT, to, disp, ints, MPI_INT, w->win, &request);
    else MPI_Get(in, ints, MPI_INT, to, disp, ints, MPI_INT, w->win);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (mode == LOCK_ALL) MPI_Win_flush_all(w->win);
    if (mode >= LOCK_ALL && ints) CHECK_EQ(in[ints - 1], 2 * (ints - 1 + rank + mode));
    end(mode, w->win);
    for (int i = 0; i < ints; i++) CHECK_EQ(in[i], 2 * (i + rank + mode));
    CHECK_EQ(in[ints], -7);
}

static void every_mode(Window *w) {
    const int sizes[] = {1, 3000, 0, 700, MOST};
    for (enum Mode mode = 0; mode < MODES; mode++)
        for (int s = 0; s < (check_small() ? 2 : LENGTH(sizes)); s++) transfer(w, mode, sizes[s]);
}

int main(void) {
    check_init();
    MPI_Group world;
    to = (rank + 1) % size, from = (rank + size - 1) % size;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &to, &target), MPI_Group_incl(world, 1, &from, &origin);
    on_each_kind(every_mode, MOST + 2);
    MPI_Group_free(&world), MPI_Group_free(&target), MPI_Group_free(&origin);
    return MPI_Finalize();
}
