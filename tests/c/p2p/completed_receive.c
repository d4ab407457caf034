/* A synchronous send completes although its receiver makes no call after the receive. The receiver has filled its
 * ring to the sender, by some number of messages among those tried, so its answer cannot leave at once.
 *
 * ranks: 2
 * scope: rankwire
 */
#include <fcntl.h>

#include "check.h"

static void trial(int messages) {
    int word = messages;
    MPI_Request send;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Issend(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &send);
        usleep(20000);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        for (int i = 0; i < messages; i++) MPI_Recv(&word, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        close(creat("sent", 0600));
    } else {
        usleep(2000);
        for (int i = 0; i < messages; i++) MPI_Send(&i, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
        word = -1;
        MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(word, messages);
        for (int naps = 0; unlink("sent") != 0; naps++) {
            if (naps == 20000) FAIL("after %d messages the other way, a send waits for a completed receive", messages);
            usleep(500);
        }
    }
}

int main(void) {
    check_init();
    for (int messages = 250; messages <= 260; messages++) trial(messages);
    MPI_Finalize();
}
