/* Ends in the way that its argument names.
 * ranks: none
 */
#include "check.h"

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "early")) check_world();
    check_init();
    if (!strcmp(argv[1], "twice")) check_init();
    if (!strcmp(argv[1], "fatal") && rank == 1) MPI_Send(&rank, 1, MPI_INT, 77, 0, MPI_COMM_WORLD);
    if (!strcmp(argv[1], "abort") && rank == 1) MPI_Abort(MPI_COMM_WORLD, 42);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (!strcmp(argv[1], "late")) check_world();
    return 0;
}
