/* Device work that one process does for others never waits for a process that is outside MPI.
 *
 * ranks: none
 */
#include <fcntl.h>

#include "words.h"

enum { N = 1 << 20 };
static int *in, *out;
static char flag[64];

/* Leaves MPI until the last rank has finished. */
static void stay_away(void) {
    while (unlink(flag)) usleep(1000);
}

static void come_back(void) { close(creat(flag, 0600)); }

static void allreduce_without(int absent) {
    MPI_Comm others;
    MPI_Comm_split(MPI_COMM_WORLD, rank == absent, 0, &others);
    if (rank == absent) {
        stay_away();
    } else {
        int place;
        MPI_Comm_rank(others, &place);
        fill(in, place, N);
        MPI_Allreduce(in, out, N, MPI_INT, MPI_SUM, others);
        CHECK_SUMS(out, 0, size - 1, N);
        MPI_Barrier(others);
        if (place == 0) come_back();
    }
    MPI_Comm_free(&others);
}

static void halves_at_once(void) {
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    for (int round = 0; round < 4; round++) {
        fill(in, round + rank % 2 * 100 + rank / 2, N);
        MPI_Allreduce(in, out, N, MPI_INT, MPI_SUM, half);
        CHECK_SUMS(out, round + rank % 2 * 100, (size + 1 - rank % 2) / 2, N);
    }
    MPI_Comm_free(&half);
}

/* The sender starts a send and leaves; the receiver must do the copy. */
static void message_from(int absent) {
    int receiver = !absent;
    MPI_Request request;
    fill(in, 5 + absent, N);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == absent) {
        MPI_Isend(in, N, MPI_INT, receiver, 0, MPI_COMM_WORLD, &request);
        stay_away();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == receiver) {
        MPI_Recv(out, N, MPI_INT, absent, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_WORDS(out, 5 + absent, N);
        come_back();
    }
}

int main(void) {
    gpu_init();
    int job = getpid();
    MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(flag, sizeof flag, "/tmp/rankwire-absent-%d", job);
    in = gpu_alloc(GPU_DEVICE, N * sizeof *in), out = gpu_alloc(GPU_DEVICE, N * sizeof *out);
    fill(in, rank, N);
    MPI_Allreduce(in, out, N, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int absent = 0; absent < size; absent++) allreduce_without(absent);
    halves_at_once();
    message_from(1);
    message_from(0);
    MPI_Finalize();
}
