// One process, a thread for each GPU, and one table that all their kernels read. It needs no launcher and no MPI_Init.
//
//   nvcc -ccbin mpicxx shared_array_threads.cu -o shared_array_threads && ./shared_array_threads
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr long long LENGTH = 1 << 24;
constexpr int LAUNCHES = 100;

__global__ void add_up(const unsigned *table, long long count, unsigned long long *total) {
    unsigned long long sum = 0;
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += table[i];
    atomicAdd(total, sum);
}

static void check(int code) {
    if (code == MPI_SUCCESS) return;
    char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    std::fprintf(stderr, "%s\n", message);
    std::exit(1);
}

static void work(MPIX_Shared_array array, int gpu) {
    const unsigned *table;
    MPI_Count first, count;
    check(MPIX_Shared_array_get(array, gpu, &table, &first, &count));

    unsigned long long *on_gpu, total = 0;
    cudaSetDevice(gpu);
    cudaMalloc(&on_gpu, sizeof total);
    cudaMemset(on_gpu, 0, sizeof total);
    for (int launch = 0; launch < LAUNCHES; launch++) add_up<<<256, 256>>>(table, count, on_gpu);
    cudaMemcpy(&total, on_gpu, sizeof total, cudaMemcpyDeviceToHost);
    cudaFree(on_gpu);
    std::printf("GPU %d: %d launches added up to %llu\n", gpu, LAUNCHES, total);
    if (total != 3ull * LENGTH * LAUNCHES) std::exit(1);
}

int main() {
    std::vector<unsigned> table(LENGTH, 3);
    MPIX_Shared_array array;
    check(MPIX_Shared_array_create(table.data(), LENGTH, sizeof(unsigned), MPIX_SHARED_AUTO, 0, nullptr, &array));

    int gpus = 0;
    cudaGetDeviceCount(&gpus);
    std::vector<std::thread> threads;
    for (int gpu = 0; gpu < gpus; gpu++) threads.emplace_back(work, array, gpu);
    for (auto &thread : threads) thread.join();
    check(MPIX_Shared_array_free(&array));
}
