/* A short collective is one GPU operation if all its buffers are on GPUs. Where only some are it still works, in every
 * form, and the GPUs are used again afterwards. For ranks that do not take turns.
 *
 * ranks: none
 */
#include "words.h"

enum { N = 5 };
static int *device[2], host[2][N];

static long operations(void) { return gpu_counter("launches") + gpu_counter("copies"); }

/* Gives how many launches and copies the call has made, on a mock driver. */
static long sum(int seed, int is_on_host, int is_blocking) {
    int *in = is_on_host ? host[0] : device[0], *out = is_on_host ? host[1] : device[1];
    MPI_Request request;
    fill(in, seed + rank, N);
    long before = operations();
    if (is_blocking) MPI_Allreduce(in, out, N, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    else MPI_Iallreduce(in, out, N, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    long made = operations() - before;
    CHECK_SUMS(out, seed, size, N);
    return made;
}

int main(void) {
    gpu_open(0);
    check_init();
    for (int i = 0; i < 2; i++) device[i] = gpu_alloc(GPU_DEVICE, 4 * N);
    for (int is_blocking = 0; is_blocking < 2; is_blocking++)
        for (int on_host = 0; on_host < size; on_host += size - 1) {
            for (int i = 0; i < 10; i++) sum(i, i % 3 == 2 && rank == on_host, is_blocking);
            for (int i = 0; i < 260; i++) sum(i, 0, is_blocking);
            CHECK(sum(1, 0, is_blocking) <= (rank == 0));
        }
    MPI_Finalize();
}
