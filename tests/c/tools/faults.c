/* The last rank crashes or hangs in the way that the argument names, while the others wait for it. The tests find
 * their lines by the comments.
 * ranks: none
 */
#include "../check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define FRAME __attribute__((noinline, noclone))
#define IS(name) (strcmp(scene, name) == 0)

static const char *scene;
static int *volatile nowhere = (int *)16;
static void (*volatile nothing)(void);
static volatile int busy = 1;
static char *guarded;

FRAME static void *store(void *unused) {
    *nowhere = 1; /* store */
    return unused;
}

FRAME static void *worker(void *unused) {
    prctl(PR_SET_NAME, "worker");
    if (IS("thread")) store(unused); /* worker */
    while (busy) pause();
    return unused;
}

FRAME static int recurse(int depth) {
    volatile char local[100] = {1};
    return busy ? recurse(depth + 1) + local[depth % 100] : 0; /* recurse */
}

/* The second thread makes the allocator take its lock, which it then holds when it follows the bad pointer. */
FRAME static void damage_heap(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    void *volatile *volatile block = malloc(50000), *volatile after = malloc(50000);
    free((void *)block);
    block[0] = block[1] = nowhere;
    after = malloc(60000); /* heap */
    (void)after;
}

/* GCC realigns this frame in a way of its own. */
FRAME static void realigned(int count) {
    _Alignas(64) volatile char aligned[64];
    volatile char varying[count];
    store((void *)varying);
    store((void *)aligned);
}

/* What a garbage collector does: it lets the access go on. Any other fault is fatal. */
static void on_fault(int number, siginfo_t *info, void *context) {
    if (info->si_addr != guarded) signal(number, SIG_DFL), puts("own handler"), fflush(stdout);
    mprotect(guarded, 1, PROT_READ | PROT_WRITE);
}

static void handle_faults(void) {
    guarded = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
}

static void give_up(int number) { abort(); }

FRAME static void compute(void) {
    puts("stuck"), fflush(stdout);
    while (busy) continue; /* compute */
}

FRAME static void doze(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    puts("stuck"), fflush(stdout);
    CHECK_EQ(sleep(1000), 0); /* doze */
}

FRAME static void step(void) {
    pthread_t thread;
    int status;
    if (IS("store")) store(NULL); /* step */
    if (IS("thread")) pthread_create(&thread, NULL, worker, NULL), pthread_join(thread, NULL);
    if (IS("overflow")) recurse(0);
    if (IS("heap")) damage_heap();
    if (IS("null-call")) nothing(); /* null-call */
    if (IS("realigned")) realigned(busy);
    if (IS("in-handler")) signal(SIGSEGV, give_up), store(NULL);
    if (IS("bad-buffer")) MPI_Send(nowhere, 100, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (IS("bad-rank")) MPI_Send(&status, 1, MPI_INT, 99, 0, MPI_COMM_WORLD); /* bad-rank */
    if (IS("handled-before") || IS("handled-after")) *(volatile char *)guarded = 1, puts("went on"), store(NULL);
    if (IS("child") && !fork()) store(NULL);
    if (IS("child")) CHECK(wait(&status) > 0 && WTERMSIG(status) == SIGSEGV);
    if (IS("compute")) compute();
    if (IS("doze")) doze();
    busy = 0;
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    scene = argv[1];
    if (argc == 2) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (IS("handled-before")) handle_faults();
    check_init();
    if (IS("handled-after")) handle_faults();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) step(); /* main */
    MPI_Barrier(MPI_COMM_WORLD); /* barrier */
    return MPI_Finalize();
}
