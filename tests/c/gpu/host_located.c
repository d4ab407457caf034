/* Virtual memory that lies on the host belongs to no device, so it is reached through the rank's own. CUDA only.
 *
 * ranks: none
 */
#include "words.h"

enum { N = GPU_CHUNK / sizeof(int) };

int main(void) {
    gpu_init();
    long own_context = gpu_counter("contexts");
    int *in = gpu_map_chunks(GPU_CHUNK, 1), *out = gpu_map_chunks(GPU_CHUNK, 1);
    fill(in, rank, N);
    pass_on(in, out, N, MPI_COMM_WORLD);
    CHECK_WORDS(out, previous_rank(), N);
    CHECK_EQ(gpu_counter("contexts"), own_context);
    MPI_Finalize();
}
