/* Short sends complete unmatched up to the limit, a flood past it leaves memory flat, and a receiver that needs a
 * paused sender's later message gets it.
 * ranks: 2
 * scope: rankwire
 * tags: heavy
 */
#include "check.h"

enum { WORDS = 2048, MIB = (1 << 20) / (WORDS * sizeof(int)) };
static int message[WORDS];

static void flood(int mebibytes) {
    for (int i = 0; i < mebibytes * MIB; i++) {
        message[0] = message[WORDS - 1] = rank == 0 ? i : -1;
        if (rank == 0) MPI_Send(message, WORDS, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(message, WORDS, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(message[0] == i && message[WORDS - 1] == i);
    }
}

static void send_all_before_any_is_received(int mebibytes) {
    if (rank == 0) flood(mebibytes);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) flood(mebibytes);
}

static void flood_a_receiver_that_only_polls(void) {
    long before = check_resident_kib(), held = 0;
    /* It polls until it has been holding the limit for a moment, and so has had the chance to take more. */
    for (int flag, polls_when_full = 0; rank == 1 && polls_when_full < 300; polls_when_full += held > 120 << 10) {
        MPI_Iprobe(0, 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        held = check_resident_kib() - before;
        if (held > 120 << 10) usleep(1000);
    }
    flood(400);
    if (check_resident_kib() - before > 200 << 10 || held > 200 << 10) FAIL("memory grew past 200 MiB");
}

int main(void) {
    check_init();
    if (!check_small()) flood_a_receiver_that_only_polls();
    send_all_before_any_is_received(check_small() ? 16 : 127);
    if (!check_small()) send_all_before_any_is_received(170);
    MPI_Finalize();
}
