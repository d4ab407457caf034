/* A message that is too long gives MPI_ERR_TRUNCATE, writes nothing past the buffer and spoils no later message.
 * ranks: 1 2
 * scope: standard
 */
#include "pattern.h"

enum Way { UNEXPECTED, MATCHED, POSTED, IN_STATUS, WAYS };

static int is_synchronous;

static void truncate_to(int room, int bytes, enum Way way) {
    unsigned char *out = patterned(bytes, rank), *in = blank(room);
    MPI_Request send, receive;
    MPI_Message message;
    MPI_Status status;
    int from = previous_rank(), next;
    if (way >= POSTED) MPI_Irecv(in, room, MPI_BYTE, from, 1, MPI_COMM_WORLD, &receive);
    MPI_Barrier(MPI_COMM_WORLD);
    (is_synchronous ? MPI_Issend : MPI_Isend)(out, bytes, MPI_BYTE, next_rank(), 1, MPI_COMM_WORLD, &send);
    if (way == UNEXPECTED) {
        MPI_Probe(from, 1, MPI_COMM_WORLD, &status);
        CHECK_ERROR(MPI_Recv(in, room, MPI_BYTE, from, 1, MPI_COMM_WORLD, &status), MPI_ERR_TRUNCATE);
    } else if (way == MATCHED) {
        MPI_Mprobe(from, 1, MPI_COMM_WORLD, &message, &status);
        CHECK_ERROR(MPI_Mrecv(in, room, MPI_BYTE, &message, &status), MPI_ERR_TRUNCATE);
    } else if (way == POSTED) {
        CHECK_ERROR(MPI_Wait(&receive, &status), MPI_ERR_TRUNCATE);
    } else {
        CHECK_ERROR(MPI_Waitall(1, &receive, &status), MPI_ERR_IN_STATUS);
        CHECK_ERROR(status.MPI_ERROR, MPI_ERR_TRUNCATE);
    }
    CHECK(status.MPI_SOURCE == from && status.MPI_TAG == 1);
    expect_guard(in + room);
    CHECK_ERROR(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_ERROR(MPI_Sendrecv(&rank, 1, MPI_INT, next_rank(), 1, &next, 1, MPI_INT, from, 1, MPI_COMM_WORLD, &status), MPI_SUCCESS);
    CHECK_EQ(next, from);
    free(out), free(in);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    FOR_EACH_SIZE(bytes)
        for (enum Way way = 0; way < WAYS && bytes; way++)
            for (is_synchronous = 0; is_synchronous <= (bytes <= 4096); is_synchronous++)
                truncate_to(bytes - 1, bytes, way), truncate_to(4, bytes, way), truncate_to(0, bytes, way);
    return MPI_Finalize();
}
