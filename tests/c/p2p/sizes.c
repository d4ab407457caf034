/* Every size to 300 bytes and sizes around each power of two to 8 MiB, at odd addresses, expected and unexpected.
 * ranks: 1 2
 * scope: standard
 */
#include "pattern.h"

static void exchange(int bytes, int expected) {
    int shift = bytes % 7;
    unsigned char *out = blank(bytes + shift), *in = blank(bytes + 3);
    fill(out + shift, bytes, bytes + rank);
    MPI_Request send, receive;
    MPI_Status status;
    if (expected) {
        MPI_Irecv(in + 3, bytes + 1, MPI_BYTE, previous_rank(), 1, MPI_COMM_WORLD, &receive);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Send(out + shift, bytes, MPI_BYTE, next_rank(), 1, MPI_COMM_WORLD);
        MPI_Wait(&receive, &status);
    } else {
        MPI_Isend(out + shift, bytes, MPI_BYTE, next_rank(), 1, MPI_COMM_WORLD, &send);
        MPI_Probe(previous_rank(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(in + 3, bytes, MPI_BYTE, previous_rank(), 1, MPI_COMM_WORLD, &status);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    expect_status(&status, previous_rank(), 1, bytes);
    expect_pattern(in + 3, bytes, bytes + previous_rank());
    CHECK_EQ(in[2], UNTOUCHED);
    free(out), free(in);
}

int main(void) {
    check_init();
    for (int expected = 0; expected < 2; expected++) {
        for (int bytes = 0; bytes <= 300; bytes += check_small() ? 23 : 1) exchange(bytes, expected);
        for (int power = 512; power <= (check_small() ? 1 << 20 : 8 << 20); power *= 2)
            for (int bytes = power - 1; bytes <= power + 1; bytes++) exchange(bytes, expected);
    }
    return MPI_Finalize();
}
