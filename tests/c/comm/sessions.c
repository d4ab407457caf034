/* Sessions: by themselves, one after another, beside the world model, and after it.
 * ranks: 1 3
 * scope: rankwire
 */
#include "check.h"

static MPI_Session opened(void) {
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    return session;
}

static void use_and_close(MPI_Session session) {
    MPI_Group group;
    MPI_Comm comm;
    char name[MPI_MAX_PSET_NAME_LEN];
    int length = 0, sum;
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, NULL);
    CHECK_EQ(length, sizeof "mpi://WORLD");
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, name);
    MPI_Group_from_session_pset(session, name, &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, size * (size - 1) / 2);
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    CHECK(session == MPI_SESSION_NULL);
}

int main(void) {
    int flag;
    for (int round = 0; round < 3; round++) use_and_close(opened());
    MPI_Initialized(&flag);
    CHECK(!flag);

    MPI_Session outlasting = opened();
    check_init();
    use_and_close(opened());
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    use_and_close(outlasting);
    use_and_close(opened());
}
