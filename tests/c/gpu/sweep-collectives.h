/* The sweep's collective cases. */

#define COLLECTIVE(name, nonblocking, ...) \
    (form < 2   ? EITHER(name, __VA_ARGS__) \
     : form < 4 ? WAITED(EITHER(nonblocking, __VA_ARGS__, &request)) \
                : STARTED(EITHER(name##_init, __VA_ARGS__, MPI_INFO_NULL, &request)))

enum { MOST_RANKS = 64 };

/* `step * (size - i)` or, with no step, `n` for each peer, as ints or as 64-bit numbers. */
static void *numbers(MPI_Aint step, int wide) {
    static union {
        int narrow[MOST_RANKS];
        MPI_Count wide[MOST_RANKS];
    } arrays[8];
    static unsigned turn;
    void *array = arrays + turn++ % 8;
    for (int i = 0; i <= size; i++) {
        MPI_Count number = step ? step * (size - i) : n;
        if (wide) ((MPI_Count *)array)[i] = number;
        else ((int *)array)[i] = number;
    }
    return array;
}

static MPI_Datatype *types(void) {
    static MPI_Datatype array[MOST_RANKS];
    for (int i = 0; i <= size; i++) array[i] = type;
    return array;
}

static MPI_Comm ring(void) {
    static MPI_Comm comm = MPI_COMM_NULL;
    if (comm == MPI_COMM_NULL) MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &comm);
    return comm;
}

#define BLOCK n, type
#define BLOCKS numbers(0, LARGE), numbers(n, LARGE), type
#define TYPED(wide) numbers(0, LARGE), numbers(n * extent, wide), types()
#define ROOT (form % size)

static void bcast(void) { COLLECTIVE(MPI_Bcast, MPI_Ibcast, out, BLOCK, ROOT, WORLD); }
static void gather(void) { COLLECTIVE(MPI_Gather, MPI_Igather, in, BLOCK, out, BLOCK, ROOT, WORLD); }
static void gatherv(void) { COLLECTIVE(MPI_Gatherv, MPI_Igatherv, in, BLOCK, out, BLOCKS, ROOT, WORLD); }
static void scatter(void) { COLLECTIVE(MPI_Scatter, MPI_Iscatter, in, BLOCK, out, BLOCK, ROOT, WORLD); }
static void scatterv(void) { COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, in, BLOCKS, out, BLOCK, ROOT, WORLD); }
static void allgather(void) { COLLECTIVE(MPI_Allgather, MPI_Iallgather, in, BLOCK, out, BLOCK, WORLD); }
static void allgatherv(void) { COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, in, BLOCK, out, BLOCKS, WORLD); }
static void alltoall(void) { COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, in, BLOCK, out, BLOCK, WORLD); }
static void alltoallv(void) { COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, in, BLOCKS, out, BLOCKS, WORLD); }
static void alltoallw(void) { COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, in, TYPED(LARGE), out, TYPED(LARGE), WORLD); }
static void reduce(void) { COLLECTIVE(MPI_Reduce, MPI_Ireduce, in, out, BLOCK, MPI_SUM, ROOT, WORLD); }
static void allreduce(void) { COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, in, out, BLOCK, MPI_SUM, WORLD); }
static void scan(void) { COLLECTIVE(MPI_Scan, MPI_Iscan, in, out, BLOCK, MPI_BXOR, WORLD); }
static void exscan(void) { COLLECTIVE(MPI_Exscan, MPI_Iexscan, in, out, BLOCK, MPI_MAX, WORLD); }
static void reduce_local(void) { EITHER(MPI_Reduce_local, in, out, BLOCK, MPI_SUM); }

static void reduce_scatter(void) {
    COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, in, out, numbers(0, LARGE), type, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, third, BLOCK, MPI_MIN, WORLD);
}

static void neighbour_gathers(void) {
    COLLECTIVE(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, in, BLOCK, out, BLOCK, ring());
    COLLECTIVE(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, in, BLOCK, third, BLOCKS, ring());
}

static void neighbour_exchanges(void) {
    COLLECTIVE(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, in, BLOCK, out, BLOCK, ring());
    COLLECTIVE(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, BLOCKS, third, BLOCKS, ring());
    COLLECTIVE(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, third, TYPED(1), in, TYPED(1), ring());
}

static void in_place(void) {
    COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, in, BLOCK, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Reduce, MPI_Ireduce, rank == ROOT ? MPI_IN_PLACE : in, in, BLOCK, MPI_BXOR, ROOT, WORLD);
    COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, MPI_IN_PLACE, BLOCK, out, BLOCK, WORLD);
    COLLECTIVE(MPI_Allgather, MPI_Iallgather, MPI_IN_PLACE, BLOCK, third, BLOCK, WORLD);
    COLLECTIVE(MPI_Scan, MPI_Iscan, MPI_IN_PLACE, third, BLOCK, MPI_SUM, WORLD);
}

/* It runs on the CPU, so it must be given host memory. Only the first int of each element counts. */
static void subtract(void *left, void *right, int *count, MPI_Datatype *unused) {
    for (int i = 0; i < *count; i++) ((int *)right)[i * extent / 4] -= ((int *)left)[i * extent / 4];
}

static void user_operator(void) {
    MPI_Op op;
    MPI_Op_create(subtract, 0, &op);
    COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, in, out, BLOCK, op, WORLD);
    MPI_Reduce_local(out, third, BLOCK, op);
    MPI_Op_free(&op);
}

static void between_groups(void) {
    static MPI_Comm half, bridge = MPI_COMM_NULL;
    if (bridge == MPI_COMM_NULL) MPI_Comm_split(WORLD, rank > 0, 0, &half), MPI_Intercomm_create(half, 0, WORLD, !rank, 9, &bridge);
    COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, in, out, BLOCK, MPI_SUM, bridge);
    COLLECTIVE(MPI_Allgather, MPI_Iallgather, in, BLOCK, third, BLOCK, bridge);
}

#define COLLECTIVES(X) \
    X(bcast) X(gather) X(gatherv) X(scatter) X(scatterv) X(allgather) X(allgatherv) X(alltoall) X(alltoallv) \
    X(alltoallw) X(reduce) X(allreduce) X(scan) X(exscan) X(reduce_local) X(reduce_scatter) X(neighbour_gathers) \
    X(neighbour_exchanges) X(in_place) X(user_operator) X(between_groups)
