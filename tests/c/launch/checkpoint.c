/* Told to end, the last rank does so at once, and the others take their time and use MPI to save their state.
 * checkpoint SECONDS die|exit|abort
 * ranks: none
 */
#include "check.h"
#include <signal.h>

static volatile sig_atomic_t is_told;
static void note(int number) { is_told = number; }

int main(int argc, char **argv) {
    MPI_Comm savers;
    int sum = 0;
    check_init();
    CHECK(argc == 3);
    int is_last = rank == size - 1, signals[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1};
    if (!is_last || strcmp(argv[2], "die") != 0)
        for (int i = 0; i < LENGTH(signals); i++) signal(signals[i], note);
    MPI_Comm_split(MPI_COMM_WORLD, is_last, 0, &savers);
    MPI_Barrier(MPI_COMM_WORLD);
    /* The last rank may be killed once it is ready, so it first hears that its part of the barrier has arrived. */
    for (int i = 0; is_last && i < rank; i++) MPI_Recv(NULL, 0, MPI_INT, i, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!is_last) MPI_Send(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
    if (is_last) printf("ready %d\n", (int)getpid());
    while (!is_told) usleep(10000);
    if (is_last && strcmp(argv[2], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 7);
    if (is_last) return 3;
    if (rank == 0) puts("saving");
    for (int i = 0; i < 10 * atoi(argv[1]); i++) usleep(100000), MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, savers);
    CHECK_EQ(sum, (size - 1) * (size - 2) / 2);
    MPI_Finalize();
    puts("saved");
}
