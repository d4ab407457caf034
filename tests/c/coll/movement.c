/* Every collective that moves data, in every form, with a different layout on each rank and side.
 * ranks: 1 2 3 6
 * scope: rankwire
 */
#include "coll.h"

enum { MOST = 64 };

/* One side's blocks. Uneven blocks lie in reverse order with a gap after each, and some are empty. */
typedef struct {
    Array array;
    int counts[MOST], starts[MOST];
} Blocks;

static int block_count(int count, int uneven, int key) { return uneven ? count * ((key + turn) % 3) / 2 : count; }

static Blocks blocks_new(View view, int count, int uneven, int key) {
    Blocks blocks;
    int total = 0;
    for (int i = 0; i < view.peers; i++) {
        int peer = uneven ? view.peers - 1 - i : i;
        blocks.counts[peer] = block_count(count, uneven, key + peer);
        blocks.starts[peer] = total;
        total += blocks.counts[peer] + uneven;
    }
    blocks.array = array_new(total);
    return blocks;
}

static void fill(Array array, int start, int count, int group, int owner, int block) {
    for (int i = 0; i < count; i++) *at(array, start + i) = value(group, owner, block, i);
}

static void fill_block(Blocks *blocks, int peer, int group, int owner, int block) {
    fill(blocks->array, blocks->starts[peer], blocks->counts[peer], group, owner, block);
}

/* The root describes its data as one large element, and the others as many small ones. */
static void broadcast(View view, int count) {
    Root root = root_of(view);
    Array data = array_new(count);
    MPI_Datatype whole;
    MPI_Type_contiguous(count, data.type, &whole);
    MPI_Type_commit(&whole);
    if (root.is_root) fill(data, 0, count, view.us, root.rank, 0);
    array_load(data);
    RUN(Bcast, Ibcast, data.data, root.is_root ? 1 : count, root.is_root ? whole : data.type, root.argument, view.comm);
    if (root.faces_root) fill(data, 0, count, view.them, root.rank, 0);
    array_verify("bcast", data);
    MPI_Type_free(&whole);
}

static void gather(View view, int count, int in_place, int uneven, int everywhere) {
    Root root = root_of(view);
    int mine = block_count(count, uneven, view.me), receives = everywhere || root.is_root;
    Array in = array_new(mine);
    Blocks out = blocks_new(view, count, uneven, 0);
    const void *from = in_place && receives ? MPI_IN_PLACE : in.data;
    void *to = receives ? out.array.data : NULL;
    fill(in, 0, mine, view.us, view.me, 0);
    if (from == MPI_IN_PLACE) fill_block(&out, view.me, view.us, view.me, 0);
    array_load(in), array_load(out.array);
    MPI_Datatype type = out.array.type;
    if (everywhere && uneven) RUN(Allgatherv, Iallgatherv, from, mine, in.type, to, out.counts, out.starts, type, view.comm);
    else if (everywhere) RUN(Allgather, Iallgather, from, mine, in.type, to, count, type, view.comm);
    else if (uneven) RUN(Gatherv, Igatherv, from, mine, in.type, to, out.counts, out.starts, type, root.argument, view.comm);
    else RUN(Gather, Igather, from, mine, in.type, to, count, type, root.argument, view.comm);
    for (int peer = 0; receives && peer < view.peers; peer++) fill_block(&out, peer, view.them, peer, 0);
    array_verify("gather's input", in);
    array_verify(everywhere ? "allgather" : "gather", out.array);
}

static void scatter(View view, int count, int in_place, int uneven) {
    Root root = root_of(view);
    int mine = block_count(count, uneven, view.me);
    Blocks in = blocks_new(view, count, uneven, 0);
    Array out = array_new(mine);
    const void *from = root.is_root ? in.array.data : NULL;
    void *to = in_place && root.is_root ? MPI_IN_PLACE : out.data;
    for (int peer = 0; peer < view.peers; peer++) fill_block(&in, peer, view.us, view.me, peer);
    array_load(in.array), array_load(out);
    MPI_Datatype type = in.array.type;
    if (uneven) RUN(Scatterv, Iscatterv, from, in.counts, in.starts, type, to, mine, out.type, root.argument, view.comm);
    else RUN(Scatter, Iscatter, from, count, type, to, mine, out.type, root.argument, view.comm);
    if (root.faces_root && to != MPI_IN_PLACE) fill(out, 0, mine, view.them, root.rank, view.me);
    array_verify("scatter's input", in.array);
    array_verify("scatter", out);
}

enum { EQUAL, VARYING, TYPED };

static void alltoall(View view, int count, int in_place, int kind) {
    Blocks in = blocks_new(view, count, kind != EQUAL, view.me), out = blocks_new(view, count, kind != EQUAL, view.me);
    const void *from = in_place ? MPI_IN_PLACE : in.array.data;
    void *to = out.array.data;
    MPI_Datatype in_types[MOST], out_types[MOST];
    int in_bytes[MOST], out_bytes[MOST];
    for (int peer = 0; peer < view.peers; peer++) {
        fill_block(in_place ? &out : &in, peer, view.us, view.me, peer);
        in_types[peer] = in.array.type, in_bytes[peer] = in.starts[peer] * in.array.stride * sizeof(int);
        out_types[peer] = out.array.type, out_bytes[peer] = out.starts[peer] * out.array.stride * sizeof(int);
    }
    array_load(in.array), array_load(out.array);
    if (kind == EQUAL) RUN(Alltoall, Ialltoall, from, count, in.array.type, to, count, out.array.type, view.comm);
    if (kind == VARYING)
        RUN(Alltoallv, Ialltoallv, from, in.counts, in.starts, in.array.type, to, out.counts, out.starts, out.array.type, view.comm);
    if (kind == TYPED) RUN(Alltoallw, Ialltoallw, from, in.counts, in_bytes, in_types, to, out.counts, out_bytes, out_types, view.comm);
    for (int peer = 0; peer < view.peers; peer++) fill_block(&out, peer, view.them, peer, view.me);
    array_verify("alltoall's input", in.array);
    array_verify("alltoall", out.array);
}

static void all(View view, int count, int in_place) {
    RUN(Barrier, Ibarrier, view.comm);
    broadcast(view, count);
    for (int uneven = 0; uneven < 2; uneven++) {
        gather(view, count, in_place, uneven, 0);
        gather(view, count, in_place, uneven, 1);
        scatter(view, count, in_place, uneven);
    }
    for (int kind = EQUAL; kind <= TYPED; kind++) alltoall(view, count, in_place, kind);
}

int main(int argc, char **argv) {
    coll_init(argc, argv);
    CHECK(size <= MOST);
    sweep(all);
    return MPI_Finalize();
}
