/* The frame of the manual's calls in a stream. tests/tests/docs.rs fills in the example, with each launch as a call.
 * ranks: none
 */
#include "gpu/words.h"

enum { n = 1000 };

/* Copies stand in for the kernels: they too run late, and in the stream's order. */
#define produce(blocks, threads, shared, stream, to) gpu_copy_async(to, input, n * sizeof(float), stream)
#define consume(blocks, threads, shared, stream, from) gpu_copy_async(output, from, n * sizeof(float), stream)
#define cudaStreamSynchronize gpu_wait

int main(void) {
    gpu_init();
    float *input = gpu_alloc(GPU_PINNED, 2 * n * sizeof(float)), *output = input + n;
    float *x = gpu_alloc(GPU_DEVICE, 2 * n * sizeof(float)), *y = x + n;
    for (int i = 0; i < n; i++) input[i] = i;
    void *gpu_stream = gpu_new_stream();
    MPIX_Stream stream;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info);

    EXAMPLE

    for (int i = 0; i < n; i++) CHECK_EQ(output[i], size * i);
    MPI_Comm_free(&comm);
    MPIX_Stream_free(&stream);
    return MPI_Finalize();
}
