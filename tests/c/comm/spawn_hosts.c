/* Spawns COUNT ranks, with a hint if one is given, and prints their hosts.   spawn_hosts COUNT [KEY VALUE]
 * ranks: none
 */
#include "check.h"

int main(int argc, char **argv) {
    check_init();
    MPI_Comm other;
    MPI_Info info;
    char host[MPI_MAX_PROCESSOR_NAME];
    int length;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Get_processor_name(host, &length);
        MPI_Send(host, length + 1, MPI_CHAR, 0, 0, other);
    } else {
        MPI_Info_create(&info);
        if (argc > 3) MPI_Info_set(info, argv[2], argv[3]);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, atoi(argv[1]), info, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        for (int child = 0; rank == 0 && child < atoi(argv[1]); child++) {
            MPI_Recv(host, sizeof host, MPI_CHAR, child, 0, other, MPI_STATUS_IGNORE);
            printf("%s ", host);
        }
        MPI_Info_free(&info);
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
