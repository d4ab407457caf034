/* Every reduction in every form: with a predefined operator, and with one that does not commute on a type with gaps.
 * ranks: 1 2 3 6
 * scope: rankwire
 */
#include "coll.h"

enum { MOST = 64, GAPPED = 2 };

static MPI_Op op, compose_op;

/* An int is the map x -> ax + b modulo 2^15, with a (made odd) above b. Composition is associative only. */
static int compose(int first, int second) {
    unsigned a = first >> 15 | 1, b = first & 0x7fff, c = second >> 15 | 1, d = second & 0x7fff;
    return (a * c & 0x7fff) << 15 | ((c * b + d) & 0x7fff);
}

static void compose_all(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(*type, &lower, &extent);
    CHECK_EQ(extent, GAPPED * sizeof(int));
    for (int i = 0; i < *count * GAPPED; i += GAPPED) ((int *)inout)[i] = compose(((int *)in)[i], ((int *)inout)[i]);
}

static int reduced(int group, int ranks, size_t index) {
    int result = value(group, 0, 0, index);
    for (int r = 1; r < ranks; r++) result = op == MPI_SUM ? result + value(group, r, 0, index) : compose(result, value(group, r, 0, index));
    return result;
}

static Array vector_new(int count) { return array_strided(count, op == MPI_SUM ? 1 : GAPPED); }

enum { REDUCE, ALLREDUCE, SCATTER_BLOCK, SCATTER, SCAN, EXSCAN };
static const char *const NAMES[] = {"reduce", "allreduce", "reduce_scatter_block", "reduce_scatter", "scan", "exscan"};

static void reduce(View view, int call, int count, int in_place) {
    Root root = root_of(view);
    int counts[MOST], first = 0, results = count, ranks = call == SCAN ? view.me + 1 : call == EXSCAN ? view.me : view.peers;
    if (call == SCATTER_BLOCK || call == SCATTER) {
        int groups = view.local_size * (view.inter ? view.peers : 1), unit = (count + groups - 1) / groups;
        count = unit * groups;
        for (int r = 0; r < view.local_size; r++) counts[r] = count / view.local_size;
        if (call == SCATTER && view.local_size > 1) counts[1] += counts[0], counts[0] = 0;
        for (int r = 0; r < view.me; r++) first += counts[r];
        results = counts[view.me];
    }
    if ((call == REDUCE && !root.is_root) || !ranks) results = 0;
    in_place &= call != REDUCE || root.is_root;
    Array in = vector_new(count), out = vector_new(in_place ? count : results);
    for (int i = 0; i < count; i++) *at(in_place ? out : in, i) = value(view.us, view.me, 0, i);
    array_load(in), array_load(out);
    const void *from = in_place ? MPI_IN_PLACE : in.data;
    if (call == REDUCE) RUN(Reduce, Ireduce, from, root.is_root ? out.data : NULL, count, in.type, op, root.argument, view.comm);
    if (call == ALLREDUCE) RUN(Allreduce, Iallreduce, from, out.data, count, in.type, op, view.comm);
    if (call == SCATTER_BLOCK) RUN(Reduce_scatter_block, Ireduce_scatter_block, from, out.data, results, in.type, op, view.comm);
    if (call == SCATTER) RUN(Reduce_scatter, Ireduce_scatter, from, out.data, counts, in.type, op, view.comm);
    if (call == SCAN) RUN(Scan, Iscan, from, out.data, count, in.type, op, view.comm);
    if (call == EXSCAN) RUN(Exscan, Iexscan, from, out.data, count, in.type, op, view.comm);
    for (int i = 0; i < results; i++) *at(out, i) = reduced(view.them, ranks, first + i);
    array_verify("a reduction's input", in);
    array_verify(NAMES[call], out);
}

static void reduce_local(int count) {
    Array in = vector_new(count), inout = vector_new(count);
    for (int i = 0; i < count; i++) *at(in, i) = value(0, 0, 0, i), *at(inout, i) = value(0, 1, 0, i);
    array_load(in), array_load(inout);
    MPI_Reduce_local(in.data, inout.data, count, in.type, op);
    for (int i = 0; i < count; i++) *at(inout, i) = reduced(0, 2, i);
    array_verify("reduce_local's input", in);
    array_verify("reduce_local", inout);
}

static void all(View view, int count, int in_place) {
    for (int user = 0; user < 2; user++) {
        op = user ? compose_op : MPI_SUM;
        for (int call = REDUCE; call <= (view.inter ? SCATTER : EXSCAN); call++) reduce(view, call, count, in_place);
        if (form == BLOCKING && !in_place) reduce_local(count);
    }
}

int main(int argc, char **argv) {
    coll_init(argc, argv);
    CHECK(size <= MOST);
    MPI_Op_create(compose_all, 0, &compose_op);
    sweep(all);
    MPI_Op_free(&compose_op);
    return MPI_Finalize();
}
