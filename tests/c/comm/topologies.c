/* Cartesian, graph and distributed graph topologies.
 * ranks: 1 3 7
 * scope: standard
 */
#include "members.h"

static int kind_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

static void grid(void) {
    MPI_Comm made, copy, row;
    int used = size > 1 ? size - 1 : 1, dims[2] = {0, 0}, got[2], periods[2], coords[2], before, after, ranks[size];
    MPI_Dims_create(used, 2, dims);
    CHECK(dims[0] == (size == 7 ? 3 : used) && dims[0] * dims[1] == used);
    MPI_Cart_create(MPI_COMM_WORLD, 2, dims, (int[]){1, 0}, 0, &made);
    CHECK_EQ(made == MPI_COMM_NULL, rank >= used);
    if (made == MPI_COMM_NULL) return;

    MPI_Comm_dup(made, &copy);
    CHECK_EQ(kind_of(copy), MPI_CART);
    MPI_Cart_get(copy, 2, got, periods, coords);
    CHECK(got[0] == dims[0] && got[1] == dims[1] && periods[0] && !periods[1]);
    CHECK(coords[0] == rank / dims[1] && coords[1] == rank % dims[1]);
    MPI_Cart_rank(copy, (int[]){coords[0] - 2 * dims[0], coords[1]}, &before);
    CHECK_EQ(before, rank);
    MPI_Cart_shift(copy, 0, 1, &before, &after);
    CHECK(before == (rank + used - dims[1]) % used && after == (rank + dims[1]) % used);
    MPI_Cart_shift(copy, 1, 1, &before, &after);
    CHECK(before == (coords[1] ? rank - 1 : MPI_PROC_NULL) && after == (coords[1] + 1 < dims[1] ? rank + 1 : MPI_PROC_NULL));

    MPI_Cart_sub(copy, (int[]){0, 1}, &row);
    MPI_Cartdim_get(row, &before);
    CHECK_EQ(before, 1);
    every(coords[0] * dims[1], 1, ranks);
    check_and_free(&row, dims[1], ranks);
}

static void star(void) {
    MPI_Comm made;
    int index[size], edges[2 * size], count, neighbours[size];
    for (int i = 0; i < size; i++) index[i] = size - 1 + i, edges[i] = (i + 1) % size, edges[size + i] = 0;
    MPI_Graph_create(MPI_COMM_WORLD, size, index, edges, 0, &made);
    CHECK_EQ(kind_of(made), MPI_GRAPH);
    MPI_Graph_neighbors_count(made, rank, &count);
    CHECK_EQ(count, rank ? 1 : size - 1);
    MPI_Graph_neighbors(made, rank, count, neighbours);
    for (int i = 0; i < count; i++) CHECK_EQ(neighbours[i], rank ? 0 : i + 1);
}

/* Each rank's edge goes to the next, and has the source's number as its weight. */
static void check_ring(MPI_Comm ring, int has_weights) {
    int in, out, weighted, source, destination, weights[2] = {-1, -1}, before = (rank + size - 1) % size;
    CHECK_EQ(kind_of(ring), MPI_DIST_GRAPH);
    MPI_Dist_graph_neighbors_count(ring, &in, &out, &weighted);
    CHECK(in == 1 && out == 1 && weighted == has_weights);
    MPI_Dist_graph_neighbors(ring, 1, &source, &weights[0], 1, &destination, &weights[1]);
    CHECK(source == before && destination == (rank + 1) % size);
    if (weighted) CHECK(weights[0] == before && weights[1] == rank);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, &source, 1, MPI_INT, ring);
    CHECK_EQ(source, before);
}

static void rings(void) {
    MPI_Comm ring;
    int before = (rank + size - 1) % size, after = (rank + 1) % size, far = (rank + 2) % size, farther = (rank + 3) % size;
    int *volatile unweighted = MPI_UNWEIGHTED;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &before, unweighted, 1, &after, unweighted, MPI_INFO_NULL, 0, &ring);
    check_ring(ring, 0);
    MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &far, (int[]){1}, &farther, &far, MPI_INFO_NULL, 0, &ring);
    check_ring(ring, 1);
}

int main(void) {
    check_init();
    CHECK_EQ(kind_of(MPI_COMM_WORLD), MPI_UNDEFINED);
    grid();
    star();
    rings();
    MPI_Finalize();
}
