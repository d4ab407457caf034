/* On one node a float sum is the left fold in rank order: at every size, in every form, call and kind of memory.
 * ranks: 3 5
 * scope: rankwire
 * tags: one-node
 */
#include "coll.h"

/* Magnitudes differ widely, so that nearly every other order rounds differently. */
static float term(int owner, size_t index) {
    int bits = value(0, owner, 0, index * (owner + 1));
    return (bits - 500000) / 7.0f * (1 << bits % 11);
}

static void verify(Block block, int first, int count, int ranks) {
    block_download(block);
    for (int i = 0; i < count; i++) {
        float sum = term(0, first + i);
        for (int r = 1; r < ranks; r++) sum += term(r, first + i);
        if (memcmp(&sum, (float *)block.host + i, sizeof sum)) FAIL("[%d] of %d is %a, not %a", i, count, ((float *)block.host)[i], sum);
    }
}

static void sums(int count) {
    Block in = block_new(choose_memory(), count * sizeof(float)), out = block_new(choose_memory(), in.bytes);
    for (int i = 0; i < count; i++) ((float *)in.host)[i] = term(rank, i);
    block_upload(in);
    RUN(Reduce, Ireduce, in.data, out.data, count, MPI_FLOAT, MPI_SUM, turn % size, MPI_COMM_WORLD);
    if (rank == turn % size) verify(out, 0, count, size);
    RUN(Scan, Iscan, in.data, out.data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    verify(out, 0, count, rank + 1);
    RUN(Reduce_scatter_block, Ireduce_scatter_block, in.data, out.data, count / size, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    verify(out, rank * (count / size), count / size, size);
    RUN(Allreduce, Iallreduce, in.data, out.data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    verify(out, 0, count, size);
    block_free(in), block_free(out);
}

/* A pair has a gap in memory, and none in a message. */
static void locations(int count) {
    struct Pair { double value; int owner; } *pairs;
    Block block = block_new(choose_memory(), count * sizeof *pairs);
    pairs = block.host;
    for (int i = 0; i < count; i++) pairs[i] = (struct Pair){(i + rank) % size / 2, rank};
    block_upload(block);
    RUN(Allreduce, Iallreduce, MPI_IN_PLACE, block.data, count, MPI_DOUBLE_INT, MPI_MINLOC, MPI_COMM_WORLD);
    block_download(block);
    for (int i = 0; i < count; i++) {
        int first = 0;
        while ((i + first) % size / 2) first++;
        CHECK(pairs[i].value == 0 && pairs[i].owner == first);
    }
    block_free(block);
}

/* Pool memory takes another path from 2 MiB on, so it needs the full sweep. */
int main(int argc, char **argv) {
    coll_init(argc, argv);
    for (int count = 7; count < (check_small() && strcmp(memory_name, "pool") ? 100000 : 800000); count = 5 * count + 4)
        for (form = BLOCKING; form < PERSISTENT; form++, turn++) sums(count), locations(count / 4);
    return MPI_Finalize();
}
