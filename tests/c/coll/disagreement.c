/* Ranks that disagree on a collective's call, root, operator, datatype or length get an error, on every path.
 * ranks: 2 3 5
 * scope: rankwire
 */
#include "mistakes.h"

static int warm, odd_rank;

/* Some rank must get `class` or `other_class`, with `words` in its message; all must fail if `all` is set. */
static void fails(const char *mistake, Arguments others, Arguments odd, int all, int class, int other_class, const char *words) {
    Outcome outcome = attempt(fresh(warm), rank == odd_rank ? odd : others);
    int named = (outcome.class == class || outcome.class == other_class) && strstr(outcome.message, words);
    MPI_Allreduce(MPI_IN_PLACE, &named, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (!named || (all && !outcome.class))
        FAIL("another %s at rank %d, in calls %d and %d of %d and %d ints (form %d, warm %d): %s", mistake, odd_rank,
             others.call, odd.call, others.sent, odd.sent, form, warm, outcome.message);
    array_free(outcome.output);
}

static void reductions(int count) {
    for (int call = REDUCE; call <= SCAN; call++) {
        Arguments others = usual(call, count), odd = others;
        int all = call == ALLREDUCE || call == REDUCE_SCATTER;
        odd.op = MPI_MAX;
        fails("operator", others, odd, all, MPI_ERR_OP, MPI_ERR_OP, "MPI_MAX");
        odd = others, odd.type = MPI_FLOAT;
        fails("datatype", others, odd, all, MPI_ERR_TYPE, MPI_ERR_TYPE, "MPI_FLOAT");
        /* The second differs by a multiple of what a message's digest can tell. */
        fails("length", others, usual(call, count / 2), all, MPI_ERR_COUNT, MPI_ERR_TRUNCATE, " bytes");
        fails("length", others, usual(call, count + 13), all, MPI_ERR_COUNT, MPI_ERR_TRUNCATE, " bytes");
    }
}

/* Every rank needs every other in the first of each pair, and the odd rank sends in it, or receives from rank 0. */
static void calls(int count) {
    static const int PAIRS[][2] = {{ALLREDUCE, ALLGATHER}, {ALLGATHER, ALLTOALL}, {ALLTOALL, ALLGATHER}, {BARRIER, ALLREDUCE},
                                   {ALLTOALL, SCATTER},    {ALLTOALL, GATHER},    {ALLREDUCE, REDUCE},   {REDUCE_SCATTER, ALLTOALL}};
    for (int pair = 0; pair < LENGTH(PAIRS); pair++) {
        int is_symmetric = PAIRS[pair][1] != GATHER && PAIRS[pair][1] != REDUCE && PAIRS[pair][1] != SCATTER;
        /* A nonblocking call learns of the mistake only from the ranks that it receives from. */
        if (form == NONBLOCKING && !is_symmetric) continue;
        if (size > 4 && !is_symmetric && !warm) continue;
        fails("call", usual(PAIRS[pair][0], count), usual(PAIRS[pair][1], count), is_symmetric, MPI_ERR_NOT_SAME, MPI_ERR_NOT_SAME, " is in a");
    }
}

/* No data crosses, but a warm communicator and a persistent operation show the mistake anyway. */
static void roots(int count) {
    Arguments others = usual(REDUCE, count), odd = others;
    odd.root = odd_rank;
    fails("root", others, odd, 0, MPI_ERR_ROOT, MPI_ERR_ROOT, "root 0");
    others = usual(BCAST, count), others.root = odd_rank;
    fails("root", others, usual(BCAST, count), 1, MPI_ERR_ROOT, MPI_ERR_ROOT, "root 0");
}

int main(int argc, char **argv) {
    static const int COUNTS[] = {4, 700, 20000, 140000};
    MPI_Comm node;
    int node_size;
    coll_init(argc, argv);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &node_size);
    for (int n = 0; n < LENGTH(COUNTS) - (check_small() || size > 3); n++)
        for (int variant = 0; variant < FORMS + 2; variant++, turn++) {
            form = variant % FORMS, warm = variant >= FORMS, odd_rank = 1 + turn % (size - 1);
            reductions(COUNTS[n]);
            if (node_size == size || form == PERSISTENT) calls(COUNTS[n]);
            if ((node_size == size && warm && form == BLOCKING) || form == PERSISTENT) roots(COUNTS[n]);
        }
    return MPI_Finalize();
}
