/* A probe leaves its message in place; a matched probe takes it out of everyone else's reach.
 * ranks: 1 2 3
 * scope: standard
 */
#include "pattern.h"

static void probe_three_messages(int bytes) {
    unsigned char *out[3], *in = blank(bytes);
    MPI_Request sends[3], receive;
    MPI_Message first, second;
    MPI_Status status;
    int found, from = previous_rank();
    for (int i = 0; i < 3; i++) {
        out[i] = patterned(bytes, i);
        (i ? MPI_Isend : MPI_Issend)(out[i], bytes, MPI_BYTE, next_rank(), 10 + i, MPI_COMM_WORLD, &sends[i]);
    }
    do MPI_Iprobe(MPI_ANY_SOURCE, 12, MPI_COMM_WORLD, &found, &status);
    while (!found);
    expect_status(&status, from, 12, bytes);
    for (int again = 0; again < 2; again++) {
        MPI_Probe(from, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        expect_status(&status, from, 10, bytes);
    }
    MPI_Improbe(from, 13, MPI_COMM_WORLD, &found, &first, &status);
    CHECK(!found);

    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &first, &status);
    expect_status(&status, from, 10, bytes);
    MPI_Iprobe(from, 10, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Improbe(from, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &second, &status);
    CHECK(found);
    expect_status(&status, from, 11, bytes);

    MPI_Recv(in, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    expect_status(&status, from, 12, bytes);
    expect_pattern(in, bytes, 2);
    MPI_Imrecv(in, bytes, MPI_BYTE, &second, &receive);
    MPI_Wait(&receive, &status);
    expect_status(&status, from, 11, bytes);
    expect_pattern(in, bytes, 1);
    MPI_Mrecv(in, bytes, MPI_BYTE, &first, &status);
    expect_status(&status, from, 10, bytes);
    expect_pattern(in, bytes, 0);
    CHECK(first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);

    for (int i = 0; i < 3; i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE), free(out[i]);
    free(in);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void) {
    check_init();
    FOR_EACH_SIZE(bytes) probe_three_messages(bytes);
    return MPI_Finalize();
}
