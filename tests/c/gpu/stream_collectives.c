/* Every collective in a stream gives the bits that the blocking call gives on host copies: stream_collectives [LENGTH ...].
 *
 * ranks: none
 */
#include "words.h"

enum { MOST_RANKS = 16 };
typedef enum { BCAST, REDUCE, ALLREDUCE, SCATTER_BLOCK, REDUCE_SCATTER, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, CALLS } Call;
typedef enum { PLAIN, IN_PLACE, UNALIGNED, ONE_ON_HOST, REPLAYED, WAYS } Way;
static void *stream;
static MPI_Comm comm;

#define EITHER(name, ...) (enqueues ? MPIX_##name##_enqueue(__VA_ARGS__, comm) : MPI_##name(__VA_ARGS__, MPI_COMM_WORLD))

static void make(int enqueues, Call call, int in_place, void *input, void *output, int n, MPI_Datatype type, MPI_Op op) {
    int counts[MOST_RANKS], pairs[MOST_RANKS], places[MOST_RANKS], root = n % size;
    for (int r = 0; r < size; r++) counts[r] = r == 0 ? n / 3 : n - r % 2, pairs[r] = (r + rank) % 3 * (n / 2), places[r] = (size - 1 - r) * n;
    void *from = in_place ? MPI_IN_PLACE : input;
    switch (call) {
    case BCAST: EITHER(Bcast, output, n, type, root); break;
    case REDUCE: EITHER(Reduce, rank == root ? from : input, output, n, type, op, root); break;
    case ALLREDUCE: EITHER(Allreduce, from, output, n, type, op); break;
    case SCATTER_BLOCK: EITHER(Reduce_scatter_block, from, output, n, type, op); break;
    case REDUCE_SCATTER: EITHER(Reduce_scatter, from, output, counts, type, op); break;
    case ALLGATHER: EITHER(Allgather, from, n, type, output, n, type); break;
    case ALLGATHERV: EITHER(Allgatherv, from, counts[rank], type, output, counts, places, type); break;
    case ALLTOALL: EITHER(Alltoall, from, n, type, output, n, type); break;
    default: EITHER(Alltoallv, from, pairs, places, type, output, pairs, places, type);
    }
}

/* Floats of many sizes, so that a sum in another order has other bits. */
static char *noise(int seed, size_t bytes) {
    float *values = malloc(bytes + 4);
    for (size_t i = 0; i <= bytes / 4; i++) values[i] = (word(seed, i) - 500000) / (float)(1 + word(seed + 7, i) % 1000);
    return (char *)values;
}

static void compare(Call call, Way way, int n, MPI_Datatype type, MPI_Op op) {
    static int seed;
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    size_t bytes = (size_t)n * size * extent, skip = way == UNALIGNED ? 4 : 0;
    GpuKind kind = way == ONE_ON_HOST && rank == 1 ? GPU_HOST : GPU_DEVICE;
    char *memory = gpu_alloc(kind, 2 * bytes + 512), *input = memory + skip, *output = memory + (bytes + 255) / 256 * 256 + 3 * skip;
    void *graph = NULL;
    if (way == REPLAYED) begin_capture(stream), make(1, call, 0, input, output, n, type, op), graph = end_capture(stream);
    for (int round = 0; round < (graph ? 2 : 1); round++, seed += 2 * size) {
        char *given = noise(seed + rank, bytes), *wanted = noise(seed + size + rank, bytes), *got = malloc(bytes);
        gpu_copy(input, given, bytes), gpu_copy(output, wanted, bytes);
        if (graph) replay(graph, stream);
        else make(1, call, way == IN_PLACE, input, output, n, type, op);
        make(0, call, way == IN_PLACE, given, wanted, n, type, op);
        gpu_wait(stream), gpu_copy(got, output, bytes);
        size_t defined = bytes;
        if (way == IN_PLACE && call == SCATTER_BLOCK) defined = n * extent;
        if (way == IN_PLACE && call == REDUCE_SCATTER) defined = (rank ? n - rank % 2 : n / 3) * extent;
        for (size_t i = 0; i < defined; i++)
            if (got[i] != wanted[i]) FAIL("call %d in way %d, %d elements of %d bytes: byte %zu differs", call, way, n, (int)extent, i);
        free(given), free(wanted), free(got);
    }
    gpu_free(kind, memory, 0);
}

static void subtract(void *left, void *right, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count && type; i++) ((float *)right)[i] = ((float *)left)[i] - ((float *)right)[i];
}

int main(int argc, char **argv) {
    gpu_init();
    MPIX_Stream handle;
    comm = communicator_of(stream = gpu_new_stream(), &handle);
    MPI_Datatype spaced;
    MPI_Op own;
    MPI_Type_create_resized(MPI_FLOAT, 0, 12, &spaced), MPI_Type_commit(&spaced), MPI_Op_create(subtract, 0, &own);
    const struct {
        MPI_Datatype type;
        MPI_Op op;
    } others[] = {{MPI_INT8_T, MPI_MAX}, {MPI_UINT16_T, MPI_MIN}, {MPI_INT, MPI_PROD}, {MPI_INT64_T, MPI_MIN}, {MPI_BYTE, MPI_BXOR},
                  {MPI_DOUBLE, MPI_SUM}, {MPI_C_FLOAT_COMPLEX, MPI_PROD}, {MPI_2INT, MPI_MAXLOC}, {MPI_FLOAT_INT, MPI_MINLOC},
                  {MPI_DOUBLE_INT, MPI_MAXLOC}, {MPI_FLOAT, own}};
    for (int a = 1; a < argc; a++) {
        int n = atoi(argv[a]);
        for (Call call = 0; call < CALLS; call++) {
            for (Way way = 0; way < REPLAYED; way++) compare(call, way, n, MPI_FLOAT, MPI_SUM);
            if (call == BCAST || call >= ALLGATHER) compare(call, PLAIN, n, spaced, MPI_SUM);
        }
        for (int i = 0; i < LENGTH(others); i++) compare(ALLREDUCE, PLAIN, n / 2 + 1, others[i].type, others[i].op);
        MPIX_Barrier_enqueue(comm);
    }
    for (Call call = 0; call < CALLS; call++) compare(call, REPLAYED, atoi(argv[argc - 1]), MPI_FLOAT, MPI_SUM);
    MPI_Comm_free(&comm), MPIX_Stream_free(&handle);
    MPI_Finalize();
}
