// Jacobi iteration for Laplace's equation on a square, cut into one tile for each rank. Halos go from GPU to GPU:
// rows as they are, and columns as a strided datatype. The answer does not depend on the number of ranks.
//
//   nvcc -O2 -ccbin mpicxx jacobi.cu -o jacobi
//   mpirun -np 4 ./jacobi [SIDE [STEPS [graph]]]
//
// With `graph`, the exchange goes in the kernel's stream, and ten steps at a time are replayed from a CUDA graph.
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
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
        std::fprintf(stderr, "usage: jacobi [SIDE [STEPS [graph]]], with a side of at least %d and 2 or more steps\n", shape[0]);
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
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    auto exchange = [&](auto receive, auto send, auto wait_for_all, MPI_Comm comm) {
        MPI_Request requests[8];
        receive(now + 1, columns, MPI_DOUBLE, up, 0, comm, requests);
        receive(now + (rows + 1) * pitch + 1, columns, MPI_DOUBLE, down, 0, comm, requests + 1);
        receive(now + pitch, 1, column, left, 0, comm, requests + 2);
        receive(now + pitch + columns + 1, 1, column, right, 0, comm, requests + 3);
        send(now + pitch + 1, columns, MPI_DOUBLE, up, 0, comm, requests + 4);
        send(now + rows * pitch + 1, columns, MPI_DOUBLE, down, 0, comm, requests + 5);
        send(now + pitch + 1, 1, column, left, 0, comm, requests + 6);
        send(now + pitch + columns, 1, column, right, 0, comm, requests + 7);
        wait_for_all(8, requests, MPI_STATUSES_IGNORE);
    };
    auto sweep = [&] {
        relax<<<blocks, block, 0, stream>>>(next, now, rows, columns);
        std::swap(now, next);
    };
    std::function<void(int)> run = [&](int count) {
        while (count--) sweep(), check(cudaStreamSynchronize(stream)), exchange(MPI_Irecv, MPI_Isend, MPI_Waitall, grid);
    };

#ifdef MPIX_STREAM_NULL
    if (argc > 3 && !std::strcmp(argv[3], "graph")) {
        MPI_Info info;
        MPIX_Stream handle;
        MPI_Comm in_stream;
        MPI_Info_create(&info);
        MPI_Info_set(info, "type", "cudaStream_t");
        MPIX_Info_set_hex(info, "value", &stream, sizeof stream);
        MPIX_Stream_create(info, &handle);
        MPIX_Stream_comm_create(grid, handle, &in_stream);
        run = [&, in_stream](int count) {
            auto step = [&] { sweep(), exchange(MPIX_Irecv_enqueue, MPIX_Isend_enqueue, MPIX_Waitall_enqueue, in_stream); };
            auto replay = [&](int captured, int times) {
                cudaGraph_t graph;
                cudaGraphExec_t executable;
                check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
                while (captured--) step();
                check(cudaStreamEndCapture(stream, &graph));
                check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
                while (times--) check(cudaGraphLaunch(executable, stream));
                check(cudaStreamSynchronize(stream));
                check(cudaGraphExecDestroy(executable)), check(cudaGraphDestroy(graph));
            };
            // An even number of steps leaves the two tiles in the roles that the graph gave them.
            replay(10, count / 10);
            if (count % 10) replay(count % 10, 1);
        };
    }
#endif

    run(steps / 2);
    MPI_Barrier(grid);
    const double started = MPI_Wtime();
    run(steps - steps / 2);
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
