/* A message of more than 2 GiB, by a large count and by a derived type.
 * ranks: 2
 * scope: rankwire
 * tags: heavy
 */
#define _GNU_SOURCE
#include <sys/mman.h>

#include "check.h"

enum { STEP = 1 << 20, STEPS = 2049, TAIL = 16 << 20 };
static const MPI_Count BYTES = (MPI_Count)STEP * STEPS;

/* To spare memory, all pieces but the first and the last share their pages, and carry zeros. */
static char *huge_buffer(void) {
    char *data = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int middle = memfd_create("middle", 0);
    CHECK(data != MAP_FAILED && !ftruncate(middle, TAIL));
    for (MPI_Count at = TAIL; at + 2 * TAIL <= BYTES; at += TAIL)
        CHECK(mmap(data + at, TAIL, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, middle, 0) != MAP_FAILED);
    return data;
}

int main(void) {
    check_init();
    const MPI_Count marks[] = {0, TAIL - 1, INT32_MAX - 1, INT32_MAX, INT32_MAX + 1LL, BYTES - 1};
    char *data = huge_buffer();
    MPI_Datatype step;
    MPI_Type_contiguous(STEP, MPI_BYTE, &step);
    MPI_Type_commit(&step);
    if (rank == 0) {
        for (int i = 0; i < LENGTH(marks); i++) data[marks[i]] = i + 1;
        MPI_Send_c(data, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Status status;
        MPI_Count large;
        int count;
        data[BYTES / 2] = 1;
        MPI_Recv(data, STEPS, step, 0, 0, MPI_COMM_WORLD, &status);
        for (int i = 0; i < LENGTH(marks); i++) CHECK_EQ(data[marks[i]], i + 1);
        CHECK_EQ(data[BYTES / 2], 0);
        MPI_Get_count_c(&status, MPI_BYTE, &large);
        CHECK_EQ(large, BYTES);
        MPI_Get_elements_x(&status, step, &large);
        CHECK_EQ(large, BYTES);
        MPI_Get_count(&status, step, &count);
        CHECK_EQ(count, STEPS);
        MPI_Get_count(&status, MPI_BYTE, &count);
        CHECK_EQ(count, MPI_UNDEFINED);
    }
    MPI_Type_free(&step);
    return MPI_Finalize();
}
