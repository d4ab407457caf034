/* A rank connects to another's port, and is refused if that is closed before, meanwhile, or by finalizing.
 * A caller that is not accepted in time gives up, and does not disturb the next.
 * ranks: 2
 * scope: rankwire
 */
#include "check.h"

static char port[MPI_MAX_PORT_NAME];

static void open_at_rank_0(void) {
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
}

/* Rank 0 stays inside MPI long enough to hear the caller. */
static void call_in_vain(void) {
    MPI_Comm other;
    if (rank == 1) CHECK_ERROR(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_ERR_PORT);
    for (int i = 0, flag; rank == 0 && i < 50; i++) usleep(1000), MPI_Iprobe(1, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
}

static void give_up_twice(void) {
    MPI_Comm other;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "timeout", "0.05");
    for (int i = 0; rank == 1 && i < 2; i++) CHECK_ERROR(MPI_Comm_connect(port, hints, 0, MPI_COMM_SELF, &other), MPI_ERR_PORT);
    MPI_Info_free(&hints);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void) {
    check_init();
    MPI_Comm other;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    open_at_rank_0();
    for (int round = 0, theirs; round < 2; round++) {
        give_up_twice();
        CHECK_EQ((rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_SUCCESS);
        MPI_Allreduce(&rank, &theirs, 1, MPI_INT, MPI_SUM, other);
        CHECK_EQ(theirs, 1 - rank);
        MPI_Comm_disconnect(&other);
    }
    call_in_vain();
    if (rank == 0) MPI_Close_port(port);
    call_in_vain();
    open_at_rank_0();
    call_in_vain();
    MPI_Finalize();
}
