/* Sums a vector over all ranks and times a message, on the GPU if there is one and else on the host.
 *
 * The MPI calls are the same either way. The CUDA driver is opened at run time only so that this file builds
 * anywhere; a real program would call cudaMalloc. `examples/demo` builds and runs it.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 1 << 20, TRIPS = 2000 };

static void *cuda;
#define CUDA(name, ...) ((int (*)())dlsym(cuda, name))(__VA_ARGS__)

static int open_gpu(int rank) {
    int devices = 0;
    void *context;
    cuda = dlopen("libcuda.so.1", RTLD_NOW);
    return cuda && !CUDA("cuInit", 0) && !CUDA("cuDeviceGetCount", &devices) && devices &&
           !CUDA("cuDevicePrimaryCtxRetain", &context, rank % devices) && !CUDA("cuCtxSetCurrent", context);
}

int main(int argc, char **argv) {
    static float host[COUNT];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    for (int i = 0; i < COUNT; i++) host[i] = rank + i % 100;
    float *data = host;
    int on_gpu = open_gpu(rank) && !CUDA("cuMemAlloc_v2", &data, sizeof host);
    if (on_gpu) CUDA("cuMemcpyHtoD_v2", data, host, sizeof host);

    MPI_Allreduce(MPI_IN_PLACE, data, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);

    double start = 0;
    for (int trip = -TRIPS; trip < TRIPS && rank < 2 && ranks > 1; trip++) {
        if (trip == 0) start = MPI_Wtime();
        if (rank == 0) MPI_Send(data, 4, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(data, 4, MPI_FLOAT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(data, 4, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
    }
    double microseconds = (MPI_Wtime() - start) / TRIPS / 2 * 1e6;

    if (on_gpu) CUDA("cuMemcpyDtoH_v2", host, data, sizeof host);
    int wrong = 0;
    for (int i = 0; i < COUNT; i++) wrong += host[i] != ranks * (ranks - 1) / 2 + ranks * (i % 100);
    if (rank == 0) {
        printf("%d ranks summed %d floats in %s memory: %d wrong.\n", ranks, COUNT, on_gpu ? "GPU" : "host", wrong);
        if (ranks > 1) printf("A 16-byte message took %.2f microseconds.\n", microseconds);
    }
    MPI_Finalize();
    return wrong != 0;
}
