/* Waiting on a cancelled send returns, and the message is then either wholly sent or never seen.
 * ranks: 1 2
 * scope: rankwire
 */
#include "pattern.h"

static void cancel_one(int bytes, int synchronous) {
    unsigned char *out = patterned(bytes, rank), *in = blank(bytes);
    MPI_Request send;
    MPI_Status status;
    int mine, theirs, found;
    (synchronous ? MPI_Issend : MPI_Isend)(out, bytes, MPI_BYTE, next_rank(), 1, MPI_COMM_WORLD, &send);
    MPI_Cancel(&send);
    MPI_Wait(&send, &status);
    MPI_Test_cancelled(&status, &mine);
    CHECK(mine || !synchronous);
    MPI_Sendrecv(&mine, 1, MPI_INT, next_rank(), 2, &theirs, 1, MPI_INT, previous_rank(), 2, MPI_COMM_WORLD, &status);
    MPI_Iprobe(previous_rank(), 1, MPI_COMM_WORLD, &found, &status);
    CHECK_EQ(found, !theirs);
    if (found) {
        MPI_Recv(in, bytes, MPI_BYTE, previous_rank(), 1, MPI_COMM_WORLD, &status);
        expect_pattern(in, bytes, previous_rank());
    }
    MPI_Barrier(MPI_COMM_WORLD);
    free(out), free(in);
}

int main(void) {
    check_init();
    FOR_EACH_SIZE(bytes) cancel_one(bytes, 0), cancel_one(bytes, 1);
    return MPI_Finalize();
}
