/* Long messages from MPI_Alloc_mem's memory, which a receiver on the node maps.
 * ranks: 2
 * scope: rankwire
 */
#include <signal.h>

#include "check.h"

enum { MOST = 1 << 18, GUARD = -1 };
static int received[2 * MOST + 1];

static int *allocate(int count, int salt) {
    int *numbers;
    MPI_Alloc_mem(count * sizeof *numbers, MPI_INFO_NULL, &numbers);
    for (int i = 0; i < count; i++) numbers[i] = i + salt;
    memset(received, GUARD, sizeof received);
    return numbers;
}

/* Freed memory is handed out again, at other lengths, while the receiver still maps it. */
static void reuse(void) {
    for (int round = 0; round < 24; round++) {
        int count = MOST >> round % 4, skipped = 37 * round, room = count - skipped - (round % 3 == 0 ? 1001 : 0), class;
        int *numbers = allocate(count, 1000 * round + rank);
        MPI_Error_class(MPI_Sendrecv(numbers + skipped, count - skipped, MPI_INT, !rank, 0, received, room, MPI_INT, !rank, 0,
                                     MPI_COMM_WORLD, MPI_STATUS_IGNORE), &class);
        MPI_Free_mem(numbers);
        CHECK_EQ(class, round % 3 == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        for (int i = 0; i < room; i++) CHECK_EQ(received[i], skipped + i + 1000 * round + !rank);
        CHECK_EQ(received[room], GUARD);
    }
}

static int is_stopped(int pid) {
    char path[32], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

/* No other path fills a buffer with gaps while all the sender's threads stand still. */
static void sender_is_not_needed(void) {
    int *numbers = allocate(MOST, 5), pid = getpid();
    MPI_Datatype every_other;
    MPI_Request request;
    MPI_Type_vector(MOST, 1, 2, MPI_INT, &every_other), MPI_Type_commit(&every_other);
    MPI_Bcast(&pid, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Isend(numbers, MOST, MPI_INT, 1, 1, MPI_COMM_WORLD, &request);
        raise(SIGSTOP);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        while (!is_stopped(pid)) usleep(1000);
        MPI_Recv(received, 1, every_other, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        kill(pid, SIGCONT);
        for (int i = 0; i < 2 * MOST; i++) CHECK_EQ(received[i], i % 2 ? GUARD : i / 2 + 5);
    }
    MPI_Type_free(&every_other), MPI_Free_mem(numbers);
}

int main(void) {
    setenv("RANKWIRE_SINGLE_COPY", "on", 1);
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    reuse();
    if (!check_small()) sender_is_not_needed();
    return MPI_Finalize();
}
