/* What MPI_Finalize waits for, and what it still serves. The last rank is late, and the others are in MPI_Finalize.
 * finalize SCENE
 * ranks: none
 */
#include "pattern.h"
#include <signal.h>

enum { LONG = 1 << 20, MANY = 3000 };
static int last;
static char *program;
static unsigned char *incoming;

static void be_late(void) { usleep(300000); }
static void leave_mark(void) { fclose(fopen("mark", "w")); }
static void expect_mark(void) { CHECK(access("mark", F_OK) == 0); }

static void late_mark(void) {
    if (rank == last) be_late(), leave_mark();
}

static void unwaited_sends(void) {
    MPI_Request request;
    int numbers[1];
    if (rank == last) be_late();
    FOR_EACH_SIZE(bytes) {
        if (rank == 0) MPI_Isend(patterned(bytes, 1), bytes, MPI_BYTE, last, 0, MPI_COMM_WORLD, &request);
        if (rank != last) continue;
        MPI_Recv(incoming = blank(bytes), bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect_pattern(incoming, bytes, 1);
    }
    for (int i = 0; i < MANY; i++) {
        if (rank == 0) MPI_Isend(&last, 1, MPI_INT, last, i, MPI_COMM_WORLD, &request);
        if (rank == last) MPI_Recv(numbers, 1, MPI_INT, 0, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Each rank has some for every other, so none may wait for the others to leave first. */
static void unreceived_sends(void) {
    MPI_Request request;
    MPI_Buffer_attach(malloc(size * 2L * LONG), size * 2 * LONG);
    for (int to = 0; to < size; to++) {
        MPI_Isend(blank(LONG), LONG, MPI_BYTE, to, 0, MPI_COMM_WORLD, &request);
        MPI_Issend(&last, 1, MPI_INT, to, 1, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
        MPI_Bsend(blank(LONG), LONG, MPI_BYTE, to, 2, MPI_COMM_WORLD);
    }
}

static void freed_receive(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(incoming = blank(LONG), LONG, MPI_BYTE, last, 0, MPI_COMM_WORLD, &request);
    if (rank == last) be_late(), MPI_Isend(patterned(LONG, 2), LONG, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
}

static void expect_freed_receive(void) {
    if (rank == 0) expect_pattern(incoming, LONG, 2);
}

static void late_cancel(void) {
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    if (rank != last) return;
    be_late();
    MPI_Issend(&last, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

static int exposed;

/* Rank 1 holds rank 0's lock for longer than a wait takes to be judged, while the last rank wants it. */
static void unfreed_window(void) {
    MPI_Win win;
    int one = 1;
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank == 0) return;
    if (rank == last) be_late();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(0, win);
    if (rank == 1) sleep(4);
    MPI_Win_unlock(0, win);
}

static void expect_updates(void) { CHECK_EQ(exposed, rank == 0 ? size - 1 : 0); }

static MPI_Session session;

static void late_mark_beside_a_session(void) {
    if (rank != 1) MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    late_mark();
}

/* Rank 1 has no session, and must get out of MPI_Finalize while the others make no call. */
static void end_session_after_rank_1(void) {
    expect_mark();
    if (rank == 1) fclose(fopen("out", "w"));
    while (access("out", F_OK) != 0) usleep(10000);
    if (rank != 1) MPI_Session_finalize(&session);
}

/* The intercommunicator between the job and its one child, which runs the same scene. */
static MPI_Comm family(char *scene, int *is_child) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    *is_child = other != MPI_COMM_NULL;
    if (!*is_child) MPI_Comm_spawn(program, (char *[]){scene, NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    return other;
}

static void late_child(void) {
    int is_child;
    family("late-child", &is_child);
    if (is_child) be_late(), leave_mark();
}

static void late_parent(void) {
    int is_child;
    family("late-parent", &is_child);
    if (!is_child) late_mark();
}

static void dead_child(void) {
    int is_child;
    MPI_Request request;
    MPI_Comm other = family("dead-child", &is_child);
    if (is_child) be_late(), raise(SIGKILL);
    MPI_Isend(blank(LONG), LONG, MPI_BYTE, 0, 0, other, &request);
    MPI_Request_free(&request);
}

/* The child leaves its mark after MPI_Finalize, and the parents wait for that before theirs. */
static void disconnected_child(void) {
    int is_child;
    MPI_Comm other = family("disconnected-child", &is_child);
    MPI_Comm_disconnect(&other);
    while (!is_child && access("mark", F_OK) != 0) usleep(10000);
}

static void nothing(void) {}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*before)(void), (*after)(void);
    } scenes[] = {
        {"file", late_mark, expect_mark},
        {"unwaited-sends", unwaited_sends, nothing},
        {"unreceived-sends", unreceived_sends, nothing},
        {"freed-receive", freed_receive, expect_freed_receive},
        {"cancel", late_cancel, nothing},
        {"window", unfreed_window, expect_updates},
        {"open-session", late_mark_beside_a_session, end_session_after_rank_1},
        {"late-child", late_child, expect_mark},
        {"late-parent", late_parent, expect_mark},
        {"dead-child", dead_child, nothing},
        {"disconnected-child", disconnected_child, leave_mark},
    };
    int scene = 0;
    check_init();
    CHECK(argc == 2);
    program = argv[0];
    last = size - 1;
    while (strcmp(scenes[scene].name, argv[1]) != 0) CHECK(++scene < LENGTH(scenes));
    scenes[scene].before();
    MPI_Finalize();
    scenes[scene].after();
}
