/* Does what its first argument says, for the tests of launchers. The last rank is the one that misbehaves.
 * ranks: none
 */
#include "check.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

/* Every rank has to take part for this to come out right. */
static void meet(void) {
    int sum = 0;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, size * (size - 1) / 2);
}

static void hello(void) {
    MPI_Comm node;
    int neighbours, *program, known;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &program, &known);
    printf("%d of %d, %d here, program %d\n", rank, size, neighbours, known ? *program : 0);
}

static void forks(void) {
    int status;
    pid_t child = fork();
    if (child == 0) exit(42);
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_EQ(WEXITSTATUS(status), 42);
}

static void no_handlers(void) {
    struct sigaction action;
    for (int number = 1; number < 32; number++)
        if (!sigaction(number, NULL, &action) && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
            FAIL("signal %d has a handler", number);
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    check_init();
    CHECK(argc > 1);
    meet();
    int last = rank == size - 1;
#define IS(name) (strcmp(argv[1], name) == 0)
    if (IS("hello")) hello();
    if (IS("fork")) forks();
    if (IS("no-handlers")) no_handlers();
    if (IS("system") && rank == 0) CHECK_EQ(system(argv[2]), 0);
    if (IS("crash") && last) printf("last words\n"), raise(SIGSEGV);
    if (IS("exit") && last) exit(atoi(argv[2]));
    if (IS("abort") && last) MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
    if (IS("for-ever")) {
        if (rank == 0) puts("running"), fflush(stdout);
        for (;; usleep(10000)) meet();
    }
    meet();
    MPI_Finalize();
    if (IS("fail-afterwards")) {
        if (last) return 5;
        sleep(1);
        puts("finished");
    }
    return 0;
}
