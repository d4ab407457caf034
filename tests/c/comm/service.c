/* Two jobs that were started apart find each other by a name.   service serve|call NAME
 * ranks: none
 */
#include "check.h"

int main(int argc, char **argv) {
    check_init();
    MPI_Comm other;
    char port[MPI_MAX_PORT_NAME];
    int serves = strcmp(argv[1], "serve") == 0, one = 1, count;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (rank == 0 && serves) {
        MPI_Open_port(MPI_INFO_NULL, port);
        CHECK_EQ(MPI_Publish_name(argv[2], MPI_INFO_NULL, port), MPI_SUCCESS);
        CHECK_ERROR(MPI_Publish_name(argv[2], MPI_INFO_NULL, port), MPI_ERR_SERVICE);
        printf("serving %s\n", port);
    } else if (rank == 0 && argc > 3) {
        strcpy(port, argv[3]);
    } else if (rank == 0 && MPI_Lookup_name(argv[2], MPI_INFO_NULL, port) != MPI_SUCCESS) {
        FAIL("the name is unknown");
    }
    (serves ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, other);
    if (rank == 0) printf("met %d\n", count);
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
}
