/* In a large collective on GPU buffers, one participant does each GPU's work and nothing crosses the host; a rank
 * that takes no part may be asleep; and a fault reaches every participant. Needs a mock driver and 4 ranks.
 * ranks: none
 */
#include "coll.h"

enum { COUNT = 40000 };

static void allreduce(MPI_Comm comm, int lowest, int ranks) {
    Array array = array_strided(COUNT, 1);
    int gpus = gpu_count(), works = rank - lowest < gpus;
    for (int i = 0; i < COUNT; i++) *at(array, i) = value(0, rank, 0, i);
    array_load(array);
    MPI_Allreduce(MPI_IN_PLACE, array.data, COUNT, MPI_INT, MPI_MAX, comm);
    long launches = gpu_counter("launches"), downloaded = gpu_counter("downloaded");
    MPI_Allreduce(MPI_IN_PLACE, array.data, COUNT, MPI_INT, MPI_SUM, comm);
    /* The first call on a communicator may go by messages, and GPUs take a while to prove that they reach each other. */
    if (turn > 0) {
        CHECK_EQ(gpu_counter("launches") - launches, works);
        CHECK_EQ(gpu_counter("downloaded") - downloaded, 0);
    }
    for (int i = 0; i < COUNT; i++) {
        int most = 0;
        for (int r = lowest; r < lowest + ranks; r++) most = value(0, r, 0, i) > most ? value(0, r, 0, i) : most;
        *at(array, i) = ranks * most;
    }
    array_verify("allreduce", array);
}

int main(int argc, char **argv) {
    MPI_Comm half;
    coll_init(argc, argv);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &half);
    for (turn = 0; turn < 2; turn++) allreduce(MPI_COMM_WORLD, 0, size), allreduce(half, rank / 2 * 2, 2);

    /* Ranks 0 and 1 stay out of MPI until the others have finished. */
    while (rank < 2 && access("finished", F_OK)) usleep(1000);
    allreduce(half, rank / 2 * 2, 2);
    if (rank == 3) fclose(fopen("finished", "w"));

    Block block = block_new(GPU_DEVICE, COUNT * sizeof(int));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Bcast(block.data, COUNT, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 0) GPU_TRY("mock_fault", "mock_fault", 0);
    int code = MPI_Allreduce(MPI_IN_PLACE, block.data, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD), length;
    char message[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, message, &length);
    if (!strstr(message, "failed with")) FAIL("after a fault the call said: %s", message);
    return MPI_Finalize();
}
