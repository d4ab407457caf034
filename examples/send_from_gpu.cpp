// Sends floats from rank 0's GPU memory into rank 1's host memory.
//
//   mpicxx send_from_gpu.cpp -I/usr/local/cuda/include -L/usr/local/cuda/lib64 -lcudart -o send_from_gpu
//   mpirun -np 2 ./send_from_gpu
#include <cuda_runtime.h>
#include <mpi.h>

#include <cstdio>
#include <cstdlib>

constexpr int COUNT = 32;

static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    auto *host = static_cast<float *>(std::malloc(COUNT * sizeof(float)));

    if (rank == 0) {
        for (int i = 0; i < COUNT; i++) host[i] = i * 0.5f;
        float *device;
        check(cudaMalloc(&device, COUNT * sizeof(float)));
        check(cudaMemcpy(device, host, COUNT * sizeof(float), cudaMemcpyHostToDevice));
        MPI_Send(device, COUNT, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
        check(cudaFree(device));
    } else if (rank == 1) {
        MPI_Recv(host, COUNT, MPI_FLOAT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        std::printf("element %d is %g\n", COUNT - 1, host[COUNT - 1]);
    }

    std::free(host);
    MPI_Finalize();
}
