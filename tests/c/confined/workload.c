/* Uses every path within a node, and checks every byte.
 *   workload [RANK that loses cross-process copy halfway [writes: it may still read]]
 * ranks: 3
 * scope: rankwire
 */
#include "check.h"
#include "filter.h"
#include <pthread.h>

enum { LARGEST = 1 << 19 };
static int out[LARGEST], in[LARGEST];

static void *messages(void *unused) {
    int before = (rank + size - 1) % size;
    for (int count = 1; count <= LARGEST; count *= 8) {
        for (int i = 0; i < count; i++) out[i] = i + count + rank, in[i] = -1;
        MPI_Sendrecv(out, count, MPI_INT, (rank + 1) % size, 0, in, count, MPI_INT, before, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) CHECK_EQ(in[i], i + count + before);
        MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++) CHECK_EQ(in[i], i + count + size - 1);
    }
    return unused;
}

static void alltoall(int turn) {
    enum { BLOCK = 30000 };
    for (int i = 0; i < size * BLOCK; i++) out[i] = i * size + rank + turn, in[i] = -1;
    MPI_Alltoall(out, BLOCK, MPI_INT, in, BLOCK, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size * BLOCK; i++) CHECK_EQ(in[i], (rank * BLOCK + i % BLOCK) * size + i / BLOCK + turn);
}

static void window(int is_allocated) {
    MPI_Win win;
    int *own = in;
    if (is_allocated) MPI_Win_allocate(sizeof in, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win);
    else MPI_Win_create(own, sizeof in, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; i < LARGEST; i++) out[i] = i ^ rank;
    MPI_Win_fence(0, win);
    MPI_Put(out, LARGEST, MPI_INT, (rank + 1) % size, 0, LARGEST, MPI_INT, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < LARGEST; i++) CHECK_EQ(own[i], i ^ (rank + size - 1) % size);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    pthread_t thread;
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    check_world();
    messages(NULL);
    alltoall(0);
    unsigned first = argc > 2 ? SYS_process_vm_writev : SYS_process_vm_readv;
    if (argc > 1 && rank == atoi(argv[1])) CHECK_EQ(refuse_calls(first, SYS_process_vm_writev, EPERM), 0);
    alltoall(1);
    pthread_create(&thread, NULL, messages, NULL);
    pthread_join(thread, NULL);
    alltoall(2);
    window(0);
    window(1);
    if (rank == 0) printf("%d ranks agree\n", size);
    MPI_Finalize();
}
