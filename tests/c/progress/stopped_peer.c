/* A rank that can reach a peer's memory needs no thread there: the peer's whole process is stopped meanwhile.
 * ranks: none
 */
#include "absence.h"
#include "pattern.h"
#include "stopping.h"

static int peer;

/* Rank 0 stops itself, and rank 1 returns once it has. */
static void stop_rank_0(void) {
    if (rank == 0) raise(SIGSTOP);
    else await_stop(peer);
}

static void message(int bytes) {
    unsigned char *data = rank == 0 ? patterned(bytes, 1) : blank(bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Isend(data, bytes, MPI_BYTE, 1, 0, WORLD, &request);
    stop_rank_0();
    if (rank == 1) MPI_Recv(data, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE), kill(peer, SIGCONT);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_pattern(data, bytes, 1);
    free(data);
}

static void window(int *memory) {
    int pair[] = {3, 4}, back[2], old;
    MPI_Datatype alternate;
    MPI_Win win;
    MPI_Type_vector(2, 1, 2, MPI_INT, &alternate), MPI_Type_commit(&alternate);
    MPI_Win_create(memset(memory, 0, 3 * sizeof(int)), 3 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &win);
    stop_rank_0();
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Put(pair, 2, MPI_INT, 0, 0, 1, alternate, win), MPI_Win_flush(0, win);
        MPI_Fetch_and_op(&pair[1], &old, MPI_INT, 0, 0, MPI_SUM, win), MPI_Win_flush(0, win);
        MPI_Get(back, 2, MPI_INT, 0, 0, 1, alternate, win);
        MPI_Win_unlock(0, win);
        CHECK(old == 3 && back[0] == 7 && back[1] == 4);
        kill(peer, SIGCONT);
    }
    MPI_Win_free(&win), MPI_Type_free(&alternate);
    CHECK(rank == 1 || (memory[0] == 7 && memory[1] == 0 && memory[2] == 4));
}

/* Given an argument, it uses only what needs no cross-process copy. */
int main(int argc, char **argv) {
    int pid = getpid(), own[3], *from_mpi;
    check_init();
    MPI_Sendrecv(&pid, 1, MPI_INT, !rank, 0, &peer, 1, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Alloc_mem(sizeof own, MPI_INFO_NULL, &from_mpi);
    window(from_mpi);
    if (argc == 1) window(own), message(48 << 10), message(1 << 20), message(1 << 20), message(16 << 20);
    (void)argv;
    MPI_Free_mem(from_mpi);
    return MPI_Finalize();
}
