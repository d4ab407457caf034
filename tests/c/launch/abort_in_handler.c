/* A signal handler asks what such handlers do, and ends the job with 7, whatever is held.   abort_in_handler HELD
 * ranks: none
 */
#define _GNU_SOURCE
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

static MPI_Comm duplicate;
static volatile sig_atomic_t allocator_is_held, lock_is_held_elsewhere;
static _Thread_local int is_helper;

/* As the real ones do when a signal has interrupted them. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static void wait_for_allocator(void) {
    while (allocator_is_held) sleep(1);
}
void *malloc(size_t bytes) { return wait_for_allocator(), __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return wait_for_allocator(), __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return wait_for_allocator(), __libc_realloc(old, bytes); }

static void give_up(int number) {
    char host[MPI_MAX_PROCESSOR_NAME];
    int started, ended, own, count, length, in_duplicate = rank;
    if (is_helper)
        for (lock_is_held_elsewhere = 1;;) sleep(1);
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    MPI_Get_processor_name(host, &length);
    if (!lock_is_held_elsewhere) MPI_Comm_rank(duplicate, &in_duplicate);
    int is_right = started && !ended && own == rank && count == size && in_duplicate == rank && length > 0 && MPI_Wtime() > 0;
    MPI_Abort(MPI_COMM_WORLD, is_right && number != 0 ? 7 : 8);
}

static void fault_inside_mpi(void) {
    MPI_Send(mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 100, MPI_INT, 1, 0, MPI_COMM_WORLD);
}

static void *call_once(void *unused) {
    int flag;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    return unused;
}

static void *stay_inside_mpi(void *unused) {
    is_helper = 1;
    fault_inside_mpi();
    return unused;
}

static void *lock_output(void *unused) {
    flockfile(stdout), flockfile(stderr);
    return unused;
}

int main(int argc, char **argv) {
    int provided;
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    check_world();
    CHECK(argc == 2);
    MPI_Comm_dup(MPI_COMM_WORLD, &duplicate);
    signal(SIGSEGV, give_up);
    signal(SIGTERM, rank == 0 ? give_up : SIG_DFL);
    if (rank != 0) MPI_Barrier(MPI_COMM_WORLD);
    printf("last words");
#define IS(name) (strcmp(argv[1], name) == 0)
    if (IS("lock")) fault_inside_mpi();
    if (IS("shared-lock")) pthread_create(&thread, NULL, call_once, NULL), pthread_join(thread, NULL), fault_inside_mpi();
    if (IS("lock-elsewhere"))
        for (pthread_create(&thread, NULL, stay_inside_mpi, NULL); !lock_is_held_elsewhere;) usleep(1000);
    if (IS("output")) fflush(stdout), pthread_create(&thread, NULL, lock_output, NULL), pthread_join(thread, NULL);
    allocator_is_held = IS("allocator");
    raise(SIGTERM);
    FAIL("MPI_Abort returned");
}
