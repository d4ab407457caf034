/* The library is a guest: it handles only crashes, its threads take none, a child of fork disturbs nothing, and a rank
 * that waits for two seconds sleeps.
 * ranks: 2
 * scope: rankwire
 * tags: one-node
 */
#include "check.h"
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

/* The C library keeps the signals from 32 up to SIGRTMIN for itself. */
static void signal_handlers(void (*handlers[32])(int)) {
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        int is_crash = number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
                       number == SIGABRT || number == SIGTRAP || number == SIGSYS;
        handlers[number] = is_crash ? SIG_DFL : action.sa_handler;
    }
}

static void signals_reach_only_the_program(void) {
    sigset_t one;
    int number;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    sigprocmask(SIG_BLOCK, &one, NULL);
    /* Any thread that left this unblocked would take it, and die. */
    kill(getpid(), SIGUSR1);
    CHECK(sigwait(&one, &number) == 0 && number == SIGUSR1);
}

static void fork_with_a_message_in_flight(void) {
    static char out[1 << 20], in[sizeof out];
    MPI_Request requests[2];
    int status;
    memset(out, 1 + rank, sizeof out);
    MPI_Irecv(in, sizeof in, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, sizeof out, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
    if (fork() == 0) memset(out, 9, sizeof out), exit(0);
    CHECK(wait(&status) > 0 && status == 0 && system("exit 3") == 3 << 8);
    for (int i = 0; i < 2; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    for (size_t i = 0; i < sizeof in; i++) CHECK_EQ(in[i], 2 - rank);
}

/* Rank 0 waits in a receive, and then rank 1 in a collective. */
static void waiting_is_cheap(void) {
    for (int waiter = 0; waiter < 2; waiter++) {
        MPI_Barrier(MPI_COMM_WORLD);
        clock_t start = clock();
        if (rank != waiter) sleep(2);
        if (waiter) MPI_Barrier(MPI_COMM_WORLD);
        else if (rank) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
        else MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
        if (seconds >= 0.1) FAIL("waiting took %.3f s of CPU", seconds);
    }
}

int main(void) {
    void (*before[32])(int) = {0}, (*after[32])(int) = {0};
    MPI_Win win;
    char port[MPI_MAX_PORT_NAME];
    signal_handlers(before);
    check_init();
    /* These start the library's threads. */
    MPI_Win_create(&size, sizeof size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name(port, MPI_INFO_NULL, port);
    signals_reach_only_the_program();
    fork_with_a_message_in_flight();
    if (!check_small()) waiting_is_cheap();
    signal_handlers(after);
    CHECK(memcmp(before, after, sizeof before) == 0);
    MPI_Win_free(&win);
    MPI_Finalize();
}
