/* What the tests of mistaken collectives share: any call by its number, on buffers that end where their counts do. */
#ifndef MISTAKES_H
#define MISTAKES_H

#include "coll.h"

enum { BARRIER, BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, REDUCE, ALLREDUCE, REDUCE_SCATTER, SCAN, CALLS };
enum { GUARD = 64 };

/* `sent` and `room` count the ints of one block. A reduction uses `sent` alone. */
typedef struct {
    int call, sent, room, root;
    MPI_Op op;
    MPI_Datatype type;
} Arguments;

typedef struct {
    int class;
    char message[MPI_MAX_ERROR_STRING];
    Array output;
} Outcome;

static inline Arguments usual(int call, int count) { return (Arguments){call, count, count, 0, MPI_SUM, MPI_INT}; }

/* A new communicator whose errors return. A warm one has made enough calls to get its shared memory. */
static inline MPI_Comm fresh(int warm) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int call = 0; warm && call < 5; call++) RUN(Barrier, Ibarrier, comm);
    return comm;
}

#define TRY(name, nonblocking_name, ...) \
    (form == BLOCKING      ? MPI_##name(__VA_ARGS__) \
     : form == NONBLOCKING ? MPI_##nonblocking_name(__VA_ARGS__, &request) \
                           : MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request))

static inline int make_call(MPI_Comm comm, Arguments a, void *in, void *out) {
    MPI_Request request = MPI_REQUEST_NULL;
    int code = 0;
    switch (a.call) {
    case BARRIER: code = TRY(Barrier, Ibarrier, comm); break;
    case BCAST: code = TRY(Bcast, Ibcast, rank == a.root ? in : out, rank == a.root ? a.sent : a.room, a.type, a.root, comm); break;
    case GATHER: code = TRY(Gather, Igather, in, a.sent, a.type, out, a.room, a.type, a.root, comm); break;
    case SCATTER: code = TRY(Scatter, Iscatter, in, a.sent, a.type, out, a.room, a.type, a.root, comm); break;
    case ALLGATHER: code = TRY(Allgather, Iallgather, in, a.sent, a.type, out, a.room, a.type, comm); break;
    case ALLTOALL: code = TRY(Alltoall, Ialltoall, in, a.sent, a.type, out, a.room, a.type, comm); break;
    case REDUCE: code = TRY(Reduce, Ireduce, in, out, a.sent, a.type, a.op, a.root, comm); break;
    case ALLREDUCE: code = TRY(Allreduce, Iallreduce, in, out, a.sent, a.type, a.op, comm); break;
    case REDUCE_SCATTER: code = TRY(Reduce_scatter_block, Ireduce_scatter_block, in, out, a.sent, a.type, a.op, comm); break;
    case SCAN: code = TRY(Scan, Iscan, in, out, a.sent, a.type, a.op, comm); break;
    }
    if (!code && form == PERSISTENT) code = MPI_Start(&request);
    if (!code) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == PERSISTENT) MPI_Request_free(&request);
    return code;
}

/* Makes the call, and frees the communicator. Whatever the call returns, it must write nothing past its output or
 * after its end, and the communicator must still work. Block `b` of a rank's input holds `value(0, rank, b, index)`. */
static inline Outcome attempt(MPI_Comm comm, Arguments a) {
    int inputs = a.call == SCATTER || a.call == ALLTOALL || a.call == REDUCE_SCATTER ? size : 1, length, ranks, one = 1;
    int outputs = a.call >= REDUCE ? a.sent : a.room * (a.call == GATHER || a.call == ALLGATHER || a.call == ALLTOALL ? size : 1);
    Array input = array_strided(inputs * a.sent, 1);
    Outcome outcome = {.output = array_strided(outputs + GUARD, 1)};
    Block block = outcome.output.block;
    for (int i = 0; i < inputs * a.sent; i++) *at(input, i) = value(0, rank, i / a.sent, i % a.sent);
    array_load(input), array_load(outcome.output);

    int code = make_call(comm, a, input.data, block.data);
    MPI_Error_class(code, &outcome.class);
    MPI_Error_string(code, outcome.message, &length);
    block_download(block);
    for (int i = outputs; i < outputs + GUARD; i++) CHECK_EQ(((int *)block.host)[i], UNTOUCHED);
    void *at_return = memcpy(malloc(block.bytes), block.host, block.bytes);

    CHECK_ERROR(MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
    CHECK_EQ(ranks, size);
    MPI_Comm_free(&comm);
    block_download(block);
    CHECK(!memcmp(at_return, block.host, block.bytes));
    free(at_return);
    array_verify("the input", input);
    return outcome;
}

/* Expects the first `count` ints of what `owner` has for this rank, from `start` in the output. */
static inline void expect_block(Outcome outcome, int start, int owner, int block, int count) {
    for (int i = 0; i < count; i++) *at(outcome.output, start + i) = value(0, owner, block, i);
}

#endif
