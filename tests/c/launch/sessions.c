/* Sessions that the three ranks of a job do not all have.   sessions SCENE
 * ranks: none
 */
#include "pattern.h"

enum { LONG = 1 << 20, FIRST_TWO = 2, ALL = 3 };

typedef struct {
    MPI_Session session;
    MPI_Comm comm;
} Team;

/* A new session, and a communicator of the first `count` ranks. */
static Team gather(int count) {
    Team team;
    MPI_Group everyone, members;
    int sum;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &team.session);
    MPI_Group_from_session_pset(team.session, "mpi://WORLD", &everyone);
    MPI_Group_range_incl(everyone, 1, (int[][3]){{0, count - 1, 1}}, &members);
    MPI_Comm_create_from_group(members, "team", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &team.comm);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, team.comm);
    CHECK_EQ(sum, count * (count - 1) / 2);
    MPI_Group_free(&members), MPI_Group_free(&everyone);
    return team;
}

static void part(Team team) {
    MPI_Comm_free(&team.comm);
    MPI_Session_finalize(&team.session);
}

static void alone(void) {
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_finalize(&session);
}

static void world(void) {
    int sum;
    check_init();
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, 3);
    MPI_Finalize();
}

/* Rank 2 exits while the others go on, for longer than a lost connection takes to end a job. */
static void uneven(void) {
    if (rank == 0) alone(), alone();
    if (rank != 2) part(gather(FIRST_TWO));
    world();
    if (rank == 1) alone();
    part(gather(ALL));
    if (rank == 2) return;
    Team team = gather(FIRST_TWO);
    for (int i = 0; i < 30; i++) usleep(100000), MPI_Barrier(team.comm);
    part(team);
}

/* The others wait for rank 0 in the world, while it is between a session and MPI_Init. */
static void slow_between(void) {
    part(gather(ALL));
    if (rank == 0) sleep(5);
    world();
}

/* Rank 0 has left the session by the time that rank 1 receives. */
static void last_messages(void) {
    Team team = gather(ALL);
    MPI_Request request;
    if (rank == 1) usleep(300000);
    FOR_EACH_SIZE(bytes) {
        unsigned char *data = rank == 0 ? patterned(bytes, 3) : blank(bytes);
        if (rank == 0) MPI_Isend(data, bytes, MPI_BYTE, 1, 0, team.comm, &request), MPI_Request_free(&request);
        if (rank == 1) MPI_Recv(data, bytes, MPI_BYTE, 0, 0, team.comm, MPI_STATUS_IGNORE), expect_pattern(data, bytes, 3);
    }
    part(team);
}

/* Rank 1 has gone on to the world by the time that rank 0 sends. */
static void unreceived(void) {
    Team team = gather(ALL);
    MPI_Request request;
    if (rank == 0) usleep(300000);
    MPI_Isend(blank(LONG), LONG, MPI_BYTE, (rank + 1) % ALL, 0, team.comm, &request);
    part(team);
    world();
}

/* Rank 2 never starts MPI, and rank 1 only once rank 0 has had a session. */
static void absent(void) {
    if (rank == 0) alone(), fclose(fopen("mark", "w"));
    while (access("mark", F_OK) != 0) usleep(10000);
    if (rank != 2) part(gather(FIRST_TWO));
}

/* This one can never finish. */
static void in_vain(void) {
    if (rank != 2) part(gather(ALL));
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*act)(void);
    } scenes[] = {{"uneven", uneven},         {"slow-between", slow_between}, {"last-messages", last_messages},
                  {"unreceived", unreceived}, {"absent", absent},             {"in-vain", in_vain}};
    int scene = 0;
    const char *own = getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("PMIX_RANK");
    CHECK(argc == 2 && own);
    rank = atoi(own);
    while (strcmp(scenes[scene].name, argv[1]) != 0) CHECK(++scene < LENGTH(scenes));
    scenes[scene].act();
}
