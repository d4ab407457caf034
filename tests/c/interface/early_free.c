/* A reduction in flight keeps its operator and its datatype's handle working after the program has freed both.
 * ranks: 2
 * scope: standard
 */
#include "check.h"

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    for (size_t i = 0; i < *count * bytes / sizeof(int); i++) ((int *)inout)[i] += ((int *)in)[i];
}

int main(void) {
    check_init();
    MPI_Datatype triple;
    MPI_Op op;
    MPI_Request request;
    int values[3] = {1, 2, 3 + rank};
    MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    MPI_Op_create(add, 1, &op);
    /* Rank 1 joins only once rank 0 has freed them. */
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Iallreduce(MPI_IN_PLACE, values, 1, triple, op, MPI_COMM_WORLD, &request);
    MPI_Type_free(&triple);
    MPI_Op_free(&op);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(values[0] == 2 && values[2] == 7);
    return MPI_Finalize();
}
