/* Intercommunicator collectives on groups that are large enough for blocks to travel in bundles, and to be relayed.
 * ranks: 36
 * scope: rankwire
 * tags: heavy
 */
#include "check.h"

enum { MOST = 36, LONG = 140000 };

static MPI_Comm inter;
static int me, locals, remotes, first_remote, in[LONG], out[LONG];

/* The roots are the last rank of either group in turn. */
static int root_in(int ours) { return !ours ? remotes - 1 : me == locals - 1 ? MPI_ROOT : MPI_PROC_NULL; }

static int value(int owner, int index) { return owner * 1000003 + index; }

static void fill(void) {
    for (int i = 0; i < LONG; i++) in[i] = value(rank, i), out[i] = -1;
}

/* Each remote rank's block should hold its `count` values from `first` on. */
static void expect_blocks(int count, int first) {
    for (int i = 0; i < remotes * count; i++) CHECK(out[i] == value(first_remote + i / count, first + i % count));
    CHECK(out[remotes * count] == -1);
}

static void movement(int count, int ours) {
    int root = root_in(ours);
    fill();
    MPI_Gather(in, count, MPI_INT, out, count, MPI_INT, root, inter);
    if (root == MPI_ROOT) expect_blocks(count, 0);
    fill();
    MPI_Scatter(in, count, MPI_INT, out, count, MPI_INT, root, inter);
    for (int i = 0; !ours && i < count; i++) CHECK(out[i] == value(first_remote + root, me * count + i));
    /* The two directions may differ in length. */
    int sent = count + ours, received = count + !ours;
    fill();
    MPI_Allgather(in, sent, MPI_INT, out, received, MPI_INT, inter);
    expect_blocks(received, 0);
    fill();
    MPI_Alltoall(in, sent, MPI_INT, out, received, MPI_INT, inter);
    expect_blocks(received, me * received);
}

/* Some receivers have room to spare. */
static void broadcast(int count, int ours) {
    int root = root_in(ours);
    fill();
    MPI_Bcast(ours ? in : out, ours || me % 3 ? count : LONG, MPI_INT, root, inter);
    for (int i = 0; !ours && i <= count; i++) CHECK(out[i] == (i < count ? value(first_remote + root, i) : -1));
}

/* It neither commutes nor associates, so only the left fold gives the expected value. */
static unsigned combine(unsigned left, unsigned right) { return left * 31 + right; }

static void combine_all(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((unsigned *)right)[i] = combine(((unsigned *)left)[i], ((unsigned *)right)[i]);
}

static void expect_fold(int count, int first) {
    for (int i = 0; i < count; i++) {
        unsigned expected = value(first_remote, first + i);
        for (int other = 1; other < remotes; other++) expected = combine(expected, value(first_remote + other, first + i));
        CHECK((unsigned)out[i] == expected);
    }
    CHECK(out[count] == -1);
}

static void reductions(MPI_Op op, int count, int ours) {
    int root = root_in(ours), counts[MOST];
    fill();
    MPI_Reduce(in, out, count, MPI_UNSIGNED, op, root, inter);
    if (root == MPI_ROOT) expect_fold(count, 0);
    fill();
    MPI_Allreduce(in, out, count, MPI_UNSIGNED, op, inter);
    expect_fold(count, 0);
    for (int i = 0; i < locals; i++) counts[i] = count * (i + 1) / locals - count * i / locals;
    fill();
    MPI_Reduce_scatter(in, out, counts, MPI_UNSIGNED, op, inter);
    expect_fold(counts[me], count * me / locals);
}

int main(void) {
    static const int SPLITS[] = {1, 3, 18};
    MPI_Comm own;
    MPI_Op op;
    check_init();
    MPI_Op_create(combine_all, 0, &op);
    for (int n = 0; n < LENGTH(SPLITS); n++) {
        int side = rank >= SPLITS[n];
        first_remote = side ? 0 : SPLITS[n];
        MPI_Comm_split(MPI_COMM_WORLD, side, 0, &own);
        MPI_Intercomm_create(own, 0, MPI_COMM_WORLD, first_remote, 0, &inter);
        MPI_Comm_rank(inter, &me), MPI_Comm_size(inter, &locals), MPI_Comm_remote_size(inter, &remotes);
        for (int is_long = 0; is_long < 2; is_long++)
            for (int roots = 0; roots < 2; roots++) {
                movement(is_long ? 3000 : 2, side == roots);
                broadcast(is_long ? LONG - 1 : 2, side == roots);
                reductions(op, is_long ? 20001 : 5, side == roots);
                MPI_Barrier(inter);
            }
        MPI_Comm_free(&inter);
        MPI_Comm_free(&own);
    }
    MPI_Op_free(&op);
    return MPI_Finalize();
}
