/* The striping hints lay out a new file on a mock of Lustre, and an old file reports the layout that it has.
 * ranks: 2
 * scope: rankwire
 * tags: native
 */
#define _GNU_SOURCE
#include "files.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

/* The mock. These take the place of the C library's functions in the MPI library too. */
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

enum { PLAIN = 0x0bd10bd0, COMPOSITE = 0x0bd60bd0, SIZE = 6, COUNT = 7 };
static uint32_t layout[48];

int fstatfs(int descriptor, struct statfs *facts) {
    int result = NEXT(fstatfs)(descriptor, facts);
    facts->f_type = 0x0bd00bd0;
    return result;
}

int ioctl(int descriptor, unsigned long command, ...) {
    va_list list;
    va_start(list, command);
    uint32_t *argument = va_arg(list, uint32_t *);
    va_end(list);
    if (command != _IOW('f', 154, long)) return NEXT(ioctl)(descriptor, command, argument);
    if (layout[0] || !(fcntl(descriptor, F_GETFL) & O_ASYNC)) return errno = EEXIST, -1;
    memcpy(layout, argument, 32);
    return 0;
}

ssize_t fgetxattr(int descriptor, const char *name, void *value, size_t room) {
    if (!layout[0] || strcmp(name, "lustre.lov")) return errno = ENODATA, -1;
    memcpy(value, layout, sizeof layout);
    return sizeof layout;
}

static void check_open(const char *asked_unit, const char *unit, const char *factor) {
    MPI_Info info;
    char value[32];
    int found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "striping_unit", asked_unit);
    MPI_Info_set(info, "striping_factor", "8");
    MPI_File file = open_scratch("striped", info);
    MPI_Info_free(&info);
    OK(MPI_File_get_info(file, &info));
    MPI_Info_get(info, "striping_unit", sizeof value - 1, value, &found);
    CHECK(found && !strcmp(value, unit));
    MPI_Info_get(info, "striping_factor", sizeof value - 1, value, &found);
    CHECK(found && !strcmp(value, factor));
    MPI_Info_free(&info);
    OK(MPI_File_close(&file));
}

int main(void) {
    check_init();
    check_open("2097152", "2097152", "8");
    check_open("65536", "2097152", "8");

    /* Two components. The second's entry says that its layout is at byte 160. */
    memset(layout, 0, sizeof layout);
    layout[0] = COMPOSITE, layout[3] = 2 << 16, layout[8 + 12 + 6] = 160;
    layout[40] = PLAIN, layout[40 + SIZE] = 4 << 20, layout[40 + COUNT] = 32;
    check_open("65536", "4194304", "32");
    return MPI_Finalize();
}
