/* Windows and origin buffers in GPU memory, in every mix with host memory, with all ranks updating rank 0 at once.
 * ranks: none
 */
#include "gpu.h"
#include "windows.h"

enum { INTS = 70001, BYTES = INTS * sizeof(int) };
static int host[INTS];

static void update_rank_0(MPI_Win win, MPI_Aint start, GpuKind origin_kind) {
    int *origin = gpu_alloc(origin_kind, BYTES), *result = gpu_alloc(origin_kind, BYTES), first = origin_kind + 1;
    MPI_Datatype every_other;
    MPI_Type_vector(INTS / 2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    for (int i = 0; i < INTS; i++) host[i] = i + first;
    gpu_copy(origin, host, BYTES);
    MPI_Win_fence(0, win);
    if (rank == size - 1) MPI_Put(origin, 3, MPI_INT, 0, start, 3, MPI_INT, win);
    if (rank == 0) MPI_Put(origin + 3, INTS - 3, MPI_INT, 0, start + 3 * sizeof(int), INTS - 3, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

    MPI_Win_lock_all(0, win);
    MPI_Accumulate(origin, 1, every_other, 0, start, 1, every_other, MPI_SUM, win);
    MPI_Get_accumulate(origin, INTS, MPI_INT, result, INTS, MPI_INT, 0, start, INTS, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(0, win);
    gpu_copy(host, result, BYTES);
    for (int i = 0; i < INTS; i++) CHECK(host[i] > 0 && host[i] % (i + first) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Get(result, INTS, MPI_INT, 0, start, INTS, MPI_INT, win);
    MPI_Win_flush(0, win);
    gpu_copy(host, result, BYTES);
    for (int i = 0; i < INTS; i++) CHECK_EQ(host[i], (i + first) * (1 + size + (i % 2 || i == INTS - 1 ? 0 : size)));

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Compare_and_swap(origin, result, result + 1, MPI_INT, 0, start, win);
    MPI_Win_unlock_all(win);
    gpu_copy(host, result, 2 * sizeof(int));
    int winners = host[0] == host[1];
    CHECK(winners || host[1] == first);
    MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(winners, 1);
    MPI_Type_free(&every_other);
    gpu_free(origin_kind, origin, BYTES), gpu_free(origin_kind, result, BYTES);
}

static void long_accumulates_run_as_kernels(MPI_Win on_gpu) {
    long before = gpu_counter("launches");
    MPI_Win_fence(0, on_gpu);
    MPI_Accumulate(host, INTS, MPI_INT, rank, 0, INTS, MPI_INT, MPI_MAX, on_gpu);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, on_gpu);
    CHECK(before < 0 || gpu_counter("launches") > before);
}

int main(void) {
    check_init();
    gpu_open(rank);
    void *on_gpu = gpu_alloc(GPU_DEVICE, BYTES), *allocated;
    MPI_Aint starts[3] = {0, 0, (MPI_Aint)on_gpu};
    MPI_Win wins[3];
    MPI_Win_create(on_gpu, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[0]);
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &wins[1]);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &wins[2]);
    MPI_Win_attach(wins[2], on_gpu, BYTES);
    MPI_Bcast(starts, 3, MPI_AINT, 0, MPI_COMM_WORLD);
    long_accumulates_run_as_kernels(wins[0]);
    for (int i = 0; i < 3; i++) {
        update_rank_0(wins[i], starts[i], GPU_DEVICE), update_rank_0(wins[i], starts[i], GPU_HOST);
        MPI_Win_free(&wins[i]);
    }
    gpu_free(GPU_DEVICE, on_gpu, BYTES);
    return MPI_Finalize();
}
