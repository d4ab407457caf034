/* Outside reductions, a receive with room to spare gets what was sent, and one with too little room gets an error.
 * ranks: 2 3 4
 * scope: rankwire
 * tags: one-node heavy
 */
#include "mistakes.h"

static int warm, odd_rank;

/* The odd rank sends `odd_sent` ints in a block and has `odd_room` for one; the others `sent` and `room`. */
static void check(int call, int sent, int room, int odd_sent, int odd_room) {
    Arguments mine = {call, rank == odd_rank ? odd_sent : sent, rank == odd_rank ? odd_room : room, 0, MPI_OP_NULL, MPI_INT};
    Outcome outcome = attempt(fresh(warm), mine);
    int from_root = call == BCAST || call == SCATTER, fits = 1, any_failed = outcome.class != MPI_SUCCESS;
    int senders = (call == BCAST && rank == 0) || (call == GATHER && rank != 0) ? 0 : from_root ? 1 : size;
    for (int owner = 0; owner < senders; owner++) {
        int count = owner == odd_rank ? odd_sent : sent;
        if (count > mine.room) fits = 0;
        else expect_block(outcome, owner * mine.room, owner, call == SCATTER || call == ALLTOALL ? rank : 0, count);
    }
    int all_fit = fits;
    MPI_Allreduce(MPI_IN_PLACE, &all_fit, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    /* A rank whose data was to come through one that failed may fail too. */
    if (fits ? all_fit && any_failed : outcome.class != MPI_ERR_TRUNCATE)
        FAIL("call %d of %d into %d, but %d into %d at rank %d (form %d, warm %d): %s", call, sent, room, odd_sent, odd_room,
             odd_rank, form, warm, outcome.message);
    if (any_failed) array_free(outcome.output);
    else array_verify("a call with room to spare", outcome.output);
}

static void all_cases(int call, int small, int large) {
    check(call, small, large, small, large);
    check(call, small, small, small, large);
    check(call, large, large, small, large);
    check(call, large, large, large, small);
}

int main(int argc, char **argv) {
    static const int PAIRS[][2] = {{2, 4}, {5, 3000}, {1000, 20000}, {17000, 18000}, {1000, 140000}, {135000, 270000}};
    coll_init(argc, argv);
    for (int n = 0; n < LENGTH(PAIRS); n++)
        for (int variant = 0; variant < FORMS + 2; variant++, turn++) {
            form = variant % FORMS, warm = variant >= FORMS, odd_rank = 1 + turn % (size - 1);
            for (int call = BCAST; call <= (n < 4 ? ALLTOALL : BCAST); call++) all_cases(call, PAIRS[n][0], PAIRS[n][1]);
        }
    return MPI_Finalize();
}
