/* What a call waits for: blocking copies that have returned always, the program's streams only if asked.
 * With the argument `setting`, RANKWIRE_GPU_ORDER=default-stream is in force instead of the hint.
 *
 * ranks: none
 */
#include <pthread.h>

#include "words.h"

enum { MOST = 1 << 20 };
static const size_t SIZES[] = {8, MOST};
static volatile uint32_t *signal_word;

static void after_blocking_copies(void) {
    for (GpuKind kind = GPU_DEVICE; kind < GPU_KINDS; kind++)
        for (int round = 0; gpu_has(kind) && round < 4; round++) {
            size_t n = SIZES[round % 2];
            int *words = host_words(round + rank, n), *device = gpu_alloc(GPU_DEVICE, n * sizeof *words);
            int *in = gpu_alloc(kind, n * sizeof *in), *out = gpu_alloc(kind, n * sizeof *out);
            gpu_copy(device, words, n * sizeof *words);
            for (int again = 0; again < 2; again++) {
                fill(in, -1, n);
                gpu_memcpy(in, round < 2 ? words : device, n * sizeof *in);
                gpu_memcpy(out, device, n * sizeof *out); /* This must not land on top of the message. */
                if (again) MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
                else pass_on(in, out, n, MPI_COMM_WORLD);
                gpu_wait(NULL);
                CHECK_SUMS(out, again ? round : round + previous_rank(), again ? size : 1, n);
            }
            gpu_free(kind, in, n * sizeof *in), gpu_free(kind, out, n * sizeof *out), gpu_free(GPU_DEVICE, device, 0);
            free(words);
        }
}

/* If the exchange waited for the held stream, it would never end. */
static void overlaps(int *in, int *out, size_t n) {
    fill(in, rank, n);
    pass_on(in, out, n, MPI_COMM_WORLD);
    fill(in, rank + 1, n);
    gpu_hold(NULL, signal_word);
    pass_on(in, out, n, MPI_COMM_WORLD);
    *signal_word = 1;
    gpu_wait(NULL);
    CHECK_WORDS(out, previous_rank() + 1, n);
}

static void *release_soon(void *unused) {
    usleep(20000);
    *signal_word = 1;
    return unused;
}

static void follows(int *in, int *out, size_t n, MPI_Comm comm, int reduces) {
    int *source = gpu_alloc(GPU_DEVICE, n * sizeof *in);
    pthread_t thread;
    fill(source, 7 + rank, n), fill(in, -1, n);
    gpu_hold(NULL, signal_word);
    gpu_copy_async(in, source, n * sizeof *in, NULL);
    pthread_create(&thread, NULL, release_soon, NULL);
    if (reduces) MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, comm);
    else pass_on(in, out, n, comm);
    CHECK_SUMS(out, reduces ? 7 : 7 + previous_rank(), reduces ? size : 1, n);
    pthread_join(thread, NULL);
    gpu_free(GPU_DEVICE, source, 0);
}

int main(int argc, char **argv) {
    gpu_init();
    after_blocking_copies();

    MPI_Comm ordered;
    MPI_Info info;
    MPI_Info_create(&info);
    if (argc == 1) MPI_Info_set(info, "rankwire_gpu_order", "default-stream");
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &ordered);
    signal_word = gpu_alloc(GPU_PINNED, sizeof *signal_word);
    int *in = gpu_alloc(GPU_DEVICE, MOST * sizeof *in), *out = gpu_alloc(GPU_DEVICE, MOST * sizeof *out);
    for (int i = 0; i < 4; i++) {
        if (argc == 1) overlaps(in, out, SIZES[i % 2]);
        follows(in, out, SIZES[i % 2], ordered, i / 2);
    }
    MPI_Finalize();
}
