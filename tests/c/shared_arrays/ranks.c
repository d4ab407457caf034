/* Every placement over a communicator gives right data, holds the stated number of copies, and leaks nothing.
 * Arguments: the array's MiB, and `private` if ranks are expected not to be able to map each other's memory.
 * ranks: none
 */
#include "check.h"
#include "gpu.h"

#include <string.h>

static long sum_over_ranks(long mine) {
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return mine;
}

/* The GPU memory that the whole job holds. A real GPU's figure covers all processes, so one rank reads it. */
static long gpu_bytes(void) {
    size_t unused = 0, total = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    if (gpu_counter("device-bytes") >= 0) return sum_over_ranks(gpu_counter("device-bytes"));
    if (rank < gpu_count()) GPU_CALL("cuMemGetInfo_v2", "hipMemGetInfo", GPU_WORD(&unused), GPU_WORD(&total));
    return sum_over_ranks(total - unused);
}

static void check_contents(MPIX_Shared_array array, MPI_Count length, int shard, int shards) {
    enum { PIECE = 1 << 16 };
    static long piece[PIECE];
    const long *on_gpu;
    MPI_Count first, count;
    CHECK_EQ(MPIX_Shared_array_get(array, gpu.ordinal, &on_gpu, &first, &count), MPI_SUCCESS);
    CHECK_EQ(first, length * shard / shards);
    CHECK_EQ(first + count, length * (shard + 1) / shards);
    for (MPI_Count at = 0; at < count; at += PIECE) {
        int n = count - at < PIECE ? count - at : PIECE;
        gpu_copy(piece, on_gpu + at, n * sizeof *piece);
        for (int i = 0; i < n; i++)
            if (piece[i] != first + at + i) FAIL("element %ld is %ld", (long)(first + at + i), piece[i]);
    }
}

static void check_bad_arguments_fail_everywhere(void) {
    MPIX_Shared_array array;
    long one = 1;
    int last = rank == size - 1;
    CHECK_ERROR(MPIX_Shared_array_create_all(&one, 1, 8, MPIX_SHARED_AUTO, last ? 99 : gpu.ordinal, 0, MPI_COMM_WORLD, &array),
                MPI_ERR_ARG);
    CHECK_ERROR(MPIX_Shared_array_create_all(NULL, 1, 8, MPIX_SHARED_AUTO, gpu.ordinal, 0, MPI_COMM_WORLD, &array),
                MPI_ERR_BUFFER);
    CHECK_ERROR(MPIX_Shared_array_create_all(&one, 1, last ? 4 : 8, MPIX_SHARED_AUTO, gpu.ordinal, 0, MPI_COMM_WORLD, &array),
                MPI_ERR_NOT_SAME);
    CHECK_ERROR(MPIX_Shared_array_create_all(&one, 1, 8, MPIX_SHARED_AUTO, gpu.ordinal, size, MPI_COMM_WORLD, &array),
                MPI_ERR_ROOT);
    CHECK_ERROR(MPIX_Shared_array_create_all(&one, 1L << 50, 8, MPIX_SHARED_AUTO, gpu.ordinal, 0, MPI_COMM_WORLD, &array),
                MPI_ERR_NO_MEM);
}

int main(int argc, char **argv) {
    check_init();
    CHECK(argc > 1 && size > 1);
    gpu_open(rank);
    int private = argc > 2, gpus = gpu_count() < size ? gpu_count() : size, root = size - 1;
    MPI_Count length = (atol(argv[1]) << 20) / sizeof(long) + 1;
    long bytes = length * sizeof(long), *data = rank == root ? malloc(bytes) : NULL;
    for (MPI_Count i = 0; data && i < length; i++) data[i] = i;

    const struct { int placement, shards, copies; } cases[] = {
        {MPIX_SHARED_AUTO, 1, private ? size : gpus},
        {MPIX_SHARED_SHARDED, gpus, private ? size / gpus : 1},
        {MPIX_SHARED_PEER, 1, private ? size : 1},
        {MPIX_SHARED_HOST_MAPPED, 1, 0},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        MPIX_Shared_array array;
        char reason[MPI_MAX_ERROR_STRING];
        int placement, reason_length;
        long before = gpu_bytes();
        CHECK_EQ(MPIX_Shared_array_create_all(data, data ? length : -1, sizeof(long), cases[i].placement, gpu.ordinal, root,
                                              MPI_COMM_WORLD, &array), MPI_SUCCESS);
        long held = gpu_bytes() - before;
        MPIX_Shared_array_get_placement(array, &placement, reason, &reason_length);
        CHECK_EQ(placement, i == 0 ? MPIX_SHARED_REPLICATED : cases[i].placement);
        if (rank == 0) printf("%ld MiB of GPU memory for %d ranks: %s\n", held >> 20, size, reason);
        if (cases[i].copies) CHECK_EQ(strstr(reason, "keep their own") != NULL, private);
        CHECK_EQ((held + bytes / 4) / bytes, cases[i].copies);

        /* The ranks do not wait for each other here: a holder that is first to free must not spoil the others' reads. */
        check_contents(array, length, gpu.ordinal % cases[i].shards, cases[i].shards);
        CHECK_EQ(MPIX_Shared_array_free(&array), MPI_SUCCESS);
        CHECK(array == MPIX_SHARED_ARRAY_NULL);
        CHECK(gpu_bytes() - before < bytes / 16);
        CHECK(gpu_counter("mappings") <= 0 && gpu_counter("pinned-bytes") <= 0 && gpu_counter("registered-bytes") <= 0);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    check_bad_arguments_fail_everywhere();
    free(data);
    return MPI_Finalize();
}
