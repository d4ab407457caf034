/* Messages never overtake each other, whatever their sizes and whichever wildcards receive them.
 * ranks: 2 3 5
 * scope: standard
 */
#include "pattern.h"

enum { MESSAGES = 60, TAGS = 3, LARGEST = 600000 };

static int size_of(int number, int source) { return protocol_sizes[(number * 7 + source) % LENGTH(protocol_sizes)]; }

/* Rank 0 receives with changing wildcards, and knows from the status which message must have matched. */
static void unexpected_messages_match_oldest_first(void) {
    if (rank) {
        MPI_Request requests[MESSAGES];
        unsigned char *data[MESSAGES];
        for (int i = 0; i < MESSAGES; i++) {
            data[i] = patterned(size_of(i, rank), i);
            MPI_Isend(data[i], size_of(i, rank), MPI_BYTE, 0, i % TAGS, MPI_COMM_WORLD, &requests[i]);
        }
        for (int i = 0; i < MESSAGES; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE), free(data[i]);
        return;
    }
    char(*taken)[MESSAGES] = calloc(size, MESSAGES);
    unsigned char *in = blank(LARGEST);
    for (int left = MESSAGES * (size - 1); left; left--) {
        int source, number;
        do source = 1 + rand() % (size - 1), number = rand() % MESSAGES;
        while (taken[source][number]);
        int tag = rand() % 2 ? MPI_ANY_TAG : number % TAGS;
        MPI_Status status;
        MPI_Recv(in, LARGEST, MPI_BYTE, rand() % 2 ? MPI_ANY_SOURCE : source, tag, MPI_COMM_WORLD, &status);
        source = status.MPI_SOURCE;
        for (number = 0; taken[source][number] || (tag != MPI_ANY_TAG && number % TAGS != tag);) CHECK(++number < MESSAGES);
        taken[source][number] = 1;
        expect_status(&status, source, number % TAGS, size_of(number, source));
        expect_pattern(in, size_of(number, source), number);
        memset(in, UNTOUCHED, size_of(number, source));
    }
    free(taken), free(in);
}

static void posted_receives_match_oldest_first(void) {
    MPI_Request requests[MESSAGES];
    int values[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        int source = rand() % 2 ? MPI_ANY_SOURCE : previous_rank(), tag = rand() % 2 ? MPI_ANY_TAG : 5;
        MPI_Irecv(&values[i], 1, MPI_INT, source, tag, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < MESSAGES; i++) MPI_Send(&i, 1, MPI_INT, next_rank(), 5, MPI_COMM_WORLD);
    for (int i = MESSAGES; i--;) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(values[i], i);
    }
}

static void communicators_do_not_mix(void) {
    MPI_Comm other;
    MPI_Request sends[2], receive;
    int out[2] = {10, 20}, in[2], done;
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    MPI_Irecv(&in[0], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &receive);
    MPI_Isend(&out[1], 1, MPI_INT, next_rank(), 0, other, &sends[1]);
    MPI_Recv(&in[1], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, other, MPI_STATUS_IGNORE);
    MPI_Test(&receive, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Isend(&out[0], 1, MPI_INT, next_rank(), 0, MPI_COMM_WORLD, &sends[0]);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) {
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
        CHECK_EQ(in[i], out[i]);
    }
    MPI_Comm_free(&other);
}

int main(void) {
    check_init();
    srand(rank + 1);
    unexpected_messages_match_oldest_first();
    MPI_Barrier(MPI_COMM_WORLD);
    posted_receives_match_oldest_first();
    MPI_Barrier(MPI_COMM_WORLD);
    communicators_do_not_mix();
    return MPI_Finalize();
}
