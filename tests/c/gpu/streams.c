/* Calls in the order of a GPU stream, and the key that says which kinds of memory work.
 * With the argument `blocking`, there are no kernels, so the calls wait on the host.
 *
 * ranks: none
 */
#include "words.h"

enum { MOST = 1 << 19 };
static int *source, *in, *out, *result;

/* A copy, an exchange, a sum and a copy, with nothing but the stream to order them. */
static void pipeline(void *stream, MPI_Comm comm, int n, int nonblocking) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    fill(source, n + rank, n), fill(in, -1, n);
    gpu_copy_async(in, source, n * sizeof *in, stream);
    if (nonblocking) {
        MPIX_Irecv_enqueue(out, n, MPI_INT, previous_rank(), MPI_ANY_TAG, comm, requests);
        MPIX_Isend_enqueue(in, n, MPI_INT, next_rank(), 3, comm, requests + 1);
        if (nonblocking == 1) MPIX_Waitall_enqueue(2, requests, statuses);
        else MPIX_Wait_enqueue(requests, statuses), MPIX_Wait_enqueue(requests + 1, MPI_STATUS_IGNORE);
        CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    } else {
        if (rank == 0) MPIX_Send_enqueue(in, n, MPI_INT, next_rank(), 3, comm);
        MPIX_Recv_enqueue(out, n, MPI_INT, MPI_ANY_SOURCE, 3, comm, statuses);
        if (rank != 0) MPIX_Send_enqueue(in, n, MPI_INT, next_rank(), 3, comm);
    }
    MPIX_Allreduce_enqueue(nonblocking ? out : MPI_IN_PLACE, nonblocking ? in : out, n, MPI_INT, MPI_SUM, comm);
    gpu_copy_async(result, nonblocking ? in : out, n * sizeof *in, stream);
    gpu_wait(stream);
    CHECK_SUMS(result, n, size, n);
    int count;
    MPI_Get_count(statuses, MPI_INT, &count);
    CHECK(statuses[0].MPI_SOURCE == previous_rank() && statuses[0].MPI_TAG == 3 && count == n);
}

/* The message is sent only after every rank has come back from its receive. A send from the device would
 * wait for a default stream that waits, as cudaMemcpy would. */
static void returns_at_once(void *stream, MPI_Comm comm) {
    int host[100], *message = stream ? in : host;
    fill(message, rank, 100);
    MPIX_Recv_enqueue(out, 100, MPI_INT, previous_rank(), 0, comm, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(message, 100, MPI_INT, next_rank(), 0, comm);
    gpu_wait(stream);
    CHECK_WORDS(out, previous_rank(), 100);
}

static void refusals(MPI_Comm comm) {
    MPIX_Stream stream;
    MPI_Info info;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPIX_Send_enqueue(in, 1, MPI_INT, 0, 0, MPI_COMM_WORLD), MPI_ERR_COMM);
    CHECK_ERROR(MPIX_Send_enqueue(in, 1, MPI_INT, size, 0, comm), MPI_ERR_RANK);
    CHECK_ERROR(MPIX_Allreduce_enqueue(in, out, 1, MPI_FLOAT, MPI_BAND, comm), MPI_ERR_OP);
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    MPI_Info_set(info, "value", "zz");
    CHECK_ERROR(MPIX_Stream_create(info, &stream), MPI_ERR_INFO_VALUE);
    MPI_Info_set(info, "type", "queue");
    CHECK_ERROR(MPIX_Stream_create(info, &stream), MPI_ERR_INFO_VALUE);
}

static void memory_kinds(void) {
    char kinds[MPI_MAX_INFO_VAL];
    int len = sizeof kinds, found;
    MPI_Info info;
    MPI_Comm_get_info(MPI_COMM_WORLD, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &len, kinds, &found);
    CHECK(found && strstr(kinds, "mpi,system") && strstr(kinds, gpu.hip ? "rocm" : "cuda"));
    CHECK(gpu.hip ? MPIX_Query_rocm_support() : MPIX_Query_cuda_support());
}

int main(int argc, char **argv) {
    gpu_init();
    int **buffers[] = {&source, &in, &out, &result};
    for (int i = 0; i < LENGTH(buffers); i++) *buffers[i] = gpu_alloc(GPU_DEVICE, MOST * sizeof(int));
    void *gpu_streams[] = {gpu_new_stream(), NULL};
    for (int s = 0; s < LENGTH(gpu_streams); s++) {
        MPIX_Stream stream;
        MPI_Comm comm = communicator_of(gpu_streams[s], &stream);
        for (int i = 0; i < 6; i++) pipeline(gpu_streams[s], comm, i % 2 ? MOST : 10, i / 2);
        if (argc == 1) returns_at_once(gpu_streams[s], comm);
        if (s) refusals(comm);
        MPI_Comm_free(&comm);
        MPIX_Stream_free(&stream);
        CHECK(stream == MPIX_STREAM_NULL);
    }
    memory_kinds();
    MPI_Finalize();
}
