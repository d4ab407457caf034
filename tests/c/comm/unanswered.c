/* With no hint, a caller that nobody accepts gives up after RANKWIRE_CONNECT_TIMEOUT, which its test sets to 1.
 * ranks: none
 */
#include "check.h"

int main(void) {
    check_init();
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm other;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Open_port(MPI_INFO_NULL, port);
    double start = MPI_Wtime();
    CHECK_ERROR(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_ERR_PORT);
    CHECK(MPI_Wtime() - start > 0.9);
    return MPI_Finalize();
}
