/* Sends from a device that are truncated, matched late or cancelled hold up no other, and lose no staging cell.
 *
 * ranks: none
 */
#include "words.h"

enum { N = 100000, LATER = 20 };
#define WORLD MPI_COMM_WORLD

static int *device, *host;

static void send_to_host(int seed) {
    if (rank == 0) {
        fill(device + N, seed, N);
        MPI_Send(device + N, N, MPI_INT, 1, 0, WORLD);
    } else {
        MPI_Recv(host, N, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_WORDS(host, seed, N);
    }
}

/* Rank 0 gets a send with tag 1. */
static MPI_Request start_send(int seed) {
    MPI_Request request = MPI_REQUEST_NULL;
    send_to_host(seed + 1);
    if (rank == 0) {
        fill(device, seed, N);
        MPI_Isend(device, N, MPI_INT, 1, 1, WORLD, &request);
    }
    return request;
}

static void receive(int *to, int room, int seed, MPI_Request send) {
    if (rank == 1) {
        int class;
        MPI_Error_class(MPI_Recv(to, room, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE), &class);
        CHECK_EQ(class, room < N ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        if (room) CHECK_WORDS(to, seed, room);
    }
    CHECK_EQ(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
}

int main(void) {
    gpu_init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    device = gpu_alloc(GPU_DEVICE, 2 * N * sizeof(int)), host = gpu_alloc(GPU_HOST, N * sizeof(int));

    /* More rounds than there are cells, so that a lost one would show. */
    const int rooms[] = {N, N - 1, 10, 0};
    for (int seed = 0; seed < 24; seed++) receive(seed % 3 ? host : device, rooms[seed % 4], seed, start_send(seed));

    MPI_Request unmatched = start_send(100);
    for (int seed = 0; seed < LATER; seed++) send_to_host(seed);
    receive(host, N, 100, unmatched);

    MPI_Request unwanted = start_send(200);
    if (rank == 0) {
        int cancelled;
        MPI_Status status;
        MPI_Cancel(&unwanted);
        MPI_Wait(&unwanted, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
    }
    receive(host, N, 300, start_send(300));
    MPI_Finalize();
}
