/* Sums a vector over all ranks and times a message, on the GPU if there is one and else on the host.
 *
 * The MPI calls are the same either way. The GPU driver is opened at run time only so that this file builds
 * anywhere; a real program would call cudaMalloc or hipMalloc. `examples/demo` builds and runs it.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 20 };

#define CALL(name, parameters, ...) ((int(*) parameters)dlsym(driver, name))(__VA_ARGS__)

static void *driver;
static int is_hip;

static int open_cuda(int rank, float **memory, size_t bytes) {
    int devices = 0;
    void *context;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver && !CALL("cuInit", (unsigned), 0) && !CALL("cuDeviceGetCount", (int *), &devices) && devices &&
           !CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, rank % devices) &&
           !CALL("cuCtxSetCurrent", (void *), context) && !CALL("cuMemAlloc_v2", (float **, size_t), memory, bytes);
}

static int open_hip(int rank, float **memory, size_t bytes) {
    const char *names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"};
    int devices = 0;
    driver = NULL, is_hip = 1;
    for (int i = 0; i < 3 && !driver; i++) driver = dlopen(names[i], RTLD_NOW);
    return driver && !CALL("hipGetDeviceCount", (int *), &devices) && devices &&
           !CALL("hipSetDevice", (int), rank % devices) && !CALL("hipMalloc", (float **, size_t), memory, bytes);
}

static void copy(void *to, void *from, size_t bytes) {
    enum { ANY_DIRECTION = 4 };
    if (is_hip) CALL("hipMemcpy", (void *, void *, size_t, int), to, from, bytes, ANY_DIRECTION);
    else CALL("cuMemcpy", (void *, void *, size_t), to, from, bytes);
}

/* Ranks 0 and 1 pass 16 bytes to and fro for a tenth of a second; the tag says whether to go on. */
static double microseconds_a_message(float *data, int rank) {
    double start = MPI_Wtime();
    int messages = 0;
    MPI_Status status;
    do {
        if (rank == 0) MPI_Send(data, 4, MPI_FLOAT, 1, MPI_Wtime() - start < 0.1, MPI_COMM_WORLD);
        MPI_Recv(data, 4, MPI_FLOAT, !rank, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        if (rank == 1) MPI_Send(data, 4, MPI_FLOAT, 0, status.MPI_TAG, MPI_COMM_WORLD);
        messages += 2;
    } while (status.MPI_TAG);
    return (MPI_Wtime() - start) / messages * 1e6;
}

int main(int argc, char **argv) {
    static float host[COUNT];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    for (int i = 0; i < COUNT; i++) host[i] = rank + i % 100;
    float *data;
    int on_gpu = open_cuda(rank, &data, sizeof host) || open_hip(rank, &data, sizeof host);
    if (on_gpu) copy(data, host, sizeof host);
    else data = host;

    MPI_Allreduce(MPI_IN_PLACE, data, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);

    double microseconds = 0;
    if (rank < 2 && ranks > 1) {
        microseconds_a_message(data, rank); /* This one warms up. */
        microseconds = microseconds_a_message(data, rank);
    }

    if (on_gpu) copy(host, data, sizeof host);
    int wrong = 0;
    for (int i = 0; i < COUNT; i++) wrong += host[i] != ranks * (ranks - 1) / 2 + ranks * (i % 100);
    if (rank == 0) {
        printf("%d ranks summed %d floats in %s memory: %d wrong.\n", ranks, COUNT, on_gpu ? "GPU" : "host", wrong);
        if (ranks > 1) printf("A 16-byte message took %.2f microseconds.\n", microseconds);
    }
    MPI_Finalize();
    return wrong != 0;
}
