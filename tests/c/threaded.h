/* Starting MPI for many threads, and running a function on each. */
#include <pthread.h>

#include "pattern.h"

enum { THREADS = 3 };

static inline void init_for_threads(void) {
    int provided, is_main;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    check_world();
    MPI_Is_thread_main(&is_main);
    CHECK(provided == MPI_THREAD_MULTIPLE && is_main);
}

static void (*thread_body)(int thread);

static inline void *enter_thread(void *thread) {
    int is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    thread_body((intptr_t)thread);
    return NULL;
}

static inline void on_each_thread(void (*body)(int thread)) {
    pthread_t threads[THREADS];
    thread_body = body;
    for (intptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, enter_thread, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MPI_Barrier(MPI_COMM_WORLD);
}
