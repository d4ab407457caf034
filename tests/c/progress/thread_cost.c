/* Blocking calls start no thread, a thread with nothing to do is never scheduled, and a forked child can use MPI's queries.
 * ranks: none
 */
#include "absence.h"
#include <dirent.h>
#include <sys/wait.h>

/* How often the threads but the first have gone to sleep, or -1 if there are none. */
static long sleeps(void) {
    long total = -1, count;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *entry; (entry = readdir(threads));) {
        char line[300];
        if (entry->d_name[0] == '.' || atoi(entry->d_name) == getpid()) continue;
        snprintf(line, sizeof line, "/proc/self/task/%s/status", entry->d_name);
        FILE *status = fopen(line, "r");
        while (fgets(line, sizeof line, status))
            if (sscanf(line, "voluntary_ctxt_switches: %ld", &count) == 1) total += count + 1;
        fclose(status);
    }
    closedir(threads);
    return total;
}

int main(void) {
    enum { BYTES = 1 << 20 };
    static char out[BYTES], in[BYTES];
    MPI_Request request;
    check_init();
    agree_on_signal();
    MPI_Sendrecv(out, BYTES, MPI_BYTE, !rank, 0, in, BYTES, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(out, in, BYTES, MPI_BYTE, MPI_BOR, WORLD);
    CHECK_EQ(sleeps(), -1);

    if (rank == 0) MPI_Irecv(in, BYTES, MPI_BYTE, 1, 0, WORLD, &request);
    else MPI_Isend(out, BYTES, MPI_BYTE, 0, 0, WORLD, &request);
    finish_without_rank_0("a message", 1, &request, 0);

    /* Even with a receive posted. Rank 1 is outside MPI too, so it wakes nobody. */
    if (rank == 0) {
        int status, quiet = 0;
        MPI_Irecv(in, 1, MPI_BYTE, 1, 1, WORLD, &request);
        for (int tries = 0; !quiet && tries < 20; tries++) {
            long before = sleeps();
            usleep(600000);
            quiet = before >= 0 && sleeps() == before;
        }
        CHECK(quiet);
        if (!fork()) _exit(MPI_Comm_size(WORLD, &status) || status != 2);
        CHECK(wait(&status) > 0 && status == 0);
        give_signal();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        await_signal("nothing");
        MPI_Send(out, 1, MPI_BYTE, 0, 1, WORLD);
    }
    return MPI_Finalize();
}
