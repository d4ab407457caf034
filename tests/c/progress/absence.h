/* Rank 0 stays outside MPI until rank 1 has finished its side. They signal through a file, so nothing is timed. */
#pragma once
#include "check.h"
#include <fcntl.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static char signal_file[64];

static inline void agree_on_signal(void) {
    snprintf(signal_file, sizeof signal_file, "%s", "/tmp/rankwire-absence-XXXXXX");
    if (rank == 0) close(mkstemp(signal_file)), unlink(signal_file);
    MPI_Bcast(signal_file, sizeof signal_file, MPI_CHAR, 0, WORLD);
}

static inline void give_signal(void) { close(creat(signal_file, 0600)); }

static inline void await_signal(const char *what) {
    for (int waited = 0; unlink(signal_file); waited++, usleep(1000))
        if (waited == 30000) FAIL("%s waited for a rank outside MPI", what);
}

/* Completes the requests of both ranks; rank 1's first, by waiting or by polling. */
static inline void finish_without_rank_0(const char *what, int count, MPI_Request *requests, int polls) {
    if (rank == 0) await_signal(what);
    for (int done = !polls; !done; usleep(200)) MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    if (rank == 1) give_signal();
    MPI_Barrier(WORLD);
}
