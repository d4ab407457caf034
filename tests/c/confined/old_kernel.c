/* Runs a command without the system calls that came after Linux 4.9: statx was the first, and pidfd_open, clone3 and
 * close_range are among them. That kernel's membarrier has no expedited form, so it goes too.
 * ranks: none
 */
#include "filter.h"
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc > 1 && !refuse_calls(SYS_statx, ~0u, ENOSYS) && !refuse_calls(SYS_membarrier, SYS_membarrier, ENOSYS))
        execvp(argv[1], argv + 1);
    return perror("old_kernel"), 127;
}
