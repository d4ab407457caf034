/* Bad arguments get their own error class, at every rank that would otherwise wait.
 * ranks: 2
 * scope: rankwire
 */
#include "members.h"

int main(void) {
    check_init();
    MPI_Comm world = MPI_COMM_WORLD, comm;
    MPI_Group all = group_of(2, (int[]){0, 1}), group;
    char port[MPI_MAX_PORT_NAME];
    int number;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);

    CHECK_ERROR(MPI_Group_incl(all, 2, (int[]){1, 1}, &group), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Group_excl(all, 1, (int[]){-1}, &group), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Group_range_incl(all, 1, (int[][3]){{0, 1, 0}}, &group), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Comm_free(&world), MPI_ERR_COMM);
    CHECK_ERROR(MPI_Comm_split_type(world, 12345, 0, MPI_INFO_NULL, &comm), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Comm_create(MPI_COMM_SELF, all, &comm), MPI_ERR_GROUP);
    CHECK_ERROR(MPI_Comm_remote_group(world, &group), MPI_ERR_COMM);
    CHECK_ERROR(MPI_Intercomm_merge(world, 0, &comm), MPI_ERR_COMM);
    CHECK(MPI_Intercomm_create(world, 0, world, 1, 0, &comm) != MPI_SUCCESS);

    CHECK_ERROR(MPI_Cartdim_get(world, &number), MPI_ERR_TOPOLOGY);
    CHECK_ERROR(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS);
    CHECK_ERROR(MPI_Cart_create(world, 1, (int[]){3}, (int[]){0}, 0, &comm), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Cart_create(world, 2, (int[]){65536, 65536}, (int[]){0, 0}, 0, &comm), MPI_ERR_DIMS);
    CHECK_ERROR(MPI_Graph_create(world, 2, (int[]){1, 2}, (int[]){1, 2}, 0, &comm), MPI_ERR_RANK);
    MPI_Cart_create(world, 1, (int[]){2}, (int[]){0}, 0, &comm);
    CHECK_ERROR(MPI_Cart_rank(comm, (int[]){2}, &number), MPI_ERR_ARG);

    CHECK_ERROR(MPI_Comm_connect("no such port", MPI_INFO_NULL, 0, world, &comm), MPI_ERR_PORT);
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Close_port(port);
    CHECK_ERROR(MPI_Comm_connect(port, MPI_INFO_NULL, 1, world, &comm), MPI_ERR_PORT);
    CHECK_ERROR(MPI_Comm_accept(port, MPI_INFO_NULL, 1, world, &comm), MPI_ERR_PORT);
    CHECK_ERROR(MPI_Lookup_name(port, MPI_INFO_NULL, port), MPI_ERR_NAME);
    CHECK_ERROR(MPI_Unpublish_name(port, MPI_INFO_NULL, port), MPI_ERR_SERVICE);
    CHECK_ERROR(MPI_Comm_join(-1, &comm), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Comm_spawn("no-such-program", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, world, &comm, &number), MPI_ERR_SPAWN);
    CHECK(comm == MPI_COMM_NULL && (rank != 0 || number != MPI_SUCCESS));
    /* This one ends without starting MPI. */
    CHECK_ERROR(MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 1, world, &comm, MPI_ERRCODES_IGNORE), MPI_ERR_SPAWN);
    MPI_Finalize();
}
