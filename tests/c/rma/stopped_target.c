/* Puts and gets finish while their target's process is stopped: by an RDMA adapter, or on one node by the kernel. Given
 * an argument, so do locks and floods of accumulates.
 * ranks: none
 */
#include "stopping.h"
#include "windows.h"

enum { INTS = 1 << 16, SHORT = 300 };
static int out[INTS], in[INTS], stopped;

static void put_and_get(Window *w, int count, MPI_Datatype here, int there_count, MPI_Datatype there) {
    static int salt;
    salt++;
    for (int i = 0; i < INTS; i++) out[i] = salt + i, in[i] = 0;
    MPI_Put(out, count, here, 0, 0, there_count, there, w->win);
    MPI_Win_flush(0, w->win);
    int bytes, step = here == MPI_INT ? 1 : 2;
    MPI_Request request;
    MPI_Type_size(there, &bytes);
    MPI_Rget(in, there_count * bytes / sizeof *in, MPI_INT, 0, 0, there_count, there, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < there_count * bytes / (int)sizeof *in; i++) CHECK_EQ(in[i], out[i * step]);
}

static void accumulate(Window *w) {
    int one = 1, before;
    MPI_Win_unlock(0, w->win);
    MPI_Win_lock_all(0, w->win);
    for (int i = 0; i < 100 * SHORT; i++) MPI_Accumulate(&one, 1, MPI_INT, 0, i % 7, 1, MPI_INT, MPI_SUM, w->win);
    for (int i = 0; i < 100 * SHORT; i++) MPI_Accumulate(&one, 1, MPI_INT, 0, i % 7, 1, MPI_INT, MPI_REPLACE, w->win);
    MPI_Fetch_and_op(&one, &before, MPI_INT, 0, 6, MPI_SUM, w->win);
    MPI_Win_unlock_all(w->win);
    CHECK_EQ(before, 1);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
}

static void without_the_target(enum Kind kind, int accumulates) {
    Window w = open_window(kind, INTS);
    MPI_Datatype alternate, blocks;
    MPI_Type_vector(8, 1, 2, MPI_INT, &alternate), MPI_Type_commit(&alternate);
    MPI_Type_vector(20, 1000, 3000, MPI_INT, &blocks), MPI_Type_commit(&blocks);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        /* The first flush finishes UCX's connection. */
        put_and_get(&w, 1, MPI_INT, 1, MPI_INT);
        kill(stopped, SIGSTOP), await_stop(stopped);
        for (int ints = 1; ints <= INTS; ints *= 16) put_and_get(&w, ints, MPI_INT, ints, MPI_INT);
        put_and_get(&w, 1, alternate, 8, MPI_INT);
        put_and_get(&w, 20000, MPI_INT, 1, blocks);
        if (accumulates) accumulate(&w);
        for (int i = 0; i < SHORT; i++) MPI_Put(&out[i], 1, MPI_INT, 0, 2 * i, 1, MPI_INT, w.win);
        MPI_Win_flush_all(w.win);
        kill(stopped, SIGCONT);
        MPI_Win_unlock(0, w.win);
    }
    /* An adapter that still had an earlier window's pages would have passed every check so far. */
    MPI_Bcast(out, SHORT, MPI_INT, 1, MPI_COMM_WORLD);
    CHECK_EQ(settled(&w, 0), rank ? 0 : out[0]);
    for (int i = 0; i < SHORT && rank == 0; i++) CHECK_EQ(w.memory[2 * i], out[i]);
    MPI_Type_free(&alternate), MPI_Type_free(&blocks);
    close_window(&w);
}

int main(int argc, char **argv) {
    check_init();
    stopped = process_of(0);
    for (int round = 0; round < 2; round++) without_the_target(ALLOCATED, argc > 1);
    without_the_target(CREATED, argc > 1);
    (void)argv;
    return MPI_Finalize();
}
