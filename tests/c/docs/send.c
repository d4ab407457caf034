/* The frame of the manual's send from a GPU. tests/tests/docs.rs fills in the example.
 * ranks: none
 */
#include "gpu/words.h"

#define cudaMemcpy(to, from, bytes, direction) gpu_memcpy(to, from, bytes)

int main(void) {
    gpu_init();
    const int count = 1000, bytes = count * sizeof(float);
    int *host = host_words(7, count), *device = gpu_alloc(GPU_DEVICE, bytes);
    if (rank == 0) {
        EXAMPLE
    } else {
        MPI_Recv(device, count, MPI_FLOAT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_WORDS(device, 7, count);
    }
    return MPI_Finalize();
}
