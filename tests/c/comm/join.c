/* MPI_Comm_join between two jobs of one process each, over a socket that stays the program's.
 * ranks: none
 */
#include "check.h"
#include <sys/socket.h>
#include <sys/wait.h>

int main(void) {
    MPI_Comm other;
    int ends[2], heard, status = 0;
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    int side = fork() == 0;
    check_init();
    MPI_Comm_join(ends[side], &other);
    CHECK_EQ(write(ends[side], &side, sizeof side), sizeof side);
    CHECK(read(ends[side], &heard, sizeof heard) == sizeof heard && heard == !side);
    MPI_Sendrecv(&side, 1, MPI_INT, 0, 0, &heard, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    CHECK_EQ(heard, !side);
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    if (!side) wait(&status);
    CHECK_EQ(status, 0);
}
