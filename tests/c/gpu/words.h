/* Arrays of ints, in any kind of memory, whose contents follow from a seed. */
#include "check.h"
#include "gpu.h"

/* Small, so that sums over ranks cannot overflow. */
static inline int word(int seed, size_t i) { return (uint32_t)((i + 1) * 2654435761u + seed * 40503u * 65537u) >> 12; }

static inline int *host_words(int seed, size_t n) {
    int *words = malloc(n * sizeof *words);
    for (size_t i = 0; i < n; i++) words[i] = word(seed, i);
    return words;
}

static inline void fill(int *to, int seed, size_t n) {
    int *words = host_words(seed, n);
    gpu_copy(to, words, n * sizeof *words);
    free(words);
}

/* Each word is the sum of those of `seeds` seeds from `seed` on. */
#define CHECK_SUMS(buffer, seed, seeds, n) \
    do { \
        int *got_ = malloc((n) * sizeof *got_); \
        gpu_copy(got_, buffer, (n) * sizeof *got_); \
        for (size_t i_ = 0; i_ < (size_t)(n); i_++) { \
            int wanted_ = 0; \
            for (int s_ = 0; s_ < (seeds); s_++) wanted_ += word((seed) + s_, i_); \
            if (got_[i_] != wanted_) FAIL("word %zu of %zu is %d, not %d", i_, (size_t)(n), got_[i_], wanted_); \
        } \
        free(got_); \
    } while (0)

#define CHECK_WORDS(buffer, seed, n) CHECK_SUMS(buffer, seed, 1, n)

static inline int next_rank(void) { return (rank + 1) % size; }
static inline int previous_rank(void) { return (rank + size - 1) % size; }

static inline void pass_on(const int *from, int *to, size_t n, MPI_Comm comm) {
    MPI_Sendrecv(from, n, MPI_INT, next_rank(), 0, to, n, MPI_INT, previous_rank(), 0, comm, MPI_STATUS_IGNORE);
}

/* Plain device memory stands in for a kind that this driver lacks. */
static inline GpuKind available(GpuKind kind) { return gpu_has(kind) ? kind : GPU_DEVICE; }

/* Ranks spread over the devices that they can see. */
static inline void gpu_init(void) {
    check_init();
    gpu_open(rank);
}

static inline void begin_capture(void *stream) { GPU_CALL("cuStreamBeginCapture_v2", "hipStreamBeginCapture", GPU_WORD(stream), 0); }

/* Gives the executable graph. */
static inline void *end_capture(void *stream) {
    void *graph, *executable;
    GPU_CALL("cuStreamEndCapture", "hipStreamEndCapture", GPU_WORD(stream), GPU_WORD(&graph));
    GPU_CALL("cuGraphInstantiate", "hipGraphInstantiate", GPU_WORD(&executable), GPU_WORD(graph));
    return executable;
}

static inline void replay(void *graph, void *stream) { GPU_CALL("cuGraphLaunch", "hipGraphLaunch", GPU_WORD(graph), GPU_WORD(stream)); }

static inline MPI_Comm communicator_of(void *gpu_stream, MPIX_Stream *stream) {
    MPI_Comm comm;
    MPI_Info info;
    MPIX_Stream same;
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", gpu.hip ? "hipStream_t" : "cudaStream_t");
    MPIX_Info_set_hex(info, "value", &gpu_stream, sizeof gpu_stream);
    MPIX_Stream_create(info, stream);
    MPI_Info_free(&info);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, *stream, &comm);
    MPIX_Comm_get_stream(comm, 0, &same);
    CHECK(same == *stream);
    return comm;
}
