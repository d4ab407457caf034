/* Libraries that are loaded with separate scopes, as Python's extensions are, would each bind to their own copy of a
 * COMMON block, and this library would know only the MPI_IN_PLACE of the first. So it adds librankwire-commons.so,
 * which has nothing but those variables, to the global scope. Every later library binds to that second copy. */

#include <dlfcn.h>

#define QUOTED(name) #name
#define ROW(name, size) {QUOTED(name), size, name},
static struct {
    const char *name;
    size_t size;
    char *first, *second;
} variables[] = {VARIABLES(ROW)};
enum { VARIABLE_COUNT = sizeof variables / sizeof *variables };

/* What holds all the second copies. */
static size_t seconds_start = -1, seconds_size;

__attribute__((constructor)) static void share_variables(void) {
    /* Where the global scope has them already, there is only one copy. */
    if (dlsym(dlopen(NULL, RTLD_LAZY), variables[0].name) == variables[0].first) return;
    void *commons = dlopen("librankwire-commons.so", RTLD_NOW | RTLD_GLOBAL);
    if (!commons) fprintf(stderr, "rankwire: %s\n", dlerror()), exit(1);
    size_t end = 0;
    for (int i = 0; i < VARIABLE_COUNT; i++) {
        size_t second = (size_t)(variables[i].second = dlsym(commons, variables[i].name));
        if (second < seconds_start) seconds_start = second;
        if (second + variables[i].size > end) end = second + variables[i].size;
    }
    seconds_size = end - seconds_start;
}

SHARED char *find_first_copy(char *address) {
    for (int i = 0; i < VARIABLE_COUNT; i++)
        if ((size_t)(address - variables[i].second) < variables[i].size)
            return variables[i].first + (address - variables[i].second);
    return address;
}

/* Any other address stays as it is. */
static inline char *first_copy(void *address) {
    return (size_t)address - seconds_start < seconds_size ? find_first_copy(address) : address;
}

