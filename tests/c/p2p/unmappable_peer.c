/* While rank 0 cannot map memory, and so cannot connect to a new peer, only its operations with that peer fail. Their
 * buffers stay untouched, and no message is lost once it can again.
 *
 * ranks: 4
 * scope: rankwire
 * tags: one-node native
 */
#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static void await_file(const char *name) {
    while (access(name, F_OK) != 0) usleep(1000);
}

static void limit_address_space(rlim_t bytes) {
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = bytes ? bytes : limit.rlim_max;
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

/* glibc aborts if a new thread cannot map its heap, so the progress thread must get as far as its first sleep. */
static void await_other_threads(void) {
    for (int awake = 2; awake > 1; usleep(1000)) {
        glob_t threads;
        CHECK(glob("/proc/self/task/*/stat", 0, NULL, &threads) == 0);
        awake = 0;
        for (size_t i = 0; i < threads.gl_pathc; i++) {
            char state;
            FILE *file = fopen(threads.gl_pathv[i], "r");
            CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
            awake += state != 'S';
            fclose(file);
        }
        globfree(&threads);
    }
}

static void short_of_memory(void) {
    int word = 0, refused = -1, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Request posted;
    MPI_Sendrecv_replace(&word, 1, MPI_INT, 1, 0, 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(&length, 1, MPI_INT, 3, 0, WORLD, &posted);
    await_other_threads();
    /* Room in the heap, so that only mappings fail. */
    for (int i = 0; i < 8; i++) free(memset(malloc(100000), 1, 100000));
    limit_address_space(1);
    close(creat("limited", 0600));

    CHECK_EQ(MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_EQ(word, 1);
    int code = MPI_Recv(&refused, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_ERROR(code, MPI_ERR_NO_MEM);

    limit_address_space(0);
    CHECK_EQ(MPI_Wait(&posted, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_EQ(length, 3);
    CHECK_EQ(MPI_Recv(&word, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK(word == 2 && refused == -1);
    MPI_Error_string(code, text, &length);
    if (!strstr(text, "rank 2") || !strstr(text, "memory")) FAIL("the error does not name the peer and the cause: %s", text);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int word = 0;
    if (rank == 0) short_of_memory();
    if (rank == 1) MPI_Sendrecv_replace(&word, 1, MPI_INT, 0, 0, 0, 0, WORLD, MPI_STATUS_IGNORE);
    /* Rank 1's message comes last, so rank 0 meets the two failures while it waits for that. */
    if (rank) await_file(rank == 3 ? "limited" : rank == 2 ? "3" : "2");
    if (rank == 1) usleep(50000);
    if (rank) MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD), close(creat((char[]){'0' + rank, 0}, 0600));
    MPI_Finalize();
}
