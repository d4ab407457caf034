/* What the tests of collectives share: the three forms of a call, and arrays of any layout in any memory.
 * A program's first argument names the memory: host (the default), device, pool, or mixed, which varies by array. */
#ifndef COLL_H
#define COLL_H

#include "check.h"
#include "gpu.h"

/* ---- forms ---- */

enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };
static int form;

static inline void finish(MPI_Request *request) {
    if (form == PERSISTENT) MPI_Start(request);
    MPI_Wait(request, MPI_STATUS_IGNORE);
    if (form == PERSISTENT) MPI_Request_free(request);
}

#define RUN(name, nonblocking_name, ...) \
    do { \
        MPI_Request request_; \
        if (form == BLOCKING) MPI_##name(__VA_ARGS__); \
        if (form == NONBLOCKING) MPI_##nonblocking_name(__VA_ARGS__, &request_); \
        if (form == PERSISTENT) MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request_); \
        if (form != BLOCKING) finish(&request_); \
    } while (0)

/* ---- memory ---- */

static const char *memory_name = "host";

/* Ranks take the GPUs in turn. */
static inline void coll_init(int argc, char **argv) {
    check_init();
    if (argc > 1) memory_name = argv[1];
    if (strcmp(memory_name, "host")) gpu_open(rank);
}

/* Differs from rank to rank and from call to call, but is the same in every run. */
static inline unsigned choose(unsigned choices) {
    static unsigned calls;
    unsigned mixed = (++calls + 7919u * rank) * 2654435761u;
    return ((mixed ^ mixed >> 15) * 2246822519u >> 16) % choices;
}

static inline GpuKind choose_memory(void) {
    GpuKind kind = !strcmp(memory_name, "device") ? GPU_DEVICE : !strcmp(memory_name, "pool") ? GPU_POOL : GPU_HOST;
    if (!strcmp(memory_name, "mixed")) kind = choose(2) ? GPU_DEVICE : choose(GPU_POOL + 1);
    return kind == GPU_HOST || gpu_has(kind) ? kind : GPU_DEVICE;
}

/* MPI is given `data`; the test reads and writes `host`, which for host memory is the same. */
typedef struct {
    GpuKind memory;
    size_t bytes;
    void *data, *host;
} Block;

static inline Block block_new(GpuKind memory, size_t bytes) {
    void *host = calloc(bytes + 1, 1);
    CHECK(host);
    return (Block){memory, bytes, memory == GPU_HOST ? host : gpu_alloc(memory, bytes + 1), host};
}

static inline void block_upload(Block block) {
    if (block.memory != GPU_HOST) gpu_copy(block.data, block.host, block.bytes);
}

static inline void block_download(Block block) {
    if (block.memory != GPU_HOST) gpu_copy(block.host, block.data, block.bytes);
}

static inline void block_free(Block block) {
    if (block.memory != GPU_HOST) gpu_free(block.memory, block.data, block.bytes + 1);
    free(block.host);
}

/* ---- arrays of ints, `stride` apart, with what they should hold after the call beside them ---- */

enum { UNTOUCHED = -7 };

typedef struct {
    Block block;
    void *data;
    int stride, *expected;
    MPI_Datatype type;
} Array;

static inline Array array_strided(size_t count, int stride) {
    Array array = {block_new(choose_memory(), count * stride * sizeof(int)), .stride = stride, .type = MPI_INT};
    array.data = array.block.data;
    array.expected = malloc(array.block.bytes + 1);
    for (size_t i = 0; i < count * stride; i++) array.expected[i] = UNTOUCHED;
    if (stride > 1) {
        MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &array.type);
        MPI_Type_commit(&array.type);
    }
    return array;
}

static inline Array array_new(size_t count) { return array_strided(count, choose(4) ? 1 : 2 + choose(2)); }

/* Before `array_load` this sets the contents; after it, what the call must leave. */
static inline int *at(Array array, size_t index) { return &array.expected[index * array.stride]; }

static inline void array_load(Array array) {
    memcpy(array.block.host, array.expected, array.block.bytes);
    block_upload(array.block);
}

static inline void array_free(Array array) {
    if (array.stride > 1) MPI_Type_free(&array.type);
    block_free(array.block);
    free(array.expected);
}

/* Checks the whole array, gaps included, and frees it. */
static inline void array_verify(const char *call, Array array) {
    int *actual = array.block.host;
    block_download(array.block);
    if (memcmp(actual, array.expected, array.block.bytes))
        for (size_t i = 0;; i++)
            if (actual[i] != array.expected[i])
                FAIL("%s in form %d: int %zu of %zu (stride %d, memory %d) is %d, not %d", call, form, i,
                     array.block.bytes / sizeof(int), array.stride, array.block.memory, actual[i], array.expected[i]);
    array_free(array);
}

/* ---- communicators ---- */

/* A communicator as one of its ranks sees it. `us` and `them` number the groups, and are equal in an intra one. */
typedef struct {
    MPI_Comm comm;
    int inter, me, local_size, peers, us, them;
} View;

static inline View view_of(MPI_Comm comm, int side) {
    View view = {comm, .us = side};
    MPI_Comm_test_inter(comm, &view.inter);
    MPI_Comm_rank(comm, &view.me);
    MPI_Comm_size(comm, &view.local_size);
    (view.inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &view.peers);
    view.them = view.inter ? !side : side;
    return view;
}

/* A number that all ranks advance together, to vary data and roots. */
static int turn;

typedef struct {
    int argument, is_root, faces_root, rank;
} Root;

static inline Root root_of(View view) {
    int ours = !view.inter || turn % 2 == view.us, root = turn / 2 % (ours ? view.local_size : view.peers);
    if (view.inter && ours) return (Root){root == view.me ? MPI_ROOT : MPI_PROC_NULL, root == view.me, 0, root};
    return (Root){root, ours && root == view.me, 1, root};
}

static inline int value(int group, int owner, int block, size_t index) {
    return (index * 2654435761u + turn * 40503u + group * 977u + owner * 7919u + block * 104729u) % 1000003;
}

/* Runs `test` in every form and at every count: on the world, on disjoint parts of it in reverse order, and between
 * those parts. The counts stand on either side of the sizes at which algorithms change. */
static inline void sweep(void (*test)(View, int count, int in_place)) {
    static const int COUNTS[] = {0, 1, 12, 13, 300, 5001, 40003, 150001};
    int side = rank > (size - 1) / 3, counts = LENGTH(COUNTS) - (check_small() || size > 3);
    MPI_Comm comms[3] = {MPI_COMM_WORLD};
    MPI_Comm_split(MPI_COMM_WORLD, side, -rank, &comms[1]);
    if (size > 1) MPI_Intercomm_create(comms[1], 0, MPI_COMM_WORLD, side ? (size - 1) / 3 : size - 1, 0, &comms[2]);
    for (int c = 0; c < 2 + (size > 1); c++) {
        View view = view_of(comms[c], c ? side : 0);
        for (int n = 0; n < counts - (c > 0); n++)
            for (int variant = 0; variant < 2 * FORMS; variant++, turn++) {
                /* Long calls are slow, so each form is in place for only every other count. */
                if (COUNTS[n] > 300 && variant % 2 == (n + size + variant / 2) % 2) continue;
                form = variant / 2;
                test(view, COUNTS[n], variant % 2 && !view.inter);
            }
    }
    if (size > 1) MPI_Comm_free(&comms[2]);
    MPI_Comm_free(&comms[1]);
}

#endif
