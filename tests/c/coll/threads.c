/* Threads run collectives at once, each on its own communicator.
 * ranks: 3
 * scope: standard
 */
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, COUNT = 3000 };

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static MPI_Op add_op;
static MPI_Comm comms[THREADS];

static void *work(void *argument) {
    int thread = (intptr_t)argument, data[COUNT];
    for (int round = 0; round < (check_small() ? 6 : 60); round++) {
        int count = round % 2 ? COUNT : 1;
        MPI_Op op = round % 5 ? MPI_SUM : add_op;
        MPI_Request request = MPI_REQUEST_NULL;
        for (int i = 0; i < count; i++) data[i] = rank + thread * round + i;
        if (round % 3) MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, op, comms[thread]);
        else MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_INT, op, comms[thread], &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) CHECK_EQ(data[i], size * (size - 1) / 2 + size * (thread * round + i));
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    check_world();
    MPI_Op_create(add, 1, &add_op);
    for (int t = 0; t < THREADS; t++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[t]);
    for (intptr_t t = 0; t < THREADS; t++) pthread_create(&threads[t], NULL, work, (void *)t);
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL), MPI_Comm_free(&comms[t]);
    MPI_Op_free(&add_op);
    return MPI_Finalize();
}
