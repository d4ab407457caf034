/* A rank's messages to itself keep their order, whichever way each size takes and whenever its receive is posted.
 * ranks: 1 2
 * scope: standard
 */
#include "pattern.h"

static const int SIZES[] = {8, 6000, 8, 8, 20000, 70000, 5000, 0, 32768, 1000};
enum { COUNT = LENGTH(SIZES), ROOM = 70000 };

int main(void) {
    check_init();
    for (int early = 0; early <= COUNT; early++) {
        MPI_Request sends[COUNT], receives[COUNT];
        MPI_Status status;
        unsigned char *out[COUNT], *in[COUNT];
        for (int i = 0; i < COUNT; i++) out[i] = patterned(SIZES[i], i + early), in[i] = blank(ROOM);
        for (int i = 0; i < early; i++) MPI_Irecv(in[i], ROOM, MPI_BYTE, rank, MPI_ANY_TAG, MPI_COMM_WORLD, receives + i);
        for (int i = 0; i < COUNT; i++) MPI_Isend(out[i], SIZES[i], MPI_BYTE, rank, i, MPI_COMM_WORLD, sends + i);
        for (int i = 0; i < COUNT; i++) {
            if (i < early) MPI_Wait(receives + i, &status);
            else MPI_Recv(in[i], ROOM, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
            expect_status(&status, rank, i, SIZES[i]);
            expect_pattern(in[i], SIZES[i], i + early);
        }
        MPI_Waitall(COUNT, sends, MPI_STATUSES_IGNORE);
        for (int i = 0; i < COUNT; i++) free(out[i]), free(in[i]);
    }
    for (int i = 0; i < COUNT; i++) {
        MPI_Status status;
        unsigned char *out = patterned(SIZES[i], i), *in = blank(ROOM);
        MPI_Sendrecv(out, SIZES[i], MPI_BYTE, rank, i, in, ROOM, MPI_BYTE, rank, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        expect_status(&status, rank, i, SIZES[i]);
        expect_pattern(in, SIZES[i], i);
        free(out), free(in);
    }
    return MPI_Finalize();
}
