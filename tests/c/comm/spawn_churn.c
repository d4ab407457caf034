/* Spawning and disconnecting leaves descriptors and shared memory flat, and a job that stays is not disturbed.
 * spawn_churn [ROUNDS]
 * ranks: 1
 * scope: rankwire
 * tags: one-node
 */
#include "check.h"
#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

enum { WORDS = 16 << 10, SAMPLES = 8 };
static int words[WORDS];
static char *program;

typedef struct {
    long descriptors, shared_kib;
} Use;

/* The last few jobs may not have ended yet, so it is the least of several samples that counts. */
static void sample(Use *least) {
    Use use = {0, 0};
    struct stat facts;
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(folder)); use.descriptors++)
        if (fstatat(dirfd(folder), entry->d_name, &facts, 0) == 0) use.shared_kib += facts.st_blocks / 2;
    closedir(folder);
    if (use.descriptors < least->descriptors) least->descriptors = use.descriptors;
    if (use.shared_kib < least->shared_kib) least->shared_kib = use.shared_kib;
}

static MPI_Comm spawned(void) {
    MPI_Comm child;
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &child, MPI_ERRCODES_IGNORE);
    return child;
}

static void echo(MPI_Comm child, int value) {
    words[WORDS - 1] = value;
    MPI_Send(words, WORDS, MPI_INT, 0, 0, child);
    MPI_Recv(&value, 1, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
    CHECK_EQ(value, words[WORDS - 1]);
}

static void dismiss(MPI_Comm child) {
    echo(child, -1);
    MPI_Comm_disconnect(&child);
}

int main(int argc, char **argv) {
    check_init();
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        while (words[WORDS - 1] != -1) {
            MPI_Recv(words, WORDS, MPI_INT, 0, 0, parent, MPI_STATUS_IGNORE);
            MPI_Send(words + WORDS - 1, 1, MPI_INT, 0, 0, parent);
        }
        MPI_Comm_disconnect(&parent);
        return MPI_Finalize();
    }
    program = argv[0];
    int rounds = argc > 1 ? atoi(argv[1]) : 4 * SAMPLES;
    Use early = {LONG_MAX, LONG_MAX}, late = early;
    MPI_Comm first = spawned(), stayer = spawned();
    dismiss(first);
    for (int round = 0; round < rounds; round++) {
        dismiss(spawned());
        echo(stayer, round);
        sample(round < rounds - SAMPLES ? &early : &late);
    }
    dismiss(stayer);
    CHECK(late.descriptors - early.descriptors < SAMPLES);
    CHECK(late.shared_kib - early.shared_kib < 2048);
    return MPI_Finalize();
}
