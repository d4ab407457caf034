/* Buffered sends: the buffers of the process, a session and a communicator, automatic buffering, and flushing.
 * ranks: 2
 * scope: rankwire
 */
#include "check.h"

enum { COUNT = 100000, MESSAGES = 3 };
static int data[COUNT];
static char space[MESSAGES * (sizeof data + MPI_BSEND_OVERHEAD)];

/* Rank 0 sends and overwrites its data before rank 1 posts any receive. */
static void send_ahead(MPI_Comm comm) {
    for (int i = 0; rank == 0 && i < MESSAGES; i++) {
        data[COUNT - 1] = i;
        CHECK_EQ(MPI_Bsend(data, COUNT, MPI_INT, 1, 0, comm), MPI_SUCCESS);
    }
    data[COUNT - 1] = -1;
}

static void receive(MPI_Comm comm) {
    MPI_Barrier(comm);
    for (int i = 0; rank == 1 && i < MESSAGES; i++) {
        MPI_Recv(data, COUNT, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(data[COUNT - 1], i);
    }
}

/* A session's buffer serves the communicators that derive from it, however distantly. */
static void through_a_session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm parent, child;
    void *address;
    MPI_Count bytes;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "buffered", MPI_INFO_NULL, MPI_ERRORS_RETURN, &parent);
    MPI_Comm_dup(parent, &child);
    MPI_Session_attach_buffer_c(session, space, sizeof space);
    send_ahead(child);
    receive(child);
    MPI_Session_detach_buffer_c(session, &address, &bytes);
    CHECK(address == space && bytes == sizeof space);
    MPI_Comm_free(&child), MPI_Comm_free(&parent), MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(void) {
    check_init();
    MPI_Comm comm;
    MPI_Request request;
    void *address;
    int bytes;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Bsend(data, COUNT, MPI_INT, 1 - rank, 0, comm), MPI_ERR_BUFFER);

    MPI_Buffer_attach(space, sizeof space);
    for (int round = 0; round < 3; round++) {
        send_ahead(comm);
        receive(comm);
        MPI_Buffer_flush();
    }
    MPI_Buffer_detach(&address, &bytes);
    CHECK(address == space && bytes == sizeof space);

    MPI_Comm_attach_buffer(comm, space, sizeof data - 1);
    CHECK_ERROR(MPI_Bsend(data, COUNT, MPI_INT, 1 - rank, 0, comm), MPI_ERR_BUFFER);
    MPI_Comm_detach_buffer(comm, &address, &bytes);

    MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0);
    send_ahead(comm);
    MPI_Comm_iflush_buffer(comm, &request);
    receive(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_detach_buffer(comm, &address, &bytes);
    CHECK(address == MPI_BUFFER_AUTOMATIC);

    through_a_session();

    /* MPI_Finalize delivers what is still buffered. */
    MPI_Buffer_attach(space, sizeof space);
    send_ahead(MPI_COMM_WORLD);
    receive(MPI_COMM_WORLD);
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}
