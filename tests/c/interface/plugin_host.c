/* Loads two builds of plugin.c, each with a scope of its own as Python gives its modules, and lets them take turns.
 * ranks: none */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void run(const char *plugin, const char *step, int *handles) {
    void *library = dlopen(plugin, RTLD_NOW | RTLD_LOCAL), *function = library ? dlsym(library, step) : NULL;
    if (!function) fprintf(stderr, "%s\n", dlerror()), exit(1);
    ((void (*)(int *))function)(handles);
}

int main(int argc, char **argv) {
    int handles[8];
    if (argc != 3) return 2;
    run(argv[1], "make", handles);
    run(argv[2], "use", handles);
    run(argv[1], "verify", handles);
    run(argv[2], "end", handles);
    return 0;
}
