/* A kernel that waits in vain ends, with an error: stream_failure dies|disagrees message|collective.
 * Run it with --enable-recovery. Rank 0 says what its handler heard once its stream has gone on.
 *
 * ranks: none
 */
#include <signal.h>
#include <unistd.h>

#include "words.h"

static char heard[MPI_MAX_ERROR_STRING];
static volatile int length;
static void note_error(MPI_Comm *where, int *code, ...) { (void)where, MPI_Error_string(*code, heard, (int *)&length); }

int main(int argc, char **argv) {
    gpu_init();
    CHECK_EQ(argc, 3);
    MPIX_Stream handle;
    MPI_Errhandler handler;
    void *stream = gpu_new_stream();
    int *words = gpu_alloc(GPU_DEVICE, 64), dies = !strcmp(argv[1], "dies");
    MPI_Comm comm = communicator_of(stream, &handle);
    MPI_Comm_create_errhandler(note_error, &handler), MPI_Comm_set_errhandler(comm, handler);
    MPIX_Barrier_enqueue(comm), gpu_wait(stream);
    if (rank == 1 && dies) usleep(50000), raise(SIGKILL);
    if (!strcmp(argv[2], "message")) MPIX_Recv_enqueue(words, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
    else MPIX_Allreduce_enqueue(MPI_IN_PLACE, words, 1 + rank, MPI_INT, MPI_SUM, comm);
    gpu_wait(stream);
    while (!length) usleep(100);
    if (rank == 0) fprintf(stderr, "the stream went on: %s\n", heard);
    if (!dies) MPI_Barrier(MPI_COMM_WORLD);
    _exit(1);
}
