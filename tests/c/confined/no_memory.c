/* Memory that cannot be had is an error at every rank when it is asked for, and the job goes on.   no_memory [MIB]
 * ranks: 2
 * scope: rankwire
 */
#include "check.h"

int main(int argc, char **argv) {
    check_init();
    MPI_Aint too_much = (argc > 1 ? atol(argv[1]) : 1L << 30) << 20;
    MPI_Win win;
    char *memory;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_allocate(rank ? too_much : 1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win), MPI_ERR_NO_MEM);
    CHECK_EQ(MPI_Win_allocate(1 << 20, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win), MPI_SUCCESS);
    memset(memory, 1, 1 << 20);
    MPI_Win_free(&win);
    MPI_Finalize();
}
