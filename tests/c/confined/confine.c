/* Runs a command without the calls that reach into another process, as a container's default filter does.
 * ranks: none
 */
#include "filter.h"
#include <stdio.h>

int main(int argc, char **argv) {
    const unsigned calls[] = {SYS_process_vm_readv, SYS_process_vm_writev, SYS_ptrace, SYS_pidfd_getfd};
    int failed = argc < 2;
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) failed |= refuse_calls(calls[i], calls[i], EPERM);
    if (!failed) execvp(argv[1], argv + 1);
    return perror("confine"), 127;
}
