/* What the standard leaves open about collective access: few system calls, exact counts at the end of the file,
 * sparse files, and several nonblocking calls at once.
 * ranks: 1 3
 * scope: rankwire
 */
#include "files.h"

enum { COUNT = 50000, PARTS = 4 };
static int mine[COUNT], back[COUNT];

/* This process's read and write system calls so far, or 0 where the kernel does not count them. */
static long system_calls(void) {
    long reads = 0, writes = 0;
    FILE *counters = fopen("/proc/self/io", "r");
    if (!counters) return 0;
    CHECK_EQ(fscanf(counters, "rchar: %*d wchar: %*d syscr: %ld syscw: %ld", &reads, &writes), 2);
    fclose(counters);
    return reads + writes;
}

static void few_system_calls(int hole) {
    /* By default, only a job on one node with a local disk writes across holes. */
    MPI_Info across_holes;
    MPI_Info_create(&across_holes);
    MPI_Info_set(across_holes, "romio_ds_write", "enable");
    MPI_File file = open_scratch("few", hole ? across_holes : MPI_INFO_NULL);
    MPI_Info_free(&across_holes);
    MPI_Request requests[PARTS];
    MPI_Status status;
    view_ints(file, rank, 1, size + hole, "native");
    long before = system_calls();
    OK(MPI_File_write_all(file, back, COUNT, MPI_INT, &status));
    for (int part = 0, each = COUNT / PARTS; part < PARTS; part++)
        OK(MPI_File_iwrite_at_all(file, part * each, mine + part * each, each, MPI_INT, &requests[part]));
    for (int part = PARTS - 1; part >= 0; part--) OK(MPI_Wait(&requests[(part + rank) % PARTS], &status));

    memset(back, 0, sizeof back);
    OK(MPI_File_read_at_all(file, 10, back, COUNT, MPI_INT, &status));
    CHECK(system_calls() - before < COUNT / 10);
    CHECK_EQ(count_of(&status, MPI_INT), COUNT - 10);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(back[i], i < COUNT - 10 ? mine[i + 10] : 0);
    OK(MPI_File_close(&file));
}

static void sparse(void) {
    MPI_File file = open_scratch("sparse", MPI_INFO_NULL);
    view_ints(file, rank, 1, (MPI_Aint)1 << 34, "native");
    OK(MPI_File_write_at_all(file, 0, mine, 5, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_read_at_all(file, 0, back, 5, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(!memcmp(back, mine, 5 * sizeof(int)));
    OK(MPI_File_close(&file));
}

/* A nonblocking collective returns before the other ranks have called it. */
static void starts_alone(void) {
    MPI_File file = open_scratch("alone", MPI_INFO_NULL);
    MPI_Request request;
    view_ints(file, rank, 1, size, "native");
    if (rank > 0) MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_iwrite_all(file, mine, 100, MPI_INT, &request));
    if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
}

int main(void) {
    check_init();
    for (int i = 0; i < COUNT; i++) mine[i] = i * size + rank + 1;
    few_system_calls(0);
    few_system_calls(1);
    sparse();
    starts_alone();
    MPI_Finalize();
}
