/* Intercommunicators between the even and the odd ranks, and what can be made from them.
 * ranks: 2 3 5
 * scope: standard
 */
#include "members.h"

int main(void) {
    check_init();
    MPI_Comm half, inter, made;
    MPI_Request request;
    int side = rank % 2, ours[size], theirs[size], all[size];
    int our_count = every(side, 2, ours), their_count = every(1 - side, 2, theirs);
    MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
    MPI_Intercomm_create(half, our_count - 1, MPI_COMM_WORLD, theirs[their_count - 1], 5, &inter);

    MPI_Comm_dup(inter, &made);
    CHECK(compared(made, inter) == MPI_CONGRUENT && compared(made, half) == MPI_UNEQUAL);
    check_and_free(&made, their_count, theirs);
    MPI_Comm_idup(inter, &made, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_and_free(&made, their_count, theirs);

    for (int first = 0; first < 2; first++) {
        MPI_Intercomm_merge(inter, side != first, &made);
        every(1 - first, 2, all + every(first, 2, all));
        check_and_free(&made, size, all);
    }

    /* Pairs, and an even rank with no partner gets nothing. */
    MPI_Comm_split(inter, rank / 2, 0, &made);
    if ((rank ^ 1) < size) check_and_free(&made, 1, (int[]){rank ^ 1});
    CHECK(made == MPI_COMM_NULL);
    MPI_Comm_create(inter, group_of(1, &side), &made);
    if (rank < 2) check_and_free(&made, 1, (int[]){1 - side});
    CHECK(made == MPI_COMM_NULL);

    /* The leaders may be in touch through an intercommunicator. */
    MPI_Intercomm_create(half, 0, inter, 0, 6, &made);
    check_and_free(&made, their_count, theirs);
    MPI_Intercomm_create_from_groups(group_of(our_count, ours), 0, group_of(their_count, theirs), 0, "halves",
                                     MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made);
    check_and_free(&made, their_count, theirs);

#ifdef RANKWIRE /* MPICH's wheel cannot open a port. */
    /* Or through a port, which across hosts is on the last one. */
    char port[MPI_MAX_PORT_NAME];
    int owner = size - 1, accepts = side == owner % 2;
    if (rank == owner) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, owner, MPI_COMM_WORLD);
    (accepts ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, accepts ? our_count - 1 : 0, half, &made);
    check_and_free(&made, their_count, theirs);
    if (rank == owner) MPI_Close_port(port);
#endif
    check_and_free(&inter, their_count, theirs);
    MPI_Finalize();
}
