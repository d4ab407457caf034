/* The combined calls, MPI_PROC_NULL, and messages to oneself.
 * ranks: 1 2 3
 * scope: standard
 */
#include "pattern.h"

static void shift_round_the_ring(int bytes) {
    int to = next_rank(), from = previous_rank();
    unsigned char *out = patterned(bytes, rank), *in = blank(bytes);
    MPI_Status status;
    MPI_Request request;
    MPI_Sendrecv(out, bytes, MPI_BYTE, to, 1, in, bytes, MPI_BYTE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &status);
    expect_status(&status, from, 1, bytes);
    expect_pattern(in, bytes, from);

    MPI_Sendrecv_replace(in, bytes, MPI_BYTE, from, 2, to, 2, MPI_COMM_WORLD, &status);
    expect_status(&status, to, 2, bytes);
    expect_pattern(in, bytes, rank);

    MPI_Isendrecv(out, bytes, MPI_BYTE, to, 3, in, bytes, MPI_BYTE, from, 3, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_pattern(in, bytes, from);

    MPI_Isendrecv_replace(in, bytes, MPI_BYTE, from, 4, to, 4, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_pattern(in, bytes, rank);

    MPI_Sendrecv(fill(out, bytes, 77), bytes, MPI_BYTE, 0, 5, in, bytes, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_SELF, &status);
    expect_status(&status, 0, 5, bytes);
    expect_pattern(in, bytes, 77);
    free(out), free(in);
}

static void the_null_process_completes_at_once(void) {
    int value = 7, found;
    MPI_Status status;
    MPI_Request request;
    MPI_Message message;
    MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Bsend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    expect_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);

    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request);
    MPI_Test(&request, &found, MPI_STATUS_IGNORE);
    CHECK(found);

    MPI_Iprobe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, &found, &status);
    CHECK(found);
    expect_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);

    MPI_Mprobe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, &status);
    CHECK(message == MPI_MESSAGE_NULL);
    expect_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    CHECK_EQ(value, 7);

    int to = rank + 1 < size ? rank + 1 : MPI_PROC_NULL, from = rank ? rank - 1 : MPI_PROC_NULL;
    value = rank;
    MPI_Sendrecv_replace(&value, 1, MPI_INT, to, 6, from, 6, MPI_COMM_WORLD, &status);
    CHECK_EQ(value, rank ? rank - 1 : 0);
    CHECK_EQ(status.MPI_SOURCE, from);
}

static void the_largest_tag_works(void) {
    int *largest, found;
    MPI_Status status;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest, &found);
    CHECK(found && *largest >= 32767);
    MPI_Sendrecv(NULL, 0, MPI_INT, next_rank(), *largest, NULL, 0, MPI_INT, previous_rank(), MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    expect_status(&status, previous_rank(), *largest, 0);
}

int main(void) {
    check_init();
    FOR_EACH_SIZE(bytes) shift_round_the_ring(bytes);
    the_null_process_completes_at_once();
    the_largest_tag_works();
    return MPI_Finalize();
}
