/* Short messages from device memory, for a profile's advice. With the argument `held`, they follow a long kernel in the
 * default stream.
 *
 * ranks: none
 */
#include <pthread.h>

#include "words.h"

static volatile uint32_t *signal_word;

static void *release_later(void *unused) {
    usleep(300000);
    *signal_word = 1;
    return unused;
}

int main(int argc, char **argv) {
    gpu_init();
    signal_word = gpu_alloc(GPU_PINNED, sizeof *signal_word);
    int *in = gpu_alloc(GPU_DEVICE, 8 * sizeof *in), *out = gpu_alloc(GPU_DEVICE, 8 * sizeof *out);
    pthread_t thread;
    fill(in, rank, 8);
    gpu_wait(NULL);
    if (argc > 1) gpu_hold(NULL, signal_word), pthread_create(&thread, NULL, release_later, NULL);
    for (int i = 0; i < 200; i++) pass_on(in, out, 8, MPI_COMM_WORLD);
    CHECK_WORDS(out, previous_rank(), 8);
    return MPI_Finalize();
}
