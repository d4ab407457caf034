/* Jobs with something planted for the profile to find. The argument names the scene.
 * ranks: none
 */
#include "../check.h"

#define WORLD MPI_COMM_WORLD

static double data[4096], more[4096];

/* Each rank's work takes 20 ms, and a slow rank's 100 ms. */
static void steps(int is_slow) {
    for (int step = 0; step < 10; step++) {
        usleep(is_slow ? 100000 : 20000);
        MPI_Sendrecv(data, 512, MPI_DOUBLE, (rank + 1) % size, 0, more, 512, MPI_DOUBLE, (rank + size - 1) % size, 0, WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Allreduce(data, more, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    }
}

/* So many small messages that they are sampled. Then rank 1 is late for one more. */
static void flood(void) {
    for (int i = 0; i <= 100000; i++) {
        if (i == 100000 && rank == 1) usleep(500000);
        if (rank == 1) MPI_Send(data, 1, MPI_DOUBLE, 0, 0, WORLD);
        else MPI_Recv(more, 1, MPI_DOUBLE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 prints the bytes that short and long collectives have sent on each path. */
static void paths(void) {
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handles[32];
    int provided, counters, count;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_get_num(&counters);
    MPI_T_pvar_session_create(&session);
    for (int i = 0; i < counters; i++) MPI_T_pvar_handle_alloc(session, i, NULL, handles + i, &count);
    for (int length = 1; length <= 4096; length *= 64) {
        MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
        for (int i = 0; i < 100; i++) MPI_Allreduce(data, more, length, MPI_DOUBLE, MPI_SUM, WORLD);
        unsigned long long bytes, sum = 0;
        for (int i = 0; i < counters; i++) {
            MPI_T_pvar_readreset(session, handles[i], &bytes);
            if (rank == 0) printf("%llu ", bytes);
            sum += bytes;
        }
        CHECK(sum >= 100 * length * sizeof *data);
    }
}

/* The children make one barrier among themselves, and their parents two. */
static void spawn(char *program) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    MPI_Barrier(WORLD);
    if (other == MPI_COMM_NULL) {
        MPI_Barrier(WORLD);
        MPI_Comm_spawn(program, (char *[]){"spawn", NULL}, 3, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    }
    MPI_Comm_disconnect(&other);
}

static void chatty(void) {
    for (int i = 0; i < 1000 && rank % 2; i++)
        MPI_Sendrecv(data, 1, MPI_DOUBLE, 4 - rank, 0, more, 1, MPI_DOUBLE, 4 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    steps(0);
}

/* Rank 0 sends rank 1 ten messages in three ways, on a communicator whose ranks are in the other order. */
static void counted(void) {
    MPI_Comm reversed;
    MPI_Request request;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    for (int i = 0; i < 5; i++)
        if (rank == 0) MPI_Send(data, 2, MPI_DOUBLE, 0, 7, reversed);
        else MPI_Recv(more, 100, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) {
        if (rank == 0) MPI_Isend(data, 1000, MPI_INT, 0, 8, reversed, &request);
        else MPI_Irecv(more, 1000, MPI_INT, 1, 8, reversed, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (rank == 0) MPI_Send_init(data, 1, MPI_CHAR, 0, 9, reversed, &request);
    else MPI_Recv_init(more, 1, MPI_CHAR, 1, 9, reversed, &request);
    for (int i = 0; i < 3; i++) MPI_Start(&request), MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    MPI_Request_free(&request);
    MPI_Send(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, data, 3, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Alltoall(data, 5, MPI_INT, more, 5, MPI_INT, WORLD);
    /* Only the root's send arguments mean anything. */
    MPI_Scatter(rank ? NULL : data, rank ? -1 : 1, rank ? MPI_DATATYPE_NULL : MPI_INT, more, 1, MPI_INT, 0, WORLD);
}

static void marked(void) {
    MPI_Bcast(data, 1, MPI_INT, 0, WORLD);
    for (int i = 0; i < 3; i++) {
        MPI_Pcontrol(1);
        MPI_Barrier(WORLD);
        MPI_Pcontrol(0);
        MPI_Bcast(data, 1, MPI_INT, 0, WORLD);
    }
}

/* Rank 0 waits for ever, while rank 1 aborts, crashes, waits too, or stays outside MPI. */
static void ends_badly(const char *how) {
    MPI_Barrier(WORLD);
    if (rank == 1 && !strcmp(how, "abort")) usleep(300000), MPI_Abort(WORLD, 3);
    if (rank == 1 && !strcmp(how, "crash")) usleep(300000), abort();
    if (rank == 1 && !strcmp(how, "hang")) pause();
    MPI_Recv(more, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    check_init();
    if (!strcmp(argv[1], "healthy")) steps(0);
    else if (!strcmp(argv[1], "late")) steps(rank == 2);
    else if (!strcmp(argv[1], "uneven")) steps(rank >= size / 2);
    else if (!strcmp(argv[1], "flood")) flood();
    else if (!strcmp(argv[1], "paths")) paths();
    else if (!strcmp(argv[1], "spawn")) spawn(argv[0]);
    else if (!strcmp(argv[1], "chatty")) chatty();
    else if (!strcmp(argv[1], "counted")) counted();
    else if (!strcmp(argv[1], "marked")) marked();
    else ends_badly(argv[1]);
    return MPI_Finalize();
}
