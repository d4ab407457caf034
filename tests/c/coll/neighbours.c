/* Neighbourhood collectives on a grid, where a neighbour may be missing, repeated or the rank itself, and on a graph.
 * ranks: 1 2 4
 * scope: standard
 */
#include "coll.h"

enum { MOST = 4 };

/* Block `i` comes from `sources[i]`, where it was block `blocks[i]`. */
typedef struct {
    MPI_Comm comm;
    int in, out, sources[MOST], blocks[MOST];
} Topology;

enum { ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW };

static void exchange(Topology t, int call, int count) {
    Array in = array_new(MOST * count), out = array_new(MOST * count);
    int counts[MOST], starts[MOST];
    MPI_Aint in_bytes[MOST], out_bytes[MOST];
    MPI_Datatype in_types[MOST], out_types[MOST];
    for (int b = 0; b < MOST; b++) {
        counts[b] = count, starts[b] = (call == ALLGATHER || call == ALLTOALL ? b : MOST - 1 - b) * count;
        in_types[b] = in.type, in_bytes[b] = starts[b] * in.stride * sizeof(int);
        out_types[b] = out.type, out_bytes[b] = starts[b] * out.stride * sizeof(int);
        for (int i = 0; i < count; i++) *at(in, starts[b] + i) = value(0, rank, call < ALLTOALL ? 0 : b, i);
    }
    array_load(in), array_load(out);
    if (call == ALLGATHER) RUN(Neighbor_allgather, Ineighbor_allgather, in.data, count, in.type, out.data, count, out.type, t.comm);
    if (call == ALLGATHERV) RUN(Neighbor_allgatherv, Ineighbor_allgatherv, in.data, count, in.type, out.data, counts, starts, out.type, t.comm);
    if (call == ALLTOALL) RUN(Neighbor_alltoall, Ineighbor_alltoall, in.data, count, in.type, out.data, count, out.type, t.comm);
    if (call == ALLTOALLV)
        RUN(Neighbor_alltoallv, Ineighbor_alltoallv, in.data, counts, starts, in.type, out.data, counts, starts, out.type, t.comm);
    if (call == ALLTOALLW)
        RUN(Neighbor_alltoallw, Ineighbor_alltoallw, in.data, counts, in_bytes, in_types, out.data, counts, out_bytes, out_types, t.comm);
    for (int b = 0; b < t.in; b++)
        for (int i = 0; t.sources[b] != MPI_PROC_NULL && i < count; i++)
            *at(out, starts[b] + i) = value(0, t.sources[b], call < ALLTOALL ? 0 : t.blocks[b], i);
    array_verify("a neighbour's input", in);
    array_verify("neighbours", out);
}

static Topology grid(int periodic) {
    Topology t = {.in = 4, .out = 4, .blocks = {1, 0, 3, 2}};
    int dims[2] = {0, 0}, periods[2] = {periodic, 1};
    MPI_Dims_create(size, 2, dims);
    MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periods, 0, &t.comm);
    for (int d = 0; d < 2; d++) MPI_Cart_shift(t.comm, d, 1, &t.sources[2 * d], &t.sources[2 * d + 1]);
    return t;
}

/* Every rank sends to the next and to rank 0, so ranks differ in how many blocks they receive. */
static Topology graph(void) {
    Topology t = {.in = 1, .out = rank == size - 1 ? 1 : 2, .sources = {(rank + size - 1) % size}};
    int destinations[2] = {(rank + 1) % size, 0}, weights[MOST] = {0};
    for (int r = 0; rank == 0 && r < size - 1; r++) t.sources[t.in] = r, t.blocks[t.in++] = 1;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, t.in, t.sources, weights, t.out, destinations, weights, MPI_INFO_NULL, 0, &t.comm);
    return t;
}

int main(int argc, char **argv) {
    coll_init(argc, argv);
    CHECK(size <= MOST);
    Topology topologies[] = {grid(0), grid(1), graph()};
    for (int t = 0; t < LENGTH(topologies); t++) {
        for (form = 0; form < FORMS; form++)
            for (int call = ALLGATHER; call <= ALLTOALLW; call++, turn++) exchange(topologies[t], call, turn % 2 ? 3 : 9001);
        MPI_Comm_free(&topologies[t].comm);
    }
    return MPI_Finalize();
}
