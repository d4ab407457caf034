/* A window of each kind, behind one description. */
#include "check.h"

/* FROM_MPI is a created window in the middle of memory from MPI_Alloc_mem. */
enum Kind { CREATED, FROM_MPI, ALLOCATED, SHARED, DYNAMIC, KINDS };

typedef struct {
    enum Kind kind;
    MPI_Win win;
    int *memory;
    MPI_Aint *bases; /* Of a dynamic window's memory on each rank. */
} Window;

static inline int on_one_node(void) {
    MPI_Comm node;
    int node_size;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &node_size);
    MPI_Comm_free(&node);
    return node_size == size;
}

/* Every rank gets `ints` zeros. */
static inline Window open_window(enum Kind kind, int ints) {
    Window w = {.kind = kind == SHARED && !on_one_node() ? ALLOCATED : kind, .bases = calloc(size, sizeof(MPI_Aint))};
    MPI_Aint bytes = ints * sizeof(int), base;
    if (w.kind == CREATED) MPI_Win_create(w.memory = malloc(bytes), bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    if (w.kind == FROM_MPI) {
        MPI_Alloc_mem(bytes + 4 * sizeof(int), MPI_INFO_NULL, &w.memory);
        MPI_Win_create(w.memory += 2, bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    }
    if (w.kind == ALLOCATED) MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &w.memory, &w.win);
    if (w.kind == SHARED) MPI_Win_allocate_shared(bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &w.memory, &w.win);
    if (w.kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        MPI_Win_attach(w.win, w.memory = malloc(bytes), bytes);
        MPI_Get_address(w.memory, &base);
        MPI_Allgather(&base, 1, MPI_AINT, w.bases, 1, MPI_AINT, MPI_COMM_WORLD);
    }
    memset(w.memory, 0, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    return w;
}

/* The displacement of the int at `index` on `target`. */
static inline MPI_Aint at(const Window *w, int target, int index) {
    return w->kind == DYNAMIC ? w->bases[target] + index * (MPI_Aint)sizeof(int) : index;
}

static inline void close_window(Window *w) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (w->kind == DYNAMIC) MPI_Win_detach(w->win, w->memory);
    MPI_Win_free(&w->win);
    CHECK(w->win == MPI_WIN_NULL);
    if (w->kind == CREATED || w->kind == DYNAMIC) free(w->memory);
    if (w->kind == FROM_MPI) MPI_Free_mem(w->memory - 2);
    free(w->bases);
}

/* Runs `test` on a fresh window of each kind. */
static inline void on_each_kind(void (*test)(Window *), int ints) {
    for (enum Kind kind = 0; kind < KINDS; kind++) {
        Window w = open_window(kind, ints);
        test(&w);
        close_window(&w);
    }
}

/* Reads one's own memory once all ranks have ended their passive epochs. */
static inline int settled(Window *w, int index) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w->win);
    int value = w->memory[index];
    MPI_Win_unlock(rank, w->win);
    return value;
}
