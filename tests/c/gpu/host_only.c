/* Calls on host memory of any kind do not start the GPU driver, so a program can still choose its device afterwards.
 * It needs two devices.
 *
 * ranks: none
 */
#include <sys/mman.h>

#include "words.h"

enum { N = 1 << 18 };
static int in_data[N];

int main(void) {
    gpu_load();
    check_init();
    CHECK(gpu.hip ? MPIX_Query_rocm_support() : MPIX_Query_cuda_support());
    int on_stack[N], *shared, *mapped = mmap(NULL, sizeof in_data, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Alloc_mem(sizeof in_data, MPI_INFO_NULL, &shared);
    int *kinds[] = {on_stack, in_data, mapped, shared, malloc(sizeof in_data)};
    for (int i = 0; i < LENGTH(kinds); i++)
        for (int n = 1; n <= N; n += N - 1) {
            for (int j = 0; j < n; j++) kinds[i][j] = rank;
            MPI_Sendrecv_replace(kinds[i], n, MPI_INT, next_rank(), 0, previous_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Allreduce(MPI_IN_PLACE, kinds[i], n, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
            CHECK_EQ(kinds[i][n - 1], size - 1);
        }

    setenv(gpu.hip ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES", rank % 2 ? "1" : "0", 1);
    CHECK_EQ(gpu_count(), 1);
    gpu_open(0);
    int *device = gpu_alloc(GPU_DEVICE, sizeof in_data);
    fill(device, rank, N);
    pass_on(device, mapped, N, MPI_COMM_WORLD);
    CHECK_WORDS(mapped, previous_rank(), N);
    MPI_Finalize();
}
