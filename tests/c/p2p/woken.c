/* A rank that has gone to sleep in a wait is woken through the network's descriptor, by the thread that watches it.
 * ranks: none
 */
#include "check.h"
#include <glob.h>

enum { TRIPS = 5 };

static long sleeps_of_the_watcher(void) {
    long count = -1;
    glob_t threads;
    CHECK(!glob("/proc/self/task/*/status", 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[300];
        FILE *status = fopen(threads.gl_pathv[i], "r");
        int is_watcher = fgets(line, sizeof line, status) && strstr(line, "rankwire-net");
        while (is_watcher && fgets(line, sizeof line, status)) sscanf(line, "voluntary_ctxt_switches: %ld", &count);
        fclose(status);
    }
    globfree(&threads);
    CHECK(count >= 0);
    return count;
}

int main(void) {
    check_init();
    MPI_Barrier(MPI_COMM_WORLD);
    long before = sleeps_of_the_watcher();
    for (int trip = 0; trip < TRIPS; trip++) {
        if (rank == 0) usleep(200000);
        double start = MPI_Wtime();
        if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_INT, !rank, 0, MPI_COMM_WORLD);
        if (rank == 1) continue;
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("answered in %.0f us\n", (MPI_Wtime() - start) * 1e6);
    }
    CHECK(rank == 0 || sleeps_of_the_watcher() - before >= TRIPS - 1);
    return MPI_Finalize();
}
