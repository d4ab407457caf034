/* Misuse gives the standard's error class, touches no memory, and leaves the window usable.
 * ranks: 1 2
 * scope: rankwire
 */
#include "windows.h"

enum { INTS = 100000 };
static int data[INTS + 1], to;

static void user_operator(void *in, void *inout, int *count, MPI_Datatype *type) {}

static void outside_an_epoch(Window *w) {
    CHECK_ERROR(MPI_Put(data, 1, MPI_INT, to, at(w, to, 0), 1, MPI_INT, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_unlock(to, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_unlock_all(w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_flush(to, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_complete(w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_wait(w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_lock(-5, to, 0, w->win), MPI_ERR_LOCKTYPE);
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, w->win), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Win_fence(1 << 28, w->win), MPI_ERR_ASSERT);
    if (w->kind != DYNAMIC) CHECK_ERROR(MPI_Win_attach(w->win, data, 4), MPI_ERR_RMA_FLAVOR);
    if (w->kind != DYNAMIC) CHECK_ERROR(MPI_Win_detach(w->win, data), MPI_ERR_RMA_FLAVOR);
}

/* What follows a fence shows whether it began an epoch. */
static void after_a_fence(Window *w) {
    for (int next = 0; next < 3; next++) {
        MPI_Win_fence(0, w->win);
        if (next == 0) MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win), MPI_Win_unlock(to, w->win);
        if (next == 1) MPI_Win_lock_all(0, w->win), MPI_Win_unlock_all(w->win);
        if (next == 2) MPI_Win_start(MPI_GROUP_EMPTY, 0, w->win);
        CHECK_ERROR(MPI_Put(data, 1, MPI_INT, to, at(w, to, 0), 1, MPI_INT, w->win), MPI_ERR_RMA_SYNC);
        if (next == 2) MPI_Win_complete(w->win);
    }
    MPI_Win_fence(0, w->win);
    CHECK_ERROR(MPI_Put(data, 1, MPI_INT, to, at(w, to, 2), 1, MPI_INT, w->win), MPI_SUCCESS);
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_start(MPI_GROUP_EMPTY, 0, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_fence(0, w->win), MPI_SUCCESS);
}

/* Only the target knows a dynamic window's extent, so there the error comes with the flush. */
#define CHECK_RANGE(call) \
    if (w->kind != DYNAMIC) CHECK_ERROR(call, MPI_ERR_RMA_RANGE); \
    else { \
        CHECK_ERROR(call, MPI_SUCCESS); \
        CHECK_ERROR(MPI_Win_flush(to, w->win), MPI_ERR_RMA_RANGE); \
    }

static void misuse(Window *w) {
    MPI_Op user;
    MPI_Aint start = at(w, to, 0);
    static int result[INTS + 1];
    MPI_Op_create(user_operator, 1, &user);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    outside_an_epoch(w);
    after_a_fence(w);

    MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win);
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_lock_all(0, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_fence(0, w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_free(&w->win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Put(data, 1, MPI_INT, size, 0, 1, MPI_INT, w->win), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Put(data, -1, MPI_INT, to, start, 1, MPI_INT, w->win), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Put(data, 2, MPI_INT, to, start, 1, MPI_INT, w->win), MPI_ERR_TRUNCATE);
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_INT, to, start, 1, MPI_INT, user, w->win), MPI_ERR_OP);
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_INT, to, start, 1, MPI_INT, MPI_NO_OP, w->win), MPI_ERR_OP);
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_FLOAT, to, start, 1, MPI_FLOAT, MPI_BXOR, w->win), MPI_ERR_OP);
    CHECK_ERROR(MPI_Accumulate(data, 1, MPI_INT, to, start, 1, MPI_FLOAT, MPI_SUM, w->win), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Compare_and_swap(data, data, result, MPI_DOUBLE, to, start, w->win), MPI_ERR_TYPE);
    CHECK_RANGE(MPI_Put(data, 2, MPI_INT, to, at(w, to, INTS - 1), 2, MPI_INT, w->win));
    CHECK_RANGE(MPI_Put(data, INTS + 1, MPI_INT, to, start, INTS + 1, MPI_INT, w->win));
    CHECK_RANGE(MPI_Get(result, 1, MPI_INT, to, INTPTR_MAX, 1, MPI_INT, w->win));
    CHECK_RANGE(MPI_Get_accumulate(data, INTS + 1, MPI_INT, result, INTS + 1, MPI_INT, to, start, INTS + 1, MPI_INT, MPI_SUM, w->win));
    CHECK_ERROR(MPI_Put(data, 1, MPI_INT, to, at(w, to, 1), 1, MPI_INT, w->win), MPI_SUCCESS);
    CHECK_ERROR(MPI_Win_unlock(to, w->win), MPI_SUCCESS);
    CHECK_EQ(settled(w, 1), 7);
    CHECK(w->memory[0] == 0 && w->memory[INTS - 1] == 0);
    MPI_Op_free(&user);
}

int main(void) {
    check_init();
    MPI_Win win;
    void *base;
    to = size - 1 - rank;
    for (int i = 0; i <= INTS; i++) data[i] = 7;
    on_each_kind(misuse, INTS);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    /* Rank 0's mistake is every rank's error. */
    CHECK_ERROR(MPI_Win_create(data, rank ? 4 : -1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_SIZE);
    CHECK_ERROR(MPI_Win_create(data, 4, rank, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_DISP);
    CHECK_ERROR(MPI_Win_create(rank ? data : NULL, 4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_BASE);
    CHECK_ERROR(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, rank ? &win : NULL), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Win_allocate(4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, rank ? &base : NULL, &win), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Win_allocate_shared(rank ? 4 : -1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_SIZE);
    CHECK_ERROR(MPI_Win_allocate(rank ? 8 : (MPI_Aint)1 << 60, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_NO_MEM);
    /* A window that is never freed must not hold up the end. */
    CHECK_ERROR(MPI_Win_create(data, 4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_SUCCESS);
    return MPI_Finalize();
}
