/* All ranks, the target among them, update the same memory at once, and no update is lost.
 * ranks: 2 4
 * scope: standard
 */
#include "windows.h"

enum { BLOCK = 5000 };
static int rounds;

static void tickets_are_unique(Window *w) {
    int one = 1, ticket, last = -1, sum = 0, total = rounds * size;
    MPI_Win_lock_all(0, w->win);
    for (int i = 0; i < rounds; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, at(w, 0, 0), MPI_SUM, w->win);
        MPI_Win_flush(0, w->win);
        CHECK(ticket > last);
        sum += last = ticket;
    }
    MPI_Win_unlock_all(w->win);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, total * (total - 1) / 2);
}

static void compare_and_swap_counts(Window *w) {
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
    for (int won = 0, guess = 0, found; won < rounds; guess = found == guess ? won++, guess + 1 : found) {
        int next = guess + 1;
        MPI_Compare_and_swap(&next, &guess, &found, MPI_INT, 0, at(w, 0, 0), w->win);
        MPI_Win_flush(0, w->win);
    }
    MPI_Win_unlock(0, w->win);
    CHECK_EQ(settled(w, 0), rank ? 0 : rounds * size);
}

static void blocks_add_up(Window *w) {
    static int ones[BLOCK];
    for (int i = 0; i < BLOCK; i++) ones[i] = 1;
    MPI_Win_lock_all(0, w->win);
    for (int i = 0; i < rounds; i++) {
        int ints = i % 2 ? BLOCK : 1;
        MPI_Accumulate(ones, ints, MPI_INT, 0, at(w, 0, 0), ints, MPI_INT, MPI_SUM, w->win);
    }
    MPI_Win_unlock_all(w->win);
    CHECK_EQ(settled(w, 0), rank ? 0 : rounds * size);
    for (int i = 1; i < BLOCK && !rank; i++) CHECK_EQ(w->memory[i], rounds / 2 * size);
}

/* An adapter may do the single words, and a CPU the blocks. */
static void words_and_blocks_mix(Window *w) {
    static int64_t ones[BLOCK / 2];
    int64_t bit = 1ll << (40 + rank), others = ~bit, old, *own = (void *)w->memory;
    MPI_Aint counter = at(w, 0, 0), flags = at(w, 0, BLOCK - 2);
    for (int i = 0; i < BLOCK / 2 - 1; i++) ones[i] = 1;
    MPI_Win_lock_all(0, w->win);
    for (int i = 0; i < rounds; i++) {
        int words = (i + rank) % 2 ? BLOCK / 2 : 1;
        MPI_Accumulate(ones, words, MPI_INT64_T, 0, counter, words, MPI_INT64_T, MPI_SUM, w->win);
        MPI_Win_flush(0, w->win);
        MPI_Fetch_and_op(i % 2 ? &others : &bit, &old, MPI_INT64_T, 0, flags, i % 2 ? MPI_BAND : MPI_BOR, w->win);
        MPI_Win_flush(0, w->win);
        CHECK_EQ(old & bit, i % 2 ? bit : 0);
    }
    MPI_Win_unlock_all(w->win);
    settled(w, 0);
    CHECK(rank || (own[0] == rounds * size && own[1] == rounds / 2 * size && own[BLOCK / 2 - 1] == 0));
}

static void accumulates_keep_their_order(Window *w) {
    static int fives[BLOCK], before[BLOCK];
    int to = (rank + 1) % size, nine = 9, small_before, last;
    for (int i = 0; i < BLOCK; i++) fives[i] = 5;
    MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win);
    MPI_Accumulate(fives, BLOCK, MPI_INT, to, at(w, to, 0), BLOCK, MPI_INT, MPI_REPLACE, w->win);
    MPI_Fetch_and_op(&nine, &small_before, MPI_INT, to, at(w, to, BLOCK - 1), MPI_REPLACE, w->win);
    MPI_Get_accumulate(fives, BLOCK, MPI_INT, before, BLOCK, MPI_INT, to, at(w, to, 0), BLOCK, MPI_INT, MPI_REPLACE, w->win);
    MPI_Fetch_and_op(NULL, &last, MPI_INT, to, at(w, to, BLOCK - 1), MPI_NO_OP, w->win);
    MPI_Win_unlock(to, w->win);
    CHECK(small_before == 5 && before[0] == 5 && before[BLOCK - 1] == 9 && last == 5);
}

/* A writer changes two counters one after the other, so a reader sees them differ unless the locks exclude it. */
static void locks_exclude(Window *w) {
    int target = size - 1, pair[2];
    for (int i = 0; i < rounds; i++) {
        int writes = (i + rank) % 2;
        if (writes) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
        else MPI_Win_lock_all(0, w->win);
        MPI_Get(pair, 2, MPI_INT, target, at(w, target, 0), 2, MPI_INT, w->win);
        MPI_Win_flush(target, w->win);
        CHECK_EQ(pair[0], pair[1]);
        for (int half = 0; writes && half < 2; half++) {
            pair[half]++;
            MPI_Put(&pair[half], 1, MPI_INT, target, at(w, target, half), 1, MPI_INT, w->win);
            MPI_Win_flush(target, w->win);
            if (i % 16 < 2) usleep(500);
        }
        if (writes) MPI_Win_unlock(target, w->win);
        else MPI_Win_unlock_all(w->win);
    }
    CHECK_EQ(settled(w, 1), rank == target ? rounds / 2 * size : 0);
}

static void pairs_find_the_maximum(Window *w) {
    struct { double value; int index; } mine[2] = {{rank + 1, rank}, {size - rank, rank}}, *all = (void *)w->memory;
    MPI_Win_fence(0, w->win);
    MPI_Accumulate(mine, 2, MPI_DOUBLE_INT, 0, at(w, 0, 0), 2, MPI_DOUBLE_INT, MPI_MAXLOC, w->win);
    MPI_Win_fence(0, w->win);
    if (!rank) CHECK(all[0].value == size && all[0].index == size - 1 && all[1].value == size && all[1].index == 0);
}

int main(void) {
    check_init();
    rounds = check_small() ? 20 : 200;
    void (*tests[])(Window *) = {tickets_are_unique, compare_and_swap_counts, blocks_add_up, words_and_blocks_mix, accumulates_keep_their_order, locks_exclude, pairs_find_the_maximum};
    for (int i = 0; i < LENGTH(tests); i++) on_each_kind(tests[i], BLOCK);
    return MPI_Finalize();
}
