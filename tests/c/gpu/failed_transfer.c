/* The sender's GPU fails after the argument's number of tests, with some blocks delivered. Once the receive has
 * returned that error, nothing writes its buffer. This needs a mock driver, whose copies run late.
 *
 * ranks: none
 */
#include "words.h"

enum { N = 5 << 18 };

int main(int argc, char **argv) {
    gpu_init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int *buffer = gpu_alloc(GPU_POOL, N * sizeof *buffer);
    fill(buffer, rank, N);
    MPI_Request request;
    if (rank == 0) {
        int done = 0, code = MPI_Isend(buffer, N, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        for (int left = atoi(argv[1]); left; left -= gpu_counter("downloaded") > 0) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(code == MPI_SUCCESS && !done);
        GPU_TRY("mock_fault", "mock_fault", gpu.ordinal);
        CHECK_ERROR(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
        fclose(fopen("failed", "w"));
    } else {
        /* A message that makes this rank's GPU work again afterwards. */
        int *other = gpu_alloc(GPU_DEVICE, 8 * sizeof *other), words[8] = {0};
        /* Away meanwhile, so that the blocks and the news of the failure are found together. */
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(buffer, N, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        while (unlink("failed")) usleep(1000);
        CHECK_ERROR(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
        fill(buffer, 9, N);
        MPI_Sendrecv(words, 8, MPI_INT, 0, 0, other, 8, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        CHECK_WORDS(buffer, 9, N);
    }
    MPI_Finalize();
}
