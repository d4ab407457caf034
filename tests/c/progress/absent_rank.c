/* Every kind of operation finishes at rank 1 while rank 0, which has started its side, stays outside MPI.
 * ranks: 2
 * scope: rankwire
 */
#include "absence.h"
#include "pattern.h"

static int polls;

static void message(int from, int bytes, int stride) {
    MPI_Datatype type;
    MPI_Request request;
    MPI_Type_vector(bytes / 64, 64, 64 * stride, MPI_BYTE, &type), MPI_Type_commit(&type);
    unsigned char *data = rank == from ? patterned(bytes * stride, bytes) : blank(bytes * stride);
    if (rank == from) MPI_Issend(data, 1, type, !rank, 0, WORLD, &request);
    else MPI_Irecv(data, 1, type, stride == 1 ? from : MPI_ANY_SOURCE, 0, WORLD, &request);
    finish_without_rank_0("a message", 1, &request, polls);
    for (int at = 0; at < bytes * stride; at += 64 * stride) CHECK_EQ(data[at + 63], pattern_at(at + 63, bytes));
    MPI_Type_free(&type), free(data);
}

/* More short messages than a ring holds. */
static void flood(int from) {
    enum { COUNT = 3000 };
    static MPI_Request requests[COUNT];
    static int words[COUNT];
    for (int i = 0; i < COUNT; i++) {
        words[i] = rank == from ? i : -1;
        if (rank == from) MPI_Isend(words + i, 1, MPI_INT, !rank, 0, WORLD, requests + i);
        else MPI_Irecv(words + i, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, requests + i);
    }
    finish_without_rank_0("a flood", COUNT, requests, polls);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(words[i], i);
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void allreduce(int count, MPI_Op op, int is_persistent) {
    int *in = malloc(count * sizeof *in), *out = calloc(count, sizeof *out);
    MPI_Request request;
    for (int i = 0; i < count; i++) in[i] = i + rank;
    if (is_persistent) MPI_Allreduce_init(in, out, count, MPI_INT, op, WORLD, MPI_INFO_NULL, &request), MPI_Start(&request);
    else MPI_Iallreduce(in, out, count, MPI_INT, op, WORLD, &request);
    finish_without_rank_0("an allreduce", 1, &request, polls);
    for (int i = 0; i < count; i++) CHECK_EQ(out[i], 2 * i + 1);
    if (is_persistent) MPI_Request_free(&request);
    free(in), free(out);
}

static void partitions(int from) {
    enum { PARTS = 4, EACH = 100000 };
    unsigned char *data = rank == from ? patterned(PARTS * EACH, 3) : blank(PARTS * EACH);
    MPI_Request request;
    if (rank == from) MPI_Psend_init(data, PARTS, EACH, MPI_BYTE, !rank, 0, WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, PARTS, EACH, MPI_BYTE, !rank, 0, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (rank == from) MPI_Pready_range(0, PARTS - 1, request);
    finish_without_rank_0("a partitioned transfer", 1, &request, polls);
    expect_pattern(data, PARTS * EACH, 3);
    MPI_Request_free(&request), free(data);
}

int main(void) {
    int provided;
    MPI_Op sum;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    MPI_Op_create(add, 1, &sum);
    agree_on_signal();
    for (polls = 0; polls < 2; polls++) {
        for (int from = 0; from < 2; from++) {
            for (int stride = 1; stride <= 2; stride++) message(from, 64, stride), message(from, 48 << 10, stride), message(from, 3 << 20, stride);
            flood(from), partitions(from);
        }
        allreduce(4, MPI_SUM, 0), allreduce(1 << 20, MPI_SUM, 0), allreduce(1 << 20, MPI_SUM, 1), allreduce(1 << 18, sum, 0);
    }
    MPI_Op_free(&sum);
    return MPI_Finalize();
}
