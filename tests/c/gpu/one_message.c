/* Passes one long message round, and then makes the file "done".
 *
 * ranks: none
 */
#include <fcntl.h>

#include "words.h"

enum { N = 1 << 18 };

int main(void) {
    gpu_init();
    int *in = gpu_alloc(GPU_DEVICE, N * sizeof *in), *out = gpu_alloc(GPU_DEVICE, N * sizeof *out);
    fill(in, rank, N);
    pass_on(in, out, N, MPI_COMM_WORLD);
    CHECK_WORDS(out, previous_rank(), N);
    MPI_Barrier(MPI_COMM_WORLD);
    close(creat("done", 0600));
    return MPI_Finalize();
}
