/* Rank 0 loads a table once, and every rank gets a pointer for its GPU. Ranks on one GPU share one copy.
 *
 *   mpicc shared_array.c -o shared_array
 *   mpirun -np 4 ./shared_array [MiB [GPUs on each node]]
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    long mebibytes = argc > 1 ? atol(argv[1]) : 64;
    int gpus = argc > 2 ? atoi(argv[2]) : 1;
    if (mebibytes < 1 || gpus < 1) {
        fprintf(stderr, "usage: %s [MiB [GPUs on each node]]\n", argv[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    int rank, local_rank;
    MPI_Comm node;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local_rank);
    MPI_Comm_free(&node);
    int gpu = local_rank % gpus;

    /* Only the root has the data, and it may free it as soon as the array is loaded. */
    MPI_Count length = rank == 0 ? (mebibytes << 20) / sizeof(double) : 0;
    double *table = malloc(length * sizeof(double));
    if (length && !table) MPI_Abort(MPI_COMM_WORLD, 1);
    for (MPI_Count i = 0; i < length; i++) table[i] = i;
    MPIX_Shared_array array;
    MPIX_Shared_array_create_all(table, length, sizeof(double), MPIX_SHARED_AUTO, gpu, 0, MPI_COMM_WORLD, &array);
    free(table);

    /* Any number of kernels on this GPU may read this pointer. Here MPI itself fetches the last element. */
    const double *on_gpu;
    MPI_Count first, count;
    double last;
    MPIX_Shared_array_get(array, gpu, &on_gpu, &first, &count);
    MPI_Sendrecv(on_gpu + count - 1, 1, MPI_DOUBLE, 0, 0, &last, 1, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);

    char reason[MPI_MAX_ERROR_STRING];
    int placement, reason_length;
    MPIX_Shared_array_get_placement(array, &placement, reason, &reason_length);
    printf("rank %d on GPU %d: the last element is %.0f (%s)\n", rank, gpu, last, reason);

    MPIX_Shared_array_free(&array);
    MPI_Finalize();
    return last != first + count - 1;
}
