/* One-sided calls come after the work in the default stream, and nothing else waits for that work.
 * ranks: none
 */
#include "late_work.h"

enum { INTS = 5000, BYTES = INTS * sizeof(int) };
enum Kind { HOST, ALLOCATED, DEVICE, DYNAMIC, KINDS };

static int *origin, *result, *on_gpu, *memory, on_host[2 * INTS], other;
static MPI_Aint start;

static MPI_Win open_window(enum Kind kind, MPI_Info info) {
    MPI_Win win;
    MPI_Aint own = 0;
    if (kind == ALLOCATED) MPI_Win_allocate(2 * BYTES, 1, info, MPI_COMM_WORLD, &memory, &win);
    else memory = kind == HOST ? on_host : on_gpu;
    fill_now(memory, 2 * INTS, 0);
    if (kind == HOST || kind == DEVICE) MPI_Win_create(memory, 2 * BYTES, 1, info, MPI_COMM_WORLD, &win);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &win);
        MPI_Win_attach(win, memory, 2 * BYTES);
        own = (MPI_Aint)memory;
    }
    MPI_Sendrecv(&own, 1, MPI_AINT, other, 0, &start, 1, MPI_AINT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return win;
}

static int fetch(MPI_Win win, MPI_Aint at) {
    int value;
    MPI_Request request;
    MPI_Rget(&value, 1, MPI_INT, other, start + at, 1, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return value;
}

/* Every call returns while the stream is held, since only this thread can release it. */
static void origin_buffers(MPI_Win win) {
    int ten = 10, done;
    MPI_Request older, held;
    MPI_Win_lock(MPI_LOCK_SHARED, other, 0, win);
    fill_now(origin, INTS, 1);
    MPI_Rput(origin, INTS, MPI_INT, other, start, INTS, MPI_INT, win, &older);
    MPI_Wait(&older, MPI_STATUS_IGNORE);
    MPI_Win_flush(other, win);
    MPI_Rget(result, INTS, MPI_INT, other, start, INTS, MPI_INT, win, &older);
    fill_late(origin, INTS, 2);
    MPI_Raccumulate(origin, INTS, MPI_INT, other, start + BYTES, INTS, MPI_INT, MPI_SUM, win, &held);
    MPI_Accumulate(&ten, 1, MPI_INT, other, start + BYTES, 1, MPI_INT, MPI_PROD, win);
    MPI_Wait(&older, MPI_STATUS_IGNORE);
    check_filled(result, INTS, 1);
    CHECK_EQ(fetch(win, 0), 1);
    MPI_Test(&held, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Put(origin, INTS, MPI_INT, other, start, INTS, MPI_INT, win);
    release_soon();
    MPI_Win_flush(other, win);
    MPI_Wait(&held, MPI_STATUS_IGNORE);
    CHECK(fetch(win, BYTES - sizeof(int)) == 2 && fetch(win, BYTES) == 20 && fetch(win, 2 * BYTES - sizeof(int)) == 2);

    /* Earlier work does not overwrite what is fetched, and gives a swap its operands. */
    fill_late(result, INTS, 20);
    MPI_Get(result + 3, INTS - 3, MPI_INT, other, start, INTS - 3, MPI_INT, win);
    MPI_Compare_and_swap(origin, result, result + 1, MPI_INT, other, start + BYTES, win);
    MPI_Get_accumulate(&ten, 1, MPI_INT, result + 2, 1, MPI_INT, other, start + BYTES, 1, MPI_INT, MPI_SUM, win);
    release_soon();
    MPI_Win_unlock(other, win);
    check_filled(result, 2, 20);
    check_filled(result + 2, INTS - 2, 2);
    MPI_Barrier(MPI_COMM_WORLD);
    check_filled(memory + INTS, 1, 12);
}

static void a_busy_target_serves(MPI_Win win) {
    static int ones[INTS];
    for (int i = 0; i < INTS; i++) ones[i] = 1;
    fill_now(memory, INTS, 0);
    fill_late(origin, INTS, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, win);
    MPI_Put(ones, INTS, MPI_INT, other, start, INTS, MPI_INT, win);
    MPI_Win_flush(other, win);
    MPI_Accumulate(ones, INTS, MPI_INT, other, start, INTS, MPI_INT, MPI_SUM, win);
    MPI_Accumulate(ones, 1, MPI_INT, other, start, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(other, win);
    CHECK_EQ(fetch(win, 0), 3);
    MPI_Win_unlock(other, win);
    MPI_Barrier(MPI_COMM_WORLD);
    release_now();
}

static int fetch_locked(MPI_Win win) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, other, 0, win);
    int value = fetch(win, 0);
    MPI_Win_unlock(other, win);
    MPI_Barrier(MPI_COMM_WORLD);
    return value;
}

static void the_owner_hands_over(MPI_Win win) {
    MPI_Group world, partner;
    int value;
    fill_late(memory, INTS, 4), release_soon();
    MPI_Win_fence(0, win);
    CHECK_EQ(fetch(win, 0), 4);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &other, &partner);
    fill_late(memory, INTS, 5);
    MPI_Win_post(partner, 0, win);
    release_soon();
    MPI_Win_start(partner, 0, win);
    CHECK_EQ(fetch(win, 0), 5);
    MPI_Win_complete(win), MPI_Win_wait(win);
    MPI_Group_free(&partner), MPI_Group_free(&world);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    fill_late(memory, INTS, 6), release_soon();
    MPI_Win_unlock(rank, win);
    CHECK_EQ(fetch_locked(win), 6);

    MPI_Win_lock_all(0, win);
    fill_late(memory, INTS, 7), release_soon();
    MPI_Win_sync(win);
    check_filled(memory, INTS, 7);
    fill_late(memory, INTS, 8);
    MPI_Get(&value, 1, MPI_INT, rank, start ? (MPI_Aint)memory : 0, 1, MPI_INT, win);
    release_soon();
    MPI_Win_flush(rank, win);
    CHECK_EQ(value, 8);
    MPI_Win_unlock_all(win);
}

static void new_memory(void) {
    MPI_Win win;
    fill_late(result, INTS, 9), release_soon();
    MPI_Win_create(result, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    check_filled(result, INTS, 9);
    MPI_Win_free(&win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    fill_late(result, INTS, 10), release_soon();
    MPI_Win_attach(win, result, BYTES);
    check_filled(result, INTS, 10);
    MPI_Win_free(&win);
}

/* With the order off, an epoch ends while the stream is held. */
static void unordered(MPI_Info info) {
    MPI_Win win = open_window(DEVICE, info);
    MPI_Win_get_info(win, &info);
    check_order_is_off(info);
    fill_now(origin, INTS, 11);
    fill_late(result, INTS, 0);
    MPI_Win_fence(0, win);
    MPI_Put(origin, INTS, MPI_INT, other, 0, INTS, MPI_INT, win);
    MPI_Win_fence(0, win);
    check_filled(memory, INTS, 11);
    release_now();
    MPI_Win_free(&win);
}

int main(void) {
    check_init();
    CHECK_EQ(size, 2);
    gpu_open(rank);
    other = 1 - rank, origin = gpu_alloc(GPU_DEVICE, BYTES), result = gpu_alloc(GPU_DEVICE, BYTES);
    on_gpu = gpu_alloc(GPU_DEVICE, 2 * BYTES);
    for (enum Kind kind = 0; kind < KINDS; kind++) {
        MPI_Win win = open_window(kind, MPI_INFO_NULL);
        origin_buffers(win);
        if (kind >= DEVICE) a_busy_target_serves(win), the_owner_hands_over(win);
        MPI_Win_free(&win);
    }
    new_memory();
    MPI_Info off = order_off();
    unordered(off);
    MPI_Comm_set_info(MPI_COMM_WORLD, off);
    unordered(MPI_INFO_NULL);
    MPI_Info_free(&off);
    return MPI_Finalize();
}
