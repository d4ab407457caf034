/* Many nonblocking accesses at once, on one file and on many, need few threads and all land.
 * ranks: 2
 * scope: rankwire
 */
#include "files.h"
#include <dirent.h>

enum { FILES = 200, CALLS = 20000 };
static int data[CALLS], back[CALLS];
static MPI_Request requests[CALLS];

static int threads(void) {
    int entries = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) entries++;
    closedir(tasks);
    return entries;
}

static void spread_over(int count, int calls, int is_collective) {
    MPI_File files[FILES];
    char name[20];
    int before = threads(), each = calls / count;
    for (int i = 0; i < count; i++) {
        sprintf(name, "many-%d", i);
        files[i] = open_scratch(name, MPI_INFO_NULL);
        view_ints(files[i], rank, 1, size, "native");
    }
    for (int i = 0; i < calls; i++)
        OK((is_collective ? MPI_File_iwrite_at_all : MPI_File_iwrite_at)(files[i / each], i % each, data + i, 1, MPI_INT, requests + i));
    CHECK(threads() - before < 20);
    OK(MPI_Waitall(calls, requests, MPI_STATUSES_IGNORE));
    memset(back, 0, sizeof back);
    for (int i = 0; i < count; i++) {
        OK(MPI_File_read_at(files[i], 0, back + i * each, each, MPI_INT, MPI_STATUS_IGNORE));
        OK(MPI_File_close(&files[i]));
    }
    CHECK(!memcmp(back, data, calls * sizeof(int)));
}

int main(void) {
    check_init();
    for (int i = 0; i < CALLS; i++) data[i] = i * size + rank + 1;
    spread_over(check_small() ? 25 : FILES, FILES, 0);
    spread_over(1, check_small() ? 200 : CALLS, 0);
    spread_over(1, check_small() ? 200 : CALLS / 4, 1);
    return MPI_Finalize();
}
