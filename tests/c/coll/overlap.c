/* Collectives that are under way together: with each other, with messages, and with a rank that is late.
 * ranks: 2 4
 * scope: standard
 */
#include "coll.h"

enum { CALLS = 12 };

static Array terms(int count, int call) {
    Array array = array_strided(count, 1);
    for (int i = 0; i < count; i++) *at(array, i) = value(0, rank, call, i);
    array_load(array);
    return array;
}

static void expect_sums(Array array, int count, int call) {
    for (int i = 0; i < count; i++) {
        *at(array, i) = 0;
        for (int r = 0; r < size; r++) *at(array, i) += value(0, r, call, i);
    }
}

static int count_of(int call) { return call % 3 ? call : 50000; }

/* Blocking calls run between them, and one rank sleeps before it waits. Datatypes are freed while in use. */
static void outstanding(void) {
    MPI_Request requests[CALLS];
    Array arrays[CALLS];
    for (int c = 0; c < CALLS; c++) {
        arrays[c] = terms(count_of(c), c);
        if (c % 2) {
            MPI_Datatype whole;
            MPI_Type_vector(count_of(c), 1, 1, MPI_INT, &whole);
            MPI_Type_commit(&whole);
            MPI_Ibcast(arrays[c].data, 1, whole, c % size, MPI_COMM_WORLD, &requests[c]);
            MPI_Type_free(&whole);
        } else {
            MPI_Iallreduce(MPI_IN_PLACE, arrays[c].data, count_of(c), MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[c]);
        }
        if (c % 4 == 3) MPI_Barrier(MPI_COMM_WORLD);
    }
    if (rank == turn % size) usleep(20000);
    for (int i = 0; i < CALLS; i++) {
        int c = rank % 2 ? i : CALLS - 1 - i;
        MPI_Wait(&requests[c], MPI_STATUS_IGNORE);
        if (c % 2 == 0) expect_sums(arrays[c], count_of(c), c);
        for (int k = 0; c % 2 && k < count_of(c); k++) *at(arrays[c], k) = value(0, c % size, c, k);
        array_verify("outstanding", arrays[c]);
    }
}

/* Each start reads the buffer anew, and ranks start the requests in different orders. */
static void restarted(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    Array arrays[2] = {terms(100, 0), terms(100, 1)};
    for (int c = 0; c < 2; c++)
        MPI_Allreduce_init(MPI_IN_PLACE, arrays[c].data, 100, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[c]);
    for (int round = 0; round < 5; round++, turn++) {
        for (int c = 0; c < 2; c++) {
            for (int i = 0; i < 100; i++) *at(arrays[c], i) = value(0, rank, c, i);
            array_load(arrays[c]);
            expect_sums(arrays[c], 100, c);
        }
        MPI_Start(&requests[rank % 2]);
        MPI_Start(&requests[1 - rank % 2]);
        MPI_Waitall(2, requests, statuses);
    }
    for (int c = 0; c < 2; c++) MPI_Request_free(&requests[c]), array_verify("restarted", arrays[c]);
}

/* A wildcard receive takes nothing of a collective's, and a rank inside one still serves its messages. */
static void beside_messages(void) {
    enum { LONG = 200000 };
    Array message = terms(LONG, 0);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(message.data, LONG, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    int one = 1, all[64];
    MPI_Gather(&one, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Ssend(message.data, LONG, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; rank == 0 && i < LONG; i++) *at(message, i) = value(0, 1, 0, i);
    array_verify("beside messages", message);
}

/* A root that need not wait gets far ahead of a late reader, and must not overwrite what is unread. */
static void running_ahead(int count) {
    int *data = malloc(count * sizeof *data);
    if (rank == size - 1) usleep(20000);
    for (int call = 0; call < 700; call++) {
        data[0] = data[count - 1] = rank ? -1 : call;
        MPI_Bcast(data, count, MPI_INT, 0, MPI_COMM_WORLD);
        CHECK(data[0] == call && data[count - 1] == call);
    }
    free(data);
}

int main(int argc, char **argv) {
    coll_init(argc, argv);
    CHECK(size <= 64);
    for (int round = 0; round < 4; round++, turn++) outstanding(), beside_messages();
    restarted();
    running_ahead(1);
    running_ahead(3001);
    return MPI_Finalize();
}
