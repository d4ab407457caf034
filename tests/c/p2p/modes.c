/* Each send mode in its blocking, nonblocking and persistent form, and what each mode promises.
 * ranks: 1 2 3
 * scope: standard
 */
#include "pattern.h"

typedef int Blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Requesting(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
static Blocking *const blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
static Requesting *const immediate[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
static Requesting *const persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
enum Form { BLOCKING, IMMEDIATE, PERSISTENT, FORMS };

static void send_in(enum Form form, int mode, int bytes) {
    unsigned char *out = blank(bytes), *in = blank(bytes);
    MPI_Request send, receive;
    MPI_Status status;
    MPI_Recv_init(in, bytes, MPI_BYTE, previous_rank(), mode, MPI_COMM_WORLD, &receive);
    if (form == PERSISTENT) persistent[mode](out, bytes, MPI_BYTE, next_rank(), mode, MPI_COMM_WORLD, &send);
    for (int round = 0; round < 2; round++) {
        fill(out, bytes, rank + round);
        MPI_Start(&receive);
        MPI_Barrier(MPI_COMM_WORLD);
        if (form == BLOCKING) blocking[mode](out, bytes, MPI_BYTE, next_rank(), mode, MPI_COMM_WORLD);
        if (form == IMMEDIATE) immediate[mode](out, bytes, MPI_BYTE, next_rank(), mode, MPI_COMM_WORLD, &send);
        if (form == PERSISTENT) MPI_Startall(1, &send);
        if (form != BLOCKING) MPI_Wait(&send, MPI_STATUS_IGNORE);
        memset(out, 0, bytes); /* A finished send needs its buffer no more. */
        MPI_Wait(&receive, &status);
        expect_status(&status, previous_rank(), mode, bytes);
        expect_pattern(in, bytes, previous_rank() + round);
    }
    if (form == PERSISTENT) MPI_Request_free(&send);
    MPI_Request_free(&receive);
    free(out), free(in);
}

static void synchronous_send_waits_for_the_receive(int bytes) {
    unsigned char *out = patterned(bytes, rank), *in = blank(bytes);
    MPI_Request send;
    int done;
    MPI_Issend(out, bytes, MPI_BYTE, next_rank(), 9, MPI_COMM_WORLD, &send);
    MPI_Probe(previous_rank(), 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(in, bytes, MPI_BYTE, previous_rank(), 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    expect_pattern(in, bytes, previous_rank());
    free(out), free(in);
}

static void buffered_send_waits_for_nothing(int bytes) {
    unsigned char *data = blank(bytes);
    for (int i = 0; i < 3; i++) MPI_Bsend(fill(data, bytes, rank + i), bytes, MPI_BYTE, next_rank(), 8, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 3; i++) {
        MPI_Recv(data, bytes, MPI_BYTE, previous_rank(), 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect_pattern(data, bytes, previous_rank() + i);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    free(data);
}

int main(void) {
    check_init();
    int room = 6 * (protocol_sizes[LENGTH(protocol_sizes) - 1] + MPI_BSEND_OVERHEAD), detached_room;
    void *attached = malloc(room), *detached;
    MPI_Buffer_attach(attached, room);
    FOR_EACH_SIZE(bytes) {
        for (int mode = 0; mode < LENGTH(blocking); mode++)
            for (enum Form form = 0; form < FORMS; form++) send_in(form, mode, bytes);
        synchronous_send_waits_for_the_receive(bytes);
        buffered_send_waits_for_nothing(bytes);
    }
    MPI_Buffer_detach(&detached, &detached_room);
    CHECK(detached == attached && detached_room == room);
    return MPI_Finalize();
}
