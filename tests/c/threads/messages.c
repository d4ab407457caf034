/* Threads send, probe and wait at once, and a blocked thread never holds up or misses a wake-up from another.
 * ranks: 1 2
 * scope: standard
 */
#include "threaded.h"

static int rounds;

static void exchange_on_own_tag(int thread) {
    for (int round = 0; round < rounds; round++) {
        int bytes = protocol_sizes[(round + thread) % LENGTH(protocol_sizes)] / 4;
        unsigned char *out = patterned(bytes, round + thread), *in = blank(bytes);
        MPI_Status status;
        MPI_Sendrecv(out, bytes, MPI_BYTE, next_rank(), thread, in, bytes, MPI_BYTE, MPI_ANY_SOURCE, thread, MPI_COMM_WORLD, &status);
        expect_status(&status, previous_rank(), thread, bytes);
        expect_pattern(in, bytes, round + thread);
        free(out), free(in);
    }
}

/* A token passes between the threads of one process, so each sleeping thread is woken by a local one. */
static void pass_a_token(int thread) {
    for (int round = 0, token = 0; round < rounds; round++) {
        if (thread) MPI_Recv(&token, 1, MPI_INT, 0, thread, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        CHECK_EQ(token++, round * THREADS + thread);
        MPI_Ssend(&token, 1, MPI_INT, 0, (thread + 1) % THREADS, MPI_COMM_SELF);
        if (!thread) MPI_Recv(&token, 1, MPI_INT, 0, thread, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
}

static _Atomic int received;

static void race_for_messages(int thread) {
    if (thread == 0) {
        for (int i = 0; i < rounds * (THREADS - 1); i++) {
            unsigned char *out = patterned(i * 97, i);
            MPI_Send(out, i * 97, MPI_BYTE, next_rank(), i, MPI_COMM_WORLD);
            free(out);
        }
        return;
    }
    for (int round = 0; round < rounds; round++) {
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
        unsigned char *in = blank(status.MPI_TAG * 97);
        MPI_Mrecv(in, status.MPI_TAG * 97, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        expect_pattern(in, status.MPI_TAG * 97, status.MPI_TAG);
        received += status.MPI_TAG;
        free(in);
    }
}

static MPI_Request hopeless, to_cancel;

static void cancel_another_threads_wait(int thread) {
    MPI_Status status;
    int cancelled;
    if (thread == 0) usleep(50000), MPI_Cancel(&to_cancel);
    if (thread != 1) return;
    MPI_Wait(&hopeless, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

int main(void) {
    init_for_threads();
    rounds = check_small() ? 10 : 200;
    on_each_thread(exchange_on_own_tag);
    on_each_thread(pass_a_token);
    on_each_thread(race_for_messages);
    int messages = rounds * (THREADS - 1);
    CHECK_EQ(received, messages * (messages - 1) / 2);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &hopeless);
    to_cancel = hopeless;
    on_each_thread(cancel_another_threads_wait);
    return MPI_Finalize();
}
