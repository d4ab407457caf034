/* Once a send has completed, its message arrives although the sender makes no more calls. The receiver starts late,
 * so that rings and sockets are full when the last send is made.
 *
 * ranks: 2
 * scope: rankwire
 */
#include <fcntl.h>

#include "check.h"

static char data[1 << 20];

static void trial(int bytes, int messages) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        for (int i = 0; i < messages; i++) MPI_Send(data, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        for (int naps = 0; unlink("received") != 0; naps++) {
            if (naps == 20000) FAIL("%d sends of %d bytes have completed, and have not all arrived", messages, bytes);
            usleep(500);
        }
    } else {
        usleep(20000);
        for (int i = 0; i < messages; i++) MPI_Recv(data, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        close(creat("received", 0600));
    }
}

int main(void) {
    check_init();
    for (int messages = 1; messages <= 24; messages++) trial(256 << 10, messages);
    for (int bytes = 8; bytes <= 1 << 20; bytes *= 4)
        for (int total = 1 << 20; total <= 8 << 20; total *= 2) trial(bytes, total / (bytes + 512) + 1);
    MPI_Finalize();
}
