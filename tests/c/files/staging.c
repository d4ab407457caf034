/* Strided buffers, longer than is staged at once, in host memory or (with any argument) on the GPU.
 * ranks: 2
 * scope: rankwire
 */
#include "files.h"
#include "gpu.h"

enum { BLOCK = 500, STRIDE = 512, UNTOUCHED = -7 };
static int on_gpu;

static void copy(void *to, const void *from, size_t bytes) {
    if (on_gpu) gpu_copy(to, from, bytes);
    else memcpy(to, from, bytes);
}

/* Writes all but the last block, then asks for all of them back. */
static void round_trip(int blocks, int collective, const char *representation) {
    size_t words = (size_t)blocks * STRIDE, bytes = words * sizeof(int);
    int *host = malloc(bytes), *buffer = on_gpu ? gpu_alloc(GPU_DEVICE, bytes) : malloc(bytes), count;
    MPI_File file = open_scratch("staging", MPI_INFO_NULL);
    MPI_Datatype run, row;
    MPI_Request request;
    MPI_Status status;
    MPI_Type_contiguous(BLOCK, MPI_INT, &run);
    MPI_Type_create_resized(run, 0, STRIDE * sizeof(int), &row);
    MPI_Type_commit(&row);
    view_ints(file, rank * 250, 250, size * 250, representation);

    for (size_t i = 0; i < words; i++) host[i] = i * size + rank;
    copy(buffer, host, bytes);
    OK((collective ? MPI_File_write_all : MPI_File_write)(file, buffer, blocks - 1, row, &status));
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; i < words; i++) host[i] = UNTOUCHED;
    copy(buffer, host, bytes);
    OK((collective ? MPI_File_iread_at_all : MPI_File_iread_at)(file, 0, buffer, blocks, row, &request));
    OK(MPI_Wait(&request, &status));
    MPI_Get_elements(&status, row, &count);
    CHECK_EQ(count, (blocks - 1) * BLOCK);
    copy(host, buffer, bytes);
    for (size_t i = 0; i < words; i++)
        CHECK_EQ(host[i], i % STRIDE < BLOCK && i < words - STRIDE ? (int)(i * size + rank) : UNTOUCHED);

    OK(MPI_File_close(&file));
    MPI_Type_free(&row);
    MPI_Type_free(&run);
    free(host);
    if (on_gpu) gpu_free(GPU_DEVICE, buffer, bytes);
    else free(buffer);
}

int main(int argc, char **argv) {
    check_init();
    if ((on_gpu = argc > 1)) gpu_open(rank);
    for (int collective = 0; collective < 2; collective++) {
        round_trip(check_small() || on_gpu ? 100 : 9000, collective, "native");
        round_trip(20, collective, "external32");
    }
    MPI_Finalize();
}
