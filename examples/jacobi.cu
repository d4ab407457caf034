// Jacobi iteration for Laplace's equation on a square, cut into one tile for each rank. Halos go from GPU to GPU:
// rows as they are, and columns as a strided datatype. The answer does not depend on the number of ranks.
//
//   nvcc -O2 -ccbin mpicxx jacobi.cu -o jacobi
//   mpirun -np 4 ./jacobi [SIDE [STEPS]]
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

// A tile has `rows` by `columns` points inside a halo one point wide.
__global__ void relax(double *next, const double *now, int rows, int columns) {
    int column = blockIdx.x * blockDim.x + threadIdx.x + 1, row = blockIdx.y * blockDim.y + threadIdx.y + 1;
    if (row > rows || column > columns) return;
    size_t pitch = columns + 2, at = row * pitch + column;
    next[at] = 0.25 * ((now[at - 1] + now[at + 1]) + (now[at - pitch] + now[at + pitch]));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const int side = argc > 1 ? std::atoi(argv[1]) : 2048, steps = argc > 2 ? std::atoi(argv[2]) : 1000;
    int ranks, rank, devices, shape[2] = {0, 0}, periodic[2] = {0, 0}, place[2], up, down, left, right;
    MPI_Comm grid;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 2, shape);
    if (side < shape[0] || steps < 2) {
        std::fprintf(stderr, "usage: jacobi [SIDE [STEPS]], with a side of at least %d and 2 or more steps\n", shape[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Cart_create(MPI_COMM_WORLD, 2, shape, periodic, 0, &grid);
    MPI_Comm_rank(grid, &rank);
    MPI_Cart_coords(grid, rank, 2, place);
    MPI_Cart_shift(grid, 0, 1, &up, &down);
    MPI_Cart_shift(grid, 1, 1, &left, &right);
    check(cudaGetDeviceCount(&devices));
    check(cudaSetDevice(rank % devices));

    auto start = [&](int axis, int tile) { return int(int64_t(side) * tile / shape[axis]); };
    const int top = start(0, place[0]), rows = start(0, place[0] + 1) - top;
    const int first = start(1, place[1]), columns = start(1, place[1] + 1) - first;
    const size_t pitch = columns + 2, points = (rows + 2) * pitch, bytes = points * sizeof(double);

    // A rough start, so that every halo matters from the first step. The outer edge keeps these values.
    std::vector<double> tile(points);
    for (size_t at = 0; at < points; at++) tile[at] = ((top + at / pitch) * 31 + (first + at % pitch) * 17) % 101;
    double *now, *next;
    for (double **device : {&now, &next}) {
        check(cudaMalloc(device, bytes));
        check(cudaMemcpy(*device, tile.data(), bytes, cudaMemcpyHostToDevice));
    }

    MPI_Datatype column;
    MPI_Type_vector(rows, 1, pitch, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    const dim3 block(32, 8), blocks((columns + 31) / 32, (rows + 7) / 8);
    double started = 0;
    for (int step = 0; step < steps; step++) {
        if (step == steps / 2) MPI_Barrier(grid), started = MPI_Wtime();
        relax<<<blocks, block>>>(next, now, rows, columns);
        check(cudaDeviceSynchronize());
        std::swap(now, next);

        MPI_Request requests[8];
        MPI_Status statuses[8];
        MPI_Irecv(now + 1, columns, MPI_DOUBLE, up, 0, grid, requests);
        MPI_Irecv(now + (rows + 1) * pitch + 1, columns, MPI_DOUBLE, down, 0, grid, requests + 1);
        MPI_Irecv(now + pitch, 1, column, left, 0, grid, requests + 2);
        MPI_Irecv(now + pitch + columns + 1, 1, column, right, 0, grid, requests + 3);
        MPI_Isend(now + pitch + 1, columns, MPI_DOUBLE, up, 0, grid, requests + 4);
        MPI_Isend(now + rows * pitch + 1, columns, MPI_DOUBLE, down, 0, grid, requests + 5);
        MPI_Isend(now + pitch + 1, 1, column, left, 0, grid, requests + 6);
        MPI_Isend(now + pitch + columns, 1, column, right, 0, grid, requests + 7);
        MPI_Waitall(8, requests, statuses);
    }
    MPI_Barrier(grid);
    const double seconds = MPI_Wtime() - started;

    // Summing the bits as integers is exact, so it is the same however the square is cut.
    check(cudaMemcpy(tile.data(), now, bytes, cudaMemcpyDeviceToHost));
    uint64_t mine = 0, checksum;
    for (int row = 1; row <= rows; row++)
        for (int at = 1; at <= columns; at++) {
            uint64_t bits;
            std::memcpy(&bits, &tile[row * pitch + at], sizeof bits);
            mine += bits;
        }
    MPI_Reduce(&mine, &checksum, 1, MPI_UINT64_T, MPI_SUM, 0, grid);
    if (rank == 0)
        std::printf("checksum %016llx\n%.1f us a step\n", (unsigned long long)checksum, seconds / (steps - steps / 2) * 1e6);

    check(cudaFree(now));
    check(cudaFree(next));
    MPI_Type_free(&column);
    MPI_Comm_free(&grid);
    MPI_Finalize();
}
