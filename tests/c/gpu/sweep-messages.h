/* The sweep's point-to-point and packing cases. */

#define SEND(name, nonblocking) \
    MPI_Request receive; \
    MPI_Irecv(out, n, type, previous_rank(), 0, WORLD, &receive); \
    MPI_Barrier(WORLD); \
    if (form < 2) EITHER(name, in, n, type, next_rank(), 0, WORLD); \
    else if (form < 4) WAITED(EITHER(nonblocking, in, n, type, next_rank(), 0, WORLD, &request)); \
    else STARTED(EITHER(name##_init, in, n, type, next_rank(), 0, WORLD, &request)); \
    MPI_Wait(&receive, MPI_STATUS_IGNORE)

static void standard_send(void) { SEND(MPI_Send, MPI_Isend); }
static void synchronous_send(void) { SEND(MPI_Ssend, MPI_Issend); }
static void ready_send(void) { SEND(MPI_Rsend, MPI_Irsend); }

static void buffered_send(void) {
    int room = 8 * n + MPI_BSEND_OVERHEAD;
    void *attached;
    if (form < 3) EITHER(MPI_Buffer_attach, spare, room);
    else EITHER(MPI_Comm_attach_buffer, WORLD, spare, room);
    SEND(MPI_Bsend, MPI_Ibsend);
    if (form < 3) MPI_Buffer_detach(&attached, &room);
    else MPI_Comm_detach_buffer(WORLD, &attached, &room);
}

static void session_buffer(void) {
    int room = 8 * n + MPI_BSEND_OVERHEAD;
    void *attached;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "sweep", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    EITHER(MPI_Session_attach_buffer, session, spare, room);
    MPI_Bsend(in, n, type, 0, 0, comm);
    MPI_Recv(out, n, type, 0, 0, comm, MPI_STATUS_IGNORE);
    MPI_Session_detach_buffer(session, &attached, &room);
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
}

/* The message has arrived before it is received. */
static void receive(void) {
    MPI_Request send;
    MPI_Isend(in, n, type, next_rank(), 0, WORLD, &send);
    MPI_Probe(previous_rank(), 0, WORLD, MPI_STATUS_IGNORE);
    if (form < 2) EITHER(MPI_Recv, out, n, type, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    else if (form < 4) WAITED(EITHER(MPI_Irecv, out, n, type, previous_rank(), 0, WORLD, &request));
    else STARTED(EITHER(MPI_Recv_init, out, n, type, previous_rank(), 0, WORLD, &request));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void matched_receive(void) {
    MPI_Request send;
    MPI_Message message;
    MPI_Isend(in, n, type, next_rank(), 0, WORLD, &send);
    MPI_Mprobe(previous_rank(), 0, WORLD, &message, MPI_STATUS_IGNORE);
    if (form < 2) EITHER(MPI_Mrecv, out, n, type, &message, MPI_STATUS_IGNORE);
    else WAITED(EITHER(MPI_Imrecv, out, n, type, &message, &request));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

#define WITH_STATUS(name, nonblocking, ...) \
    (form < 2 ? EITHER(name, __VA_ARGS__, MPI_STATUS_IGNORE) : WAITED(EITHER(nonblocking, __VA_ARGS__, &request)))

static void send_and_receive(void) {
    WITH_STATUS(MPI_Sendrecv, MPI_Isendrecv, in, n, type, next_rank(), 0, out, n, type, previous_rank(), 0, WORLD);
    WITH_STATUS(MPI_Sendrecv_replace, MPI_Isendrecv_replace, third, n, type, next_rank(), 0, previous_rank(), 0, WORLD);
}

static void partitioned(void) {
    MPI_Request both[2];
    MPI_Status statuses[2];
    CALL(MPI_Psend_init, in, 2, n, type, next_rank(), 0, WORLD, MPI_INFO_NULL, both);
    CALL(MPI_Precv_init, out, 2, n, type, previous_rank(), 0, WORLD, MPI_INFO_NULL, both + 1);
    MPI_Startall(2, both);
    MPI_Pready(1, both[0]), MPI_Pready(0, both[0]);
    MPI_Waitall(2, both, statuses);
    MPI_Request_free(both), MPI_Request_free(both + 1);
}

static void packing(void) {
    MPI_Count positions[4] = {0};
    void *position = positions;
    EITHER(MPI_Pack, in, n, type, out, bytes, position, WORLD);
    EITHER(MPI_Unpack, out, bytes, position = positions + 1, third, n, type, WORLD);
    EITHER(MPI_Pack_external, "external32", in, n, type, out + 8 * n, bytes - 8 * n, position = positions + 2);
    EITHER(MPI_Unpack_external, "external32", out, bytes, position = positions + 3, third + n * extent, n, type);
}

static void absolute_addresses(void) {
    MPI_Aint address;
    MPI_Datatype absolute;
    CALL(MPI_Get_address, out, &address);
    MPI_Type_create_hindexed(1, &n, &address, type, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Sendrecv(in, n, type, next_rank(), 0, MPI_BOTTOM, 1, absolute, previous_rank(), 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&absolute);
}

static void enqueued(void) {
    MPIX_Stream stream;
    MPI_Comm comm;
    MPI_Request both[2];
    MPI_Status statuses[2];
    comm = communicator_of(gpu.stream, &stream);
    EITHER(MPIX_Irecv_enqueue, out, n, type, previous_rank(), 0, comm, both);
    EITHER(MPIX_Isend_enqueue, in, n, type, next_rank(), 1, comm, both + 1);
    EITHER(MPIX_Send_enqueue, in, n, type, next_rank(), 0, comm);
    EITHER(MPIX_Recv_enqueue, out + n * extent, n, type, previous_rank(), 1, comm, MPI_STATUS_IGNORE);
    MPIX_Waitall_enqueue(2, both, statuses);
    EITHER(MPIX_Allreduce_enqueue, out, third, n, type, MPI_SUM, comm);
    EITHER(MPIX_Reduce_enqueue, in, out, BLOCK, MPI_SUM, ROOT, comm);
    EITHER(MPIX_Bcast_enqueue, out, BLOCK, ROOT, comm);
    EITHER(MPIX_Allgather_enqueue, in, BLOCK, out, BLOCK, comm);
    EITHER(MPIX_Allgatherv_enqueue, in, BLOCK, out, BLOCKS, comm);
    EITHER(MPIX_Alltoall_enqueue, out, BLOCK, third, BLOCK, comm);
    EITHER(MPIX_Alltoallv_enqueue, third, BLOCKS, out, BLOCKS, comm);
    EITHER(MPIX_Reduce_scatter_enqueue, out, third, numbers(0, LARGE), type, MPI_SUM, comm);
    EITHER(MPIX_Reduce_scatter_block_enqueue, in, out, BLOCK, MPI_SUM, comm);
    gpu_wait(gpu.stream);
    MPI_Comm_free(&comm), MPIX_Stream_free(&stream);
}

#define MESSAGES(X) \
    X(standard_send) X(synchronous_send) X(ready_send) X(buffered_send) X(session_buffer) X(receive) \
    X(matched_receive) X(send_and_receive) X(partitioned) X(packing) X(absolute_addresses) X(enqueued)
