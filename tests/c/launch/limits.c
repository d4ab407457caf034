/* Uses up a resource, and prints the error of the next call that needs it.   limits RESOURCE
 * ranks: none
 */
#include "check.h"
#include <sys/mman.h>
#include <sys/resource.h>

/* Some limits do not hold for root. */
static void limit(int resource, rlim_t most) {
    CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0);
    CHECK(geteuid() != 0 || setuid(65534) == 0);
}

/* Neighbours differ in access, or the kernel would join them. */
static void map_all(void) {
    for (int i = 0; mmap(NULL, 4096, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED; i++) {}
}

int main(int argc, char **argv) {
    char text[MPI_MAX_ERROR_STRING], *memory;
    MPI_Win win;
    int length, code;
    check_init();
    CHECK(argc == 2);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
#define IS(name) (strcmp(argv[1], name) == 0)
    if (IS("address-space")) limit(RLIMIT_AS, 200 << 20);
    if (IS("mappings")) map_all();
    if (IS("locked")) limit(RLIMIT_MEMLOCK, 1 << 20), CHECK(mlockall(MCL_FUTURE) == 0);
    if (IS("threads")) {
        limit(RLIMIT_NPROC, 0);
        code = MPI_Publish_name("limited", MPI_INFO_NULL, "port");
    } else {
        code = MPI_Win_allocate(256 << 20, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    }
    MPI_Error_string(code, text, &length);
    puts(text);
    return MPI_Finalize();
}
