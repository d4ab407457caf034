/* A rank may leave out a collective in which it has no data, as MPICH allows, and give one buffer for both sides.
 * ranks: 2 3
 * scope: rankwire
 */
#include "coll.h"

#define WORLD MPI_COMM_WORLD
static int zeros[8], in[8], out[8];

static void empty_call(int call) {
    switch (call) {
    case 0: RUN(Bcast, Ibcast, in, 0, MPI_INT, 0, WORLD); break;
    case 1: RUN(Gather, Igather, in, 0, MPI_INT, out, 0, MPI_INT, 0, WORLD); break;
    case 2: RUN(Scatter, Iscatter, in, 0, MPI_INT, out, 0, MPI_INT, 0, WORLD); break;
    case 3: RUN(Allgather, Iallgather, in, 0, MPI_INT, out, 0, MPI_INT, WORLD); break;
    case 4: RUN(Allgatherv, Iallgatherv, in, 0, MPI_INT, out, zeros, zeros, MPI_INT, WORLD); break;
    case 5: RUN(Alltoall, Ialltoall, in, 0, MPI_INT, out, 0, MPI_INT, WORLD); break;
    case 6: RUN(Reduce, Ireduce, in, out, 0, MPI_INT, MPI_SUM, 0, WORLD); break;
    case 7: RUN(Allreduce, Iallreduce, in, out, 0, MPI_INT, MPI_SUM, WORLD); break;
    case 8: RUN(Reduce_scatter, Ireduce_scatter, in, out, zeros, MPI_INT, MPI_SUM, WORLD); break;
    case 9: RUN(Exscan, Iexscan, in, out, 0, MPI_INT, MPI_SUM, WORLD); break;
    case 10: MPI_Gatherv(in, 0, MPI_INT, out, zeros, zeros, MPI_INT, 0, WORLD); break;
    case 11: MPI_Scatterv(in, zeros, zeros, MPI_INT, out, 0, MPI_INT, 0, WORLD); break;
    case 12: MPI_Alltoallv(in, zeros, zeros, MPI_INT, out, zeros, zeros, MPI_INT, WORLD); break;
    }
}

static void still_in_step(MPI_Comm comm) {
    int mine = rank + turn, sum;
    RUN(Allreduce, Iallreduce, &mine, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, size * turn + size * (size - 1) / 2);
    RUN(Gather, Igather, &mine, 1, MPI_INT, out, 1, MPI_INT, 0, comm);
    for (int r = 0; rank == 0 && r < size; r++) CHECK_EQ(out[r], r + turn);
}

/* The last rank has no neighbours and no block, and stays away while the others exchange data. */
static void partly_empty(void) {
    int last = size - 1, next = (rank + 1) % last, previous = (rank + last - 1) % last, counts[8] = {0}, starts[8] = {0, 1, 2};
    MPI_Comm ring;
    MPI_Dist_graph_create_adjacent(WORLD, rank < last, &previous, MPI_UNWEIGHTED, rank < last, &next, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    for (int r = 0; r < last; r++) counts[r] = 1;
    if (rank < last) {
        MPI_Neighbor_allgather(&rank, 1, MPI_INT, out, 1, MPI_INT, ring);
        CHECK_EQ(out[0], previous);
        MPI_Gatherv(&rank, 1, MPI_INT, out, counts, starts, MPI_INT, 0, ring);
        for (int r = 0; rank == 0 && r < last; r++) CHECK_EQ(out[r], r);
    }
    still_in_step(ring);
    MPI_Comm_free(&ring);
}

static void one_buffer(int count) {
    Array array = array_strided(size * count, 1);
    for (int i = 0; i < size * count; i++) *at(array, i) = value(0, rank, i / count, i % count);
    array_load(array);
    RUN(Alltoall, Ialltoall, array.data, count, MPI_INT, array.data, count, MPI_INT, WORLD);
    for (int i = 0; i < size * count; i++) *at(array, i) = value(0, i / count, rank, i % count);
    array_verify("an alltoall within one buffer", array);
}

int main(void) {
    check_init();
    /* The world grows warm on the way. */
    for (turn = 0; turn < 4 * 13; turn++) {
        form = turn / 13 % 2 ? NONBLOCKING : BLOCKING;
        if (rank == turn / 26) empty_call(turn % 13);
        still_in_step(WORLD);
    }
    for (form = BLOCKING; form < FORMS; form++) partly_empty(), one_buffer(3), one_buffer(30000);
    return MPI_Finalize();
}
