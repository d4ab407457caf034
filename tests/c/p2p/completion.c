/* The wait and test families on active, inactive and null requests; cancelling; freeing a request in flight.
 * ranks: 1 2
 * scope: standard
 */
#include "pattern.h"

enum { COUNT = 6 };
enum Way { WAITANY, TESTANY, WAITSOME, TESTSOME, WAYS };

/* Completes at least one request, or returns MPI_UNDEFINED when none is active. */
static int complete(enum Way way, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int count = 0, done = 0;
    if (way == WAITANY) MPI_Waitany(COUNT, requests, indices, statuses);
    if (way == WAITSOME) MPI_Waitsome(COUNT, requests, &count, indices, statuses);
    while (way == TESTANY && !done) MPI_Testany(COUNT, requests, indices, &done, statuses);
    while (way == TESTSOME && !count) MPI_Testsome(COUNT, requests, &count, indices, statuses);
    return way >= WAITSOME ? count : indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
}

static void each_completes_once(enum Way way) {
    MPI_Request requests[COUNT] = {MPI_REQUEST_NULL};
    MPI_Status statuses[COUNT];
    int values[COUNT], indices[COUNT], seen = 0, done;
    MPI_Recv_init(&values[1], 1, MPI_INT, 0, 99, MPI_COMM_WORLD, &requests[1]);
    MPI_Recv_init(&values[2], 1, MPI_INT, previous_rank(), 2, MPI_COMM_WORLD, &requests[2]);
    MPI_Start(&requests[2]);
    for (int i = 3; i < COUNT; i++) MPI_Irecv(&values[i], 1, MPI_INT, previous_rank(), i, MPI_COMM_WORLD, &requests[i]);
    MPI_Testany(COUNT, requests, indices, &done, MPI_STATUS_IGNORE);
    CHECK(!done && indices[0] == MPI_UNDEFINED);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = COUNT - 1; i >= 2; i--) MPI_Send(&i, 1, MPI_INT, next_rank(), i, MPI_COMM_WORLD);

    for (int count; (count = complete(way, requests, indices, statuses)) != MPI_UNDEFINED;)
        for (int i = 0; i < count; i++) {
            expect_status(&statuses[i], previous_rank(), indices[i], sizeof(int));
            CHECK_EQ(values[indices[i]], indices[i]);
            CHECK_EQ(requests[indices[i]] == MPI_REQUEST_NULL, indices[i] != 2);
            seen += 1 << indices[i];
        }
    CHECK_EQ(seen, (1 << COUNT) - 4);

    MPI_Waitall(COUNT, requests, statuses);
    for (int i = 0; i < COUNT; i++) expect_status(&statuses[i], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    MPI_Request_free(&requests[1]), MPI_Request_free(&requests[2]);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void testall_changes_nothing_until_all_are_done(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int values[2], done;
    for (int i = 0; i < 2; i++) MPI_Irecv(&values[i], 1, MPI_INT, 0, i, MPI_COMM_SELF, &requests[i]);
    for (int i = 0; i < 2; i++) {
        MPI_Send(&i, 1, MPI_INT, 0, i, MPI_COMM_SELF);
        do MPI_Request_get_status(requests[i], &done, &statuses[i]);
        while (!done);
        expect_status(&statuses[i], 0, i, sizeof(int));
        MPI_Testall(2, requests, &done, statuses);
        CHECK_EQ(done, i);
        CHECK_EQ(requests[0] == MPI_REQUEST_NULL, i);
    }
    expect_status(&statuses[0], 0, 0, sizeof(int));
}

static int cancel(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void a_receive_cancels_until_it_is_matched(void) {
    MPI_Request wild, persistent, late;
    int never = -1, value = -1, done;
    MPI_Irecv(&never, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &wild);
    MPI_Recv_init(&value, 1, MPI_INT, previous_rank(), 3, MPI_COMM_WORLD, &persistent);
    MPI_Start(&persistent);
    CHECK(cancel(&persistent) && cancel(&wild));
    MPI_Start(&persistent);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(&rank, 1, MPI_INT, next_rank(), 3, MPI_COMM_WORLD);
    MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    CHECK(never == -1 && value == previous_rank());
    MPI_Request_free(&persistent);

    MPI_Irecv(&value, 1, MPI_INT, previous_rank(), 3, MPI_COMM_WORLD, &late);
    MPI_Send(&size, 1, MPI_INT, next_rank(), 3, MPI_COMM_WORLD);
    do MPI_Request_get_status(late, &done, MPI_STATUS_IGNORE);
    while (!done);
    CHECK(!cancel(&late) && value == size);
}

static void a_freed_send_still_arrives(int bytes) {
    unsigned char *out = patterned(bytes, rank), *in = blank(bytes);
    MPI_Request send;
    MPI_Isend(out, bytes, MPI_BYTE, next_rank(), 4, MPI_COMM_WORLD, &send);
    MPI_Request_free(&send);
    CHECK(send == MPI_REQUEST_NULL);
    MPI_Recv(in, bytes, MPI_BYTE, previous_rank(), 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect_pattern(in, bytes, previous_rank());
    /* Only a reply shows that a freed send has ended. */
    MPI_Sendrecv(NULL, 0, MPI_BYTE, previous_rank(), 5, NULL, 0, MPI_BYTE, next_rank(), 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    free(out), free(in);
}

int main(void) {
    check_init();
    for (enum Way way = 0; way < WAYS; way++) each_completes_once(way);
    testall_changes_nothing_until_all_are_done();
    a_receive_cancels_until_it_is_matched();
    FOR_EACH_SIZE(bytes) a_freed_send_still_arrives(bytes);
    return MPI_Finalize();
}
