/* Bad arguments give the standard's error class, and leave the communicator usable.
 * ranks: 2
 * scope: rankwire
 */
#include "check.h"

int main(void) {
    const MPI_Comm world = MPI_COMM_WORLD;
    int in[64] = {0}, out[64], counts[32] = {1, -1}, starts[32] = {0, 1};
    float real = 1;
    MPI_Request request;
    check_init();
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);

    /* The second pass finds the communicator warm, and so takes other paths. */
    for (int pass = 0; pass < 2; pass++) {
        CHECK_ERROR(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
        CHECK_ERROR(MPI_Bcast(in, 1, MPI_INT, size, world), MPI_ERR_ROOT);
        CHECK_ERROR(MPI_Ibcast(in, 1, MPI_INT, MPI_ROOT, world, &request), MPI_ERR_ROOT);
        CHECK_ERROR(MPI_Bcast(in, -1, MPI_INT, 0, world), MPI_ERR_COUNT);
        CHECK_ERROR(MPI_Bcast(NULL, 1, MPI_INT, 0, world), MPI_ERR_BUFFER);
        CHECK_ERROR(MPI_Bcast(in, 1, MPI_DATATYPE_NULL, 0, world), MPI_ERR_TYPE);
        CHECK_ERROR(MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, world), MPI_ERR_BUFFER);
        CHECK_ERROR(MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, world), MPI_ERR_OP);
        CHECK_ERROR(MPI_Allreduce(in, out, 1, MPI_INT, MPI_NO_OP, world), MPI_ERR_OP);
        CHECK_ERROR(MPI_Allreduce(&real, out, 1, MPI_FLOAT, MPI_BAND, world), MPI_ERR_OP);
        CHECK_ERROR(MPI_Reduce_local(&real, out, 1, MPI_FLOAT, MPI_MAXLOC), MPI_ERR_OP);
        CHECK_ERROR(MPI_Allgatherv(in, 1, MPI_INT, out, counts, starts, MPI_INT, world), MPI_ERR_COUNT);
        CHECK_ERROR(MPI_Scatterv(in, counts, starts, MPI_INT, out, 1, MPI_INT, rank, world), MPI_ERR_COUNT);
        CHECK_ERROR(MPI_Gatherv(in, 1, MPI_INT, out, NULL, starts, MPI_INT, rank, world), MPI_ERR_ARG);
        CHECK_ERROR(MPI_Gatherv(in, 2, MPI_INT, out, counts, starts, MPI_INT, 0, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
        CHECK_ERROR(MPI_Allgather(in, 2, MPI_INT, out, 1, MPI_INT, world), MPI_ERR_TRUNCATE);
        CHECK_ERROR(MPI_Neighbor_allgather(in, 1, MPI_INT, out, 1, MPI_INT, world), MPI_ERR_TOPOLOGY);
        CHECK_ERROR(MPI_Bcast(in, rank ? 2 : 3, MPI_INT, 0, world), rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        for (int call = 0; call < 100; call++) {
            CHECK_ERROR(MPI_Allreduce(&call, out, 1, MPI_INT, MPI_SUM, world), MPI_SUCCESS);
            CHECK_EQ(out[0], call * size);
        }
    }
    return MPI_Finalize();
}
