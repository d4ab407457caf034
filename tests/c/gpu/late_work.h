/* Work in the default stream that stays unfinished, as a long kernel would, until the test releases it. */
#include "check.h"
#include "gpu.h"
#include <pthread.h>

enum { MOST_INTS = 10000 };
static struct {
    volatile uint32_t *word;
    int *values, has_thread;
    pthread_t thread;
} late;

static inline void fill_now(int *to, int count, int value) {
    static int values[MOST_INTS];
    for (int i = 0; i < count; i++) values[i] = value;
    gpu_copy(to, values, count * sizeof(int));
}

#define check_filled(from, count, value) \
    do { \
        static int values[MOST_INTS]; \
        gpu_copy(values, from, (count) * sizeof(int)); \
        for (int i = 0; i < (count); i++) CHECK_EQ(values[i], value); \
    } while (0)

/* Holds the default stream, and queues the filling behind that. */
static inline void fill_late(int *to, int count, int value) {
    if (late.has_thread) pthread_join(late.thread, NULL), late.has_thread = 0;
    gpu_wait(NULL);
    if (!late.word) late.word = gpu_alloc(GPU_PINNED, sizeof *late.word), late.values = gpu_alloc(GPU_PINNED, MOST_INTS * sizeof(int));
    for (int i = 0; i < count; i++) late.values[i] = value;
    gpu_hold(NULL, late.word);
    gpu_copy_async(to, late.values, count * sizeof(int), NULL);
}

static inline void release_now(void) { *late.word = 1, gpu_wait(NULL); }

static inline void *sleep_and_release(void *unused) { return usleep(50000), *late.word = 1, NULL; }

/* Late enough that a call which does not wait has returned by then. */
static inline void release_soon(void) { late.has_thread = !pthread_create(&late.thread, NULL, sleep_and_release, NULL); }

static inline MPI_Info order_off(void) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "rankwire_gpu_order", "none");
    return info;
}

/* Frees `used`, which is from a _get_info call. */
static inline void check_order_is_off(MPI_Info used) {
    char value[20];
    int length = sizeof value, found;
    MPI_Info_get_string(used, "rankwire_gpu_order", &length, value, &found);
    CHECK(found && !strcmp(value, "none"));
    MPI_Info_free(&used);
}
