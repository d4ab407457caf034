/* The C calls with no MPI_Init, from a thread for each of four GPUs.
 * ranks: none
 */
#include "check.h"
#include "gpu.h"

#include <pthread.h>
#include <string.h>

enum { GPUS = 4, ROWS = 10, COLUMNS = 3 };
static MPIX_Shared_array array;
static struct { const int *pointer; MPI_Count first, count; } views[GPUS];

static void *get_view(void *device) {
    long d = (long)device;
    CHECK_EQ(MPIX_Shared_array_get(array, d, &views[d].pointer, &views[d].first, &views[d].count), MPI_SUCCESS);
    return NULL;
}

static void check_message(int code, const char *part) {
    char message[MPI_MAX_ERROR_STRING];
    int length;
    CHECK(code != MPI_SUCCESS);
    MPI_Error_string(code, message, &length);
    if (!strstr(message, part)) FAIL("\"%s\" lacks \"%s\"", message, part);
}

int main(void) {
    int table[ROWS * COLUMNS], landed[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) table[i] = i * i;
    gpu_open(0);
    int *source = gpu_alloc(GPU_DEVICE, sizeof table);
    gpu_memcpy(source, table, sizeof table); /* It returns before the bytes are there. */
    CHECK_EQ(MPIX_Shared_array_create(source, ROWS, sizeof(int[COLUMNS]), MPIX_SHARED_SHARDED, 0, NULL, &array), MPI_SUCCESS);
    gpu_free(GPU_DEVICE, source, sizeof table);

    pthread_t threads[GPUS];
    for (long d = 0; d < GPUS; d++) pthread_create(&threads[d], NULL, get_view, (void *)d);
    for (int d = 0; d < GPUS; d++) {
        pthread_join(threads[d], NULL);
        gpu_open(d);
        gpu_copy(landed + views[d].first * COLUMNS, views[d].pointer, views[d].count * sizeof(int[COLUMNS]));
    }
    CHECK(!memcmp(landed, table, sizeof table));

    MPIX_Shared_array stale = array;
    CHECK_EQ(MPIX_Shared_array_free(&array), MPI_SUCCESS);
    CHECK_EQ(gpu_counter("device-bytes"), 0);
    check_message(MPIX_Shared_array_get(stale, 0, &views[0].pointer, &views[0].first, &views[0].count), "has been freed");
    check_message(MPIX_Shared_array_free(&stale), "has been freed");
    check_message(MPIX_Shared_array_create(table, 1, 4, 17, 0, NULL, &array), "placement is 17");
    check_message(MPIX_Shared_array_create(table, -1, 4, MPIX_SHARED_AUTO, 0, NULL, &array), "count is -1");
    check_message(MPIX_Shared_array_create(table, 1, 4, MPIX_SHARED_AUTO, 1, (int[]){-2}, &array), "device -2");
    check_message(MPIX_Shared_array_create(table, 1L << 62, 8, MPIX_SHARED_AUTO, 0, NULL, &array), "address space");
    check_message(MPIX_Shared_array_create(table, 1L << 50, 1, MPIX_SHARED_AUTO, 0, NULL, &array), "array of 1 PiB");
    return 0;
}
