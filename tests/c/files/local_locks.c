/* On a file system whose locks exclude only their own client, as NFS's do with `nolock`, no write undoes another
 * node's, and atomic mode still holds. Each rank is a client. The argument is the type that the file system reports, in
 * hex, and a second one says that the file system refuses all locks.
 * ranks: none
 */
#define _GNU_SOURCE
#include "files.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/vfs.h>

enum { COUNT = 300, BLOCKS = 6 };
static long file_system, locks_asked;
static int has_no_locks, is_slow;

/* The mock. These take the place of the C library's functions in the MPI library too. */
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

int fstatfs(int descriptor, struct statfs *facts) {
    int result = NEXT(fstatfs)(descriptor, facts);
    facts->f_type = file_system;
    return result;
}

int fcntl(int descriptor, int command, ...) {
    va_list list;
    va_start(list, command);
    void *argument = va_arg(list, void *);
    va_end(list);
    if (command != F_OFD_SETLKW) return NEXT(fcntl)(descriptor, command, argument);
    locks_asked++;
    if (has_no_locks) return errno = ENOSYS, -1;
    struct flock own = *(struct flock *)argument;
    if (own.l_type != F_UNLCK) own.l_start += (off_t)rank << 40;
    return NEXT(fcntl)(descriptor, command, &own);
}

/* As on NFS 3. */
int fallocate(int descriptor, int mode, off_t offset, off_t length) { return errno = EOPNOTSUPP, -1; }

/* A network's delay, which lets another client's write land between a read and the write that follows it. */
ssize_t pread64(int descriptor, void *to, size_t length, off64_t offset) {
    ssize_t result = NEXT(pread64)(descriptor, to, length, offset);
    if (is_slow) usleep(20000);
    return result;
}

ssize_t pwrite64(int descriptor, const void *from, size_t length, off64_t offset) {
    if (is_slow && length == COUNT / BLOCKS * sizeof(int)) usleep(rand() % 4000);
    return NEXT(pwrite64)(descriptor, from, length, offset);
}

static int data[COUNT], back[COUNT];

static void fill(int value) {
    for (int i = 0; i < COUNT; i++) data[i] = value;
}

/* Every rank writes into the holes of the others, through `comm`, which may be some of them. */
static void interleave(MPI_Comm comm, int is_collective) {
    static int round;
    MPI_File file;
    OK(MPI_File_open(comm, "holes", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    view_ints(file, rank, 1, size, "native");
    fill(++round * size + rank);
    MPI_Barrier(MPI_COMM_WORLD);
    OK((is_collective ? MPI_File_write_at_all : MPI_File_write_at)(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    publish(file);
    OK(MPI_File_read_at(file, 0, back, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < COUNT; i++) CHECK_EQ(back[i], data[i]);
    OK(MPI_File_close(&file));
}

/* The blocks are far apart, so that each is a system call of its own. */
static void atomic(void) {
    MPI_File file = open_scratch("atomic", MPI_INFO_NULL);
    MPI_Request request;
    view_ints(file, 0, COUNT / BLOCKS, 20000, "native");
    OK(MPI_File_set_atomicity(file, 1));
    for (int round = 1; round <= 4; round++) {
        fill(round * size + rank);
        MPI_Barrier(MPI_COMM_WORLD);
        if (round % 2) OK(MPI_File_write_at(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE));
        else OK(MPI_File_iwrite_at(file, 0, data, COUNT, MPI_INT, &request) || MPI_Wait(&request, MPI_STATUS_IGNORE));
        OK(MPI_File_read_at(file, 0, back, COUNT, MPI_INT, MPI_STATUS_IGNORE));
        for (int i = 0; i < COUNT; i++) CHECK_EQ(back[i], back[0]);
    }
    OK(MPI_File_close(&file));
}

static void preallocation_keeps_the_contents(void) {
    MPI_File file = open_scratch("preallocated", MPI_INFO_NULL);
    MPI_Offset bytes;
    OK(MPI_File_write_at(file, rank * sizeof data, data, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    publish(file);
    OK(MPI_File_preallocate(file, 3000001));
    OK(MPI_File_get_size(file, &bytes));
    CHECK_EQ(bytes, 3000001);
    OK(MPI_File_read_at(file, rank * sizeof data, back, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(!memcmp(back, data, sizeof data));
    OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    MPI_Comm pair;
    file_system = strtol(argv[1], NULL, 16), has_no_locks = argc > 2;
    check_init();
    srand(rank + 1);
    is_slow = 1;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &pair);
    interleave(MPI_COMM_WORLD, 0);
    interleave(MPI_COMM_SELF, 0);
    interleave(pair, 1);
    atomic();
    preallocation_keeps_the_contents();
    CHECK(locks_asked > 0);
    MPI_Comm_free(&pair);
    return MPI_Finalize();
}
