/* The program may touch its managed memory whenever a call has returned, even where the CPU and the GPU cannot both
 * use such memory at once.
 *
 * ranks: none
 */
#include "words.h"

enum { MOST = 1 << 16 };
static volatile int *unrelated;

static void finish(int count, MPI_Request *requests) {
    MPI_Status statuses[2];
    for (int done = 0; ++*unrelated, !done;) MPI_Testall(count, requests, &done, statuses);
}

static void exchange(int *in, int *out, int n, int stride) {
    MPI_Request requests[2];
    MPI_Datatype type;
    MPI_Type_vector(n, 1, stride, MPI_INT, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < n; i++) in[i * stride] = word(rank, i);
    MPI_Irecv(out, 1, type, previous_rank(), 0, MPI_COMM_WORLD, requests);
    MPI_Isend(in, 1, type, next_rank(), 0, MPI_COMM_WORLD, requests + 1);
    finish(2, requests);
    for (int i = 0; i < n; i++) CHECK_EQ(out[i * stride], word(previous_rank(), i));

    if (rank == 0 && size > 1) MPI_Send(out, 1, type, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(out, 1, type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank < 2) CHECK_EQ(out[0], word(size - 1, 0));
    MPI_Type_free(&type);
}

static void reduce(int *in, int *out, int n) {
    MPI_Request request;
    for (int i = 0; i < n; i++) in[i] = rank + i;
    MPI_Iallreduce(in, out, n, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request);
    finish(1, &request);
    MPI_Allreduce(out, in, n, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < n; i++) CHECK_EQ(in[i], size * (size - 1 + i));
}

int main(void) {
    gpu_init();
    unrelated = gpu_alloc(GPU_MANAGED, sizeof *unrelated);
    int *in = gpu_alloc(GPU_MANAGED, 3 * MOST * sizeof *in), *out = gpu_alloc(GPU_MANAGED, 3 * MOST * sizeof *out);
    for (int n = 1; n <= MOST; n *= 16) exchange(in, out, n, 1), exchange(in, out, n, 3), reduce(in, out, n);
    MPI_Finalize();
}
