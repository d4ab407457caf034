/* Messages and collectives between every kind of memory, touching no device but the rank's own.
 * With the argument `device`, only plain device memory is used.
 *
 * ranks: none
 */
#include "words.h"

static const size_t SIZES[] = {1, 1000, 70001, 1700000};

static void exchange(int *in, int *out, size_t n, int seed) {
    fill(in, seed + rank, n);
    pass_on(in, out, n, MPI_COMM_WORLD);
    CHECK_WORDS(out, seed + previous_rank(), n);
}

static void collectives(int *in, int *out, size_t n, int seed) {
    fill(in, seed + rank, n);
    MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_SUMS(out, seed, size, n);
    MPI_Bcast(in, n, MPI_INT, seed % size, MPI_COMM_WORLD);
    CHECK_WORDS(in, seed + seed % size, n);
    size_t part = (n + size - 1) / size;
    MPI_Allgather(in, part, MPI_INT, out, part, MPI_INT, MPI_COMM_WORLD);
    for (int r = 0; r < size; r++) CHECK_WORDS(out + r * part, seed + seed % size, part);
}

int main(int argc, char **argv) {
    gpu_count();
    check_init();
    CHECK(gpu_counter("contexts") <= 0);
    gpu_open(rank);
    long own_context = gpu_counter("contexts");

    GpuKind first = argc > 1 ? GPU_DEVICE : GPU_HOST, last = argc > 1 ? GPU_DEVICE : GPU_VIRTUAL;
    size_t bytes = (SIZES[LENGTH(SIZES) - 1] + 1024) * sizeof(int);
    int *in[GPU_KINDS], *out[GPU_KINDS], seed = 0;
    for (GpuKind kind = first; kind <= last; kind++)
        in[kind] = (int *)gpu_alloc(available(kind), bytes) + 3, out[kind] = (int *)gpu_alloc(available(kind), bytes) + 64;
    long users_bytes = gpu_counter("device-bytes");

    for (GpuKind a = first; a <= last; a++)
        for (GpuKind b = first; b <= last; b++)
            for (int s = 0; s < LENGTH(SIZES) - (a != b && a + b != GPU_DEVICE); s++) {
                exchange(in[a], out[b], SIZES[s], ++seed);
                if (a <= b) collectives(in[rank % 2 ? a : b], out[rank % 2 ? a : b], SIZES[s], ++seed);
            }
    CHECK_EQ(gpu_counter("contexts"), own_context);
    CHECK(gpu_counter("device-bytes") - users_bytes < 256 << 20);

    MPI_Finalize();
    CHECK_EQ(gpu_counter("device-bytes"), users_bytes);
    CHECK(gpu_counter("mappings") <= 0 && gpu_counter("registered-bytes") <= 0);
}
