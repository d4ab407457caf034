/* The program whose output the manual quotes.   solver SCENE
 * ranks: none
 */
#include "check.h"

static char data[4 << 20];

int main(int argc, char **argv) {
    check_init();
    CHECK(argc == 2);
#define IS(name) (strcmp(argv[1], name) == 0)
    if (IS("bad-rank") && rank == 0) MPI_Send(data, 1, MPI_CHAR, 77, 0, MPI_COMM_WORLD);
    if (IS("stall") && rank == 0) MPI_Recv(data, 1, MPI_CHAR, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (IS("late-root")) {
        if (rank == 0) pause();
        MPI_Bcast(data, 1, MPI_CHAR, 0, MPI_COMM_WORLD);
    }
    for (int i = 0; IS("exchange") && i < 4; i++)
        MPI_Sendrecv_replace(data, sizeof data, MPI_CHAR, !rank, 0, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
