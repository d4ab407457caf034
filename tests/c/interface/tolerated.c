/* What the standard forbids or leaves open, but MPICH runs to the right result.
 * ranks: 2
 * scope: standard
 */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static void empty_messages_of_any_type(void) {
    MPI_Datatype types[2] = {MPI_DATATYPE_NULL};
    MPI_Type_contiguous(2, MPI_INT, &types[1]);
    char room[MPI_BSEND_OVERHEAD];
    int other = 1 - rank, length;
    void *detached;
    MPI_Buffer_attach(room, sizeof room);
    for (int i = 0; i < 2; i++) {
        MPI_Request requests[2];
        MPI_Status status, statuses[2];
        MPI_Message message;
        MPI_Sendrecv(NULL, 0, types[i], other, 1, NULL, 0, types[i], other, MPI_ANY_TAG, WORLD, &status);
        CHECK_EQ(status.MPI_TAG, 1);
        MPI_Sendrecv_replace(NULL, 0, types[i], other, 2, other, MPI_ANY_TAG, WORLD, &status);
        CHECK_EQ(status.MPI_TAG, 2);
        MPI_Irecv(NULL, 0, types[i], other, MPI_ANY_TAG, WORLD, &requests[0]);
        MPI_Issend(NULL, 0, types[i], other, 3, WORLD, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        CHECK_EQ(statuses[0].MPI_TAG, 3);
        MPI_Bsend(NULL, 0, types[i], other, 4, WORLD);
        MPI_Mprobe(other, 4, WORLD, &message, &status);
        MPI_Mrecv(NULL, 0, types[i], &message, &status);
        CHECK_EQ(status.MPI_TAG, 4);
    }
    MPI_Buffer_detach(&detached, &length);
    MPI_Type_free(&types[1]);
}

/* A null request sends the second array down another path. */
static void error_fields(void) {
    for (int count = 2; count <= 3; count++) {
        MPI_Request requests[3] = {[2] = MPI_REQUEST_NULL};
        MPI_Status statuses[3] = {{.MPI_ERROR = 7}, {.MPI_ERROR = 7}, {.MPI_ERROR = 7}};
        int received;
        MPI_Isend(&rank, 1, MPI_INT, rank, 0, WORLD, &requests[0]);
        MPI_Irecv(&received, 1, MPI_INT, rank, 0, WORLD, &requests[1]);
        MPI_Waitall(count, requests, statuses);
        for (int i = 0; i < 2; i++) CHECK_EQ(statuses[i].MPI_ERROR, MPI_SUCCESS);
    }
}

static void restart_with_nobody(void) {
    MPI_Request request;
    int unused;
    MPI_Recv_init(&unused, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    for (int i = 0; i < 3; i++) CHECK_EQ(MPI_Start(&request), MPI_SUCCESS);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

static void forgive(MPI_Comm *comm, int *code, ...) { *code = MPI_SUCCESS; }

static int deletions;

static int count_deletion(MPI_Comm comm, int key, void *value, void *state) {
    deletions++;
    return MPI_SUCCESS;
}

/* A copy of a freed handle works for as long as another object uses what it stands for. */
static void freed_but_in_use(void) {
    MPI_Comm holder, second;
    MPI_Comm_dup(WORLD, &holder);
    MPI_Comm_dup(WORLD, &second);
    int key, number, *value;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Comm_set_attr(holder, key, &key);
    for (int i = 0; i < 3; i++) MPI_Comm_free_keyval(&(int){key});
    MPI_Comm_get_attr(holder, key, &value, &number);
    CHECK(number && value == &key);

    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(forgive, &handler);
    MPI_Comm_set_errhandler(holder, handler);
    MPI_Errhandler_free(&(MPI_Errhandler){handler});
    MPI_Comm_set_errhandler(second, handler);
    CHECK_EQ(MPI_Send(&key, 1, MPI_INT, 77, 0, second), MPI_SUCCESS);

    MPI_Group group;
    MPI_Comm_group(WORLD, &group);
    MPI_Group_free(&(MPI_Group){group});
    MPI_Group_size(group, &number);
    CHECK_EQ(number, 2);

    MPI_Datatype pair, quad, part;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_contiguous(2, pair, &quad);
    MPI_Type_free(&(MPI_Datatype){pair});
    MPI_Type_size(pair, &number);
    CHECK_EQ(number, 2 * sizeof(int));
    MPI_Type_get_contents(quad, 1, 0, 1, &number, NULL, &part);
    CHECK(part == pair);
    MPI_Type_free(&part);
    MPI_Type_free(&quad);

    MPI_Comm_free(&holder);
    MPI_Comm_free(&second);
    CHECK_EQ(deletions, 1);
}

static void communicators(void) {
    MPI_Comm comm;
    int number, dims[2] = {2, 2};
    MPI_Comm_split(WORLD, -5 - rank, 0, &comm);
    MPI_Comm_remote_size(comm, &number);
    CHECK_EQ(number, 1);
    MPI_Comm_free(&comm);
    MPI_Dims_create(8, 2, dims);
    CHECK(dims[0] == 2 && dims[1] == 2);
}

static void nobody_as_a_neighbour(void) {
    int peers[2] = {MPI_PROC_NULL, 1 - rank}, weights[2] = {-3, 4}, sent[2] = {100, rank}, received[2] = {-1, -1};
    int sources[2], destinations[2], given[2];
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, 2, peers, weights, 2, peers, weights, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors(graph, 2, sources, given, 2, destinations, given);
    CHECK(sources[0] == MPI_PROC_NULL && destinations[1] == 1 - rank && given[0] == -3);
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, graph);
    CHECK(received[0] == -1 && received[1] == 1 - rank);
    MPI_Comm_free(&graph);
}

static void datatypes(void) {
    MPI_Datatype type;
    int number = 8;
    MPI_Pack(NULL, 0, MPI_INT, &type, 4, &number, WORLD);
    CHECK_EQ(number, 8);
    MPI_Type_create_subarray(1, (int[]){4}, (int[]){0}, (int[]){9}, MPI_ORDER_C, MPI_INT, &type);
    MPI_Type_size(type, &number);
    CHECK_EQ(number, 0);
    MPI_Type_free(&type);
}

/* MPICH 4.0 takes this, and its suite relies on that. Later releases refuse it. */
static void logic_on_floats(void) {
#ifdef RANKWIRE
    double mine[3] = {0.5, rank ? -0.0 : 7, 0}, all[3];
    MPI_Allreduce(mine, all, 3, MPI_DOUBLE, MPI_LXOR, WORLD);
    CHECK(all[0] == 0 && all[1] == 1 && all[2] == 0);
#endif
}

static void unknown_error_codes(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(-1, text, &length);
    CHECK(length > 0);
}

/* The handler is set after the duplicate was made. */
static void late_error_handler(void) {
    MPI_Comm comm, grid = WORLD;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Comm_split(comm, 0, 0, NULL), MPI_ERR_ARG);
    CHECK(MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){0}, 0, &grid) != MPI_SUCCESS && grid == MPI_COMM_NULL);
    MPI_Comm_free(&comm);
}

int main(void) {
    check_init();
    empty_messages_of_any_type();
    error_fields();
    restart_with_nobody();
    freed_but_in_use();
    communicators();
    nobody_as_a_neighbour();
    datatypes();
    logic_on_floats();
    unknown_error_codes();
    late_error_handler();
    return MPI_Finalize();
}
