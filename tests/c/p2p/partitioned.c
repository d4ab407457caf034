/* Partitioned communication, with different partition counts at the two ends.
 * ranks: 2 3
 * scope: standard
 */
#include "pattern.h"

enum { SEND_PARTS = 8, RECEIVE_PARTS = 2 };

static void transfer(int part_bytes) {
    int bytes = part_bytes * SEND_PARTS, arrived, last[] = {7, 5, 6};
    unsigned char *out = blank(bytes), *in = blank(bytes);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Psend_init(out, SEND_PARTS, part_bytes, MPI_BYTE, next_rank(), 3, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, RECEIVE_PARTS, bytes / RECEIVE_PARTS, MPI_BYTE, previous_rank(), 3, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(2, requests);
        MPI_Parrived(requests[1], 0, &arrived);
        CHECK(!arrived);
        MPI_Barrier(MPI_COMM_WORLD);
        fill(out, bytes, rank + round);
        MPI_Pready_list(LENGTH(last), last, requests[0]);
        MPI_Pready_range(1, 4, requests[0]);
        MPI_Pready(0, requests[0]);
        while (!arrived) MPI_Parrived(requests[1], 1, &arrived);
        CHECK_EQ(in[bytes - 1], pattern_at(bytes - 1, previous_rank() + round));
        MPI_Waitall(2, requests, statuses);
        CHECK_EQ(statuses[1].MPI_SOURCE, previous_rank());
        expect_pattern(in, bytes, previous_rank() + round);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    free(out), free(in);
}

/* Transfers match by tag, whatever the order of their making, and in order within a tag. */
static void matching(void) {
    enum { COUNT = 4 };
    int *largest, known, sent[COUNT], received[COUNT];
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest, &known);
    int far = 7 + *largest / 2 + 1, send_tags[] = {7, far, 7, far}, receive_tags[] = {far, far, 7, 7}, matches[] = {1, 3, 0, 2};
    MPI_Request requests[2 * COUNT];
    for (int i = 0; i < COUNT; i++) {
        sent[i] = i;
        MPI_Psend_init(&sent[i], 1, 1, MPI_INT, next_rank(), send_tags[i], MPI_COMM_WORLD, MPI_INFO_NULL, &requests[i]);
        MPI_Precv_init(&received[i], 1, 1, MPI_INT, previous_rank(), receive_tags[i], MPI_COMM_WORLD, MPI_INFO_NULL, &requests[COUNT + i]);
    }
    MPI_Startall(2 * COUNT, requests);
    for (int i = COUNT - 1; i >= 0; i--) MPI_Pready(0, requests[i]);
    MPI_Waitall(2 * COUNT, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(received[i], matches[i]);
    for (int i = 0; i < 2 * COUNT; i++) MPI_Request_free(&requests[i]);
}

/* Each partition is awaited, and answered, before the sender has made the next one ready. */
static void one_at_a_time(int part_bytes) {
    enum { PARTS = 3 };
    unsigned char *data = rank == 0 ? patterned(PARTS * part_bytes, 5) : blank(PARTS * part_bytes);
    MPI_Request request;
    MPI_Status status;
    if (rank == 0) MPI_Psend_init(data, 2 * PARTS, part_bytes / 2, MPI_BYTE, 1, 9, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, PARTS, part_bytes, MPI_BYTE, 0, 9, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    for (int part = PARTS - 1; part >= 0; part--) {
        int arrived = 0, last = (part + 1) * part_bytes - 1;
        if (rank == 0) {
            MPI_Pready(2 * part + 1, request), MPI_Pready(2 * part, request);
            MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            continue;
        }
        while (!arrived) MPI_Parrived(request, part, &arrived);
        CHECK_EQ(data[last], pattern_at(last, 5));
        if (part) MPI_Parrived(request, part - 1, &arrived);
        CHECK(!part || !arrived);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Wait(&request, &status);
    if (rank == 1) expect_status(&status, 0, 9, PARTS * part_bytes);
    expect_pattern(data, PARTS * part_bytes, 5);
    MPI_Request_free(&request);
    free(data);
}

int main(int argc, char **argv) {
    check_init();
    transfer(4), transfer(50000);
    matching();
    /* The standard does not promise this. */
    if (argc > 1 && rank < 2) one_at_a_time(16), one_at_a_time(700000);
    return MPI_Finalize();
}
