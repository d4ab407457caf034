/* A bad argument gives the standard's error class and a message that quotes the value.
 * ranks: 2
 * scope: rankwire
 */
#include "check.h"

#define REFUSED(call, class, quote) \
    do { \
        char text[MPI_MAX_ERROR_STRING]; \
        int code = (call), length; \
        CHECK_ERROR(code, class); \
        MPI_Error_string(code, text, &length); \
        if (!strstr(text, quote)) FAIL("%s gave \"%s\", without \"%s\"", #call, text, quote); \
    } while (0)

#define WORLD MPI_COMM_WORLD
static int data[100000];

static void values(void) {
    REFUSED(MPI_Send(data, 1, MPI_INT, 77, 0, WORLD), MPI_ERR_RANK, "77");
    REFUSED(MPI_Send(data, 1, MPI_INT, -77, 0, WORLD), MPI_ERR_RANK, "-77");
    REFUSED(MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK, "MPI_ANY_SOURCE");
    REFUSED(MPI_Recv(data, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK, "rank 2");
    REFUSED(MPI_Send(data, 1, MPI_INT, 0, -55, WORLD), MPI_ERR_TAG, "-55");
    REFUSED(MPI_Probe(0, -55, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TAG, "-55");
    REFUSED(MPI_Send(data, -33, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "-33");
    REFUSED(MPI_Send_c(data, INT64_MAX, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "9223372036854775807");
    REFUSED(MPI_Send(NULL, 12, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "null");
    REFUSED(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    REFUSED(MPI_Bcast(data, 1, MPI_INT, 44, WORLD), MPI_ERR_ROOT, "44");
    REFUSED(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG, "rank is a null pointer");
    REFUSED(MPI_Waitall(-4, NULL, MPI_STATUSES_IGNORE), MPI_ERR_COUNT, "-4");
    int position = 0;
    REFUSED(MPI_Pack(data, 3, MPI_INT, data + 3, 11, &position, WORLD), MPI_ERR_TRUNCATE, "12");
    REFUSED(MPI_Free_mem(data), MPI_ERR_BASE, "0x");
    void *memory;
    REFUSED(MPI_Alloc_mem(INT64_MAX, MPI_INFO_NULL, &memory), MPI_ERR_NO_MEM, "9223372036854775807");
}

static void handles(void) {
    MPI_Datatype type, stale;
    MPI_Request request, copy;
    REFUSED(MPI_Send(data, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM, "MPI_COMM_NULL");
    REFUSED(MPI_Send(data, 1, MPI_INT, 0, 0, (MPI_Comm)0x12345), MPI_ERR_COMM, "0x12345");
    REFUSED(MPI_Send(data, 1, MPI_INT, 0, 0, (MPI_Comm)MPI_INT), MPI_ERR_COMM, "0x");
    REFUSED(MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE, "MPI_DATATYPE_NULL");
    MPI_Type_contiguous(2, MPI_INT, &type);
    REFUSED(MPI_Send(data, 1, type, 0, 0, WORLD), MPI_ERR_TYPE, "MPI_Type_commit");
    stale = type;
    MPI_Type_free(&type);
    MPI_Type_contiguous(2, MPI_INT, &type);
    REFUSED(MPI_Type_commit(&stale), MPI_ERR_TYPE, "freed");
    type = MPI_INT;
    REFUSED(MPI_Type_free(&type), MPI_ERR_TYPE, "MPI_INT");
    MPI_Recv_init(data, 1, MPI_INT, 0, 0, WORLD, &request);
    MPI_Start(&request);
    REFUSED(MPI_Start(&request), MPI_ERR_REQUEST, "active");
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    copy = request;
    MPI_Request_free(&request);
    REFUSED(MPI_Wait(&copy, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "freed");
    REFUSED(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL, "predefined");
}

/* Errors of a request go to its communicator's handler, whatever MPI_COMM_SELF's is. */
static void truncation(int count, const char *bytes) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; rank == 0 && i < 4; i++) MPI_Send(data, i < 3 ? count : 1, MPI_INT, 1, 0, WORLD);
    if (rank == 0) return;
    data[1] = 5;
    REFUSED(MPI_Recv(data, 1, MPI_INT, 0, 0, WORLD, statuses), MPI_ERR_TRUNCATE, bytes);
    MPI_Irecv(data, 1, MPI_INT, 0, 0, WORLD, requests);
    REFUSED(MPI_Wait(requests, statuses), MPI_ERR_TRUNCATE, bytes);
    CHECK(requests[0] == MPI_REQUEST_NULL && statuses[0].MPI_SOURCE == 0);
    for (int i = 0; i < 2; i++) MPI_Irecv(data + 2 * i, 1, MPI_INT, 0, 0, WORLD, requests + i);
    REFUSED(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS, bytes);
    REFUSED(statuses[0].MPI_ERROR, MPI_ERR_TRUNCATE, bytes);
    CHECK(statuses[1].MPI_ERROR == MPI_SUCCESS && data[1] == 5);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    values();
    handles();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(WORLD);
    truncation(7, "28");
    truncation(LENGTH(data), "400000");
    return MPI_Finalize();
}
