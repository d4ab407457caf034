/* Programs use MPI_Alloc_mem as they do malloc: for large arrays that they hardly touch, and again and again.
 * ranks: 2
 * scope: rankwire
 */
#include <sys/stat.h>

#include "check.h"

enum { LARGE = 200 << 20 };

/* What the job's memory files take up. */
static long shared_bytes(void) {
    long bytes = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        char path[32], target[64] = "";
        struct stat file;
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:") && fstat(descriptor, &file) == 0)
            bytes += 512 * file.st_blocks;
    }
    return bytes;
}

static int overcommits(void) {
    FILE *file = fopen("/proc/sys/vm/overcommit_memory", "r");
    int mode = file ? fgetc(file) : '2';
    if (file) fclose(file);
    return mode != '2';
}

int main(void) {
    char *memory;
    check_init();
    for (int round = 0; round < 100; round++) {
        MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &memory);
        memset(memory, 1, round < 99 ? 4096 : LARGE / 4);
        /* The first rounds have touched little, and the last is on the heap. */
        if (overcommits() || round == 99) CHECK(shared_bytes() < LARGE / 8);
        MPI_Free_mem(memory);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
