/* Small windows share pages and mappings, keep their contents apart, and start as zeros when memory is reused.
 * ranks: 1 4
 * scope: rankwire
 */
#include "windows.h"

static int mappings(void) {
    int lines = 0;
    FILE *list = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(list)) != EOF;) lines += c == '\n';
    fclose(list);
    return lines;
}

static void many(int count) {
    MPI_Win *wins = malloc(count * sizeof *wins);
    int **cells = malloc(count * sizeof *cells), can_share = on_one_node(), before = mappings(), right = (rank + 1) % size;
    long resident = check_resident_kib();
    for (int i = 0; i < count; i++) {
        int ints = 1 + i % 40;
        (i % 3 == 0 && can_share ? MPI_Win_allocate_shared : MPI_Win_allocate)(ints * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &cells[i], &wins[i]);
        CHECK_EQ(cells[i][ints - 1], 0);
    }
    CHECK(mappings() - before < 5000);
    CHECK(check_resident_kib() - resident < 8192 + 4 * count);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        int value = i + 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, wins[i]);
        MPI_Put(&value, 1, MPI_INT, right, i % 40, 1, MPI_INT, wins[i]);
        MPI_Win_unlock(right, wins[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        CHECK_EQ(cells[i][i % 40], i + 1);
        MPI_Win_free(&wins[i]);
    }
    free(wins), free(cells);
}

static void aligned(const char *bytes) {
    MPI_Info info;
    MPI_Win wins[3];
    char *base;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", bytes);
    for (int i = 0; i < LENGTH(wins); i++) {
        MPI_Win_allocate(8, 1, info, MPI_COMM_WORLD, &base, &wins[i]);
        CHECK_EQ((uintptr_t)base % atol(bytes), 0);
        memset(base, 1, 8);
    }
    for (int i = 0; i < LENGTH(wins); i++) MPI_Win_free(&wins[i]);
    MPI_Info_free(&info);
}

int main(void) {
    check_init();
    many(check_small() ? 100 : size == 1 ? 70000 : 3000);
    many(100);
    aligned("1024"), aligned("4096"), aligned("1048576");
    return MPI_Finalize();
}
