/* Stopping another rank's whole process, so that not even a thread of the library runs there. */
#pragma once
#include "check.h"
#include <signal.h>

/* Collective. The ranks share one set of process numbers. */
static inline int process_of(int owner) {
    int process = getpid();
    MPI_Bcast(&process, 1, MPI_INT, owner, MPI_COMM_WORLD);
    return process;
}

static inline void await_stop(int process) {
    char name[64], state = 0;
    snprintf(name, sizeof name, "/proc/%d/stat", process);
    for (; state != 'T'; usleep(1000)) {
        FILE *file = fopen(name, "r");
        CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
        fclose(file);
    }
}
