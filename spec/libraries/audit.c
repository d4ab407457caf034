/* A module for the dynamic loader's LD_AUDIT. Wherever a program looks for an MPI library, at its start or later, it
 * gets the one of that name that lies beside this module. The loader holds its own lock round each call.
 *
 * It uses no C library: the loader would load a second copy for it, which is slow and confuses Valgrind. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <linux/limits.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

static long system_call(long number, long a, long b, long c, long d) {
#ifdef __x86_64__
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#endif
}

/* What follows `start` at the start of `text`, or null. */
static const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++) return NULL;
    return text;
}

/* What follows the last `part` in `text`, or null. */
static const char *after_last(const char *text, const char *part) {
    const char *last = NULL;
    for (; *text; text++) last = after(text, part) ?: last;
    return last;
}

static const char *file_name(const char *path) { return after_last(path, "/") ?: path; }

/* A string that is cut short when it is full. */
struct text {
    size_t length;
    char bytes[PATH_MAX];
};

/* A null `end` stands for the end of the string. */
static void append(struct text *to, const char *from, const char *end) {
    while (from != end && *from && to->length < PATH_MAX - 1) to->bytes[to->length++] = *from++;
    to->bytes[to->length] = 0;
}

static void append_number(struct text *to, size_t number) {
    if (number > 9) append_number(to, number / 10);
    append(to, (char[]){'0' + number % 10, 0}, NULL);
}

static int read_link(const char *link, struct text *target) {
    long length = system_call(SYS_readlinkat, AT_FDCWD, (long)link, (long)target->bytes, PATH_MAX - 1);
    target->bytes[length > 0 ? length : 0] = 0;
    return length > 0;
}

static char **arguments, **environment;
static struct text folder;
static int has_started;

static const char *variable(const char *name_and_sign) {
    for (char **each = environment; *each; each++)
        if (after(*each, name_and_sign)) return after(*each, name_and_sign);
    return "";
}

__attribute__((constructor)) static void start(int count, char **words, char **variables) {
    static const char own_name[] = "/librankwire-audit.so";
    arguments = words, environment = variables;
    const char *modules = variable("LD_AUDIT="), *end = after_last(modules, own_name), *first = end;
    if (!end) return;
    while (first > modules && first[-1] != ':') first--;
    append(&folder, first, end - sizeof own_name + 2);
}

unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

void la_preinit(uintptr_t *program) { has_started = 1; }

/* Our library for a file such as libmpi.so.12 or libmpi.so.12.5.2, if we have one. */
static char *ours(const char *path) {
    static struct text own;
    const char *name = file_name(path), *end = after_last(name, ".so.");
    if (!end) return NULL;
    while (*end && *end != '.') end++;
    own.length = 0;
    append(&own, folder.bytes, NULL);
    append(&own, name, end);
    return system_call(SYS_faccessat, AT_FDCWD, (long)own.bytes, R_OK, 0) ? NULL : own.bytes;
}

/* The same for a link such as libmpi.so, since only its target says whose interface it has. */
static char *ours_for_link(const char *path) {
    static struct text open_file, target;
    long file = system_call(SYS_openat, AT_FDCWD, (long)path, O_PATH | O_CLOEXEC, 0);
    if (file < 0) return NULL;
    open_file.length = 0;
    append(&open_file, "/proc/self/fd/", NULL);
    append_number(&open_file, file);
    read_link(open_file.bytes, &target);
    system_call(SYS_close, file, 0, 0, 0);
    return ours(target.bytes);
}

char *la_objsearch(const char *path, uintptr_t *requester, unsigned step) {
    if (!folder.length || !after(file_name(path), "libmpi")) return (char *)path;
    return ours(path) ?: (file_name(path) == path ? NULL : ours_for_link(path)) ?: (char *)path;
}

/* The bytes that a library needs in each thread's static block of thread-local storage. */
static size_t static_tls(const struct link_map *library) {
    if (!*library->l_name || !library->l_addr || !library->l_ld) return 0;
    int is_static = 0;
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        is_static |= entry->d_tag == DT_FLAGS && entry->d_un.d_val & DF_STATIC_TLS;
    if (!is_static) return 0;
    const ElfW(Ehdr) *header = (void *)library->l_addr;
    const ElfW(Phdr) *segments = (void *)(library->l_addr + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_TLS) return segments[i].p_memsz + segments[i].p_align;
    return 0;
}

/* Returns only if it fails. */
static void start_again_with(char *tunables) {
    static struct text program;
    size_t count = 0;
    while (environment[count]) count++;
    char *variables[count + 2], **next = variables;
    for (size_t i = 0; i < count; i++)
        if (!after(environment[i], "GLIBC_TUNABLES=")) *next++ = environment[i];
    next[0] = tunables, next[1] = NULL;
    if (read_link("/proc/self/exe", &program))
        system_call(SYS_execve, (long)program.bytes, (long)arguments, (long)variables, 0);
}

/* With an audit module, glibc sizes that block before it has seen the program's libraries, and so refuses jemalloc and
 * the sanitizers. None of the program has run yet, so it starts again with the room that it would have had. */
unsigned la_objopen(struct link_map *library, Lmid_t space, uintptr_t *cookie) {
    static const char tunable[] = "glibc.rtld.optional_static_tls=";
    enum { DEFAULT_ROOM = 512 };
    static size_t needed;
    static struct text changed;
    if (has_started || space != LM_ID_BASE || (needed += static_tls(library)) <= DEFAULT_ROOM) return 0;

    const char *tunables = variable("GLIBC_TUNABLES="), *digits = after_last(tunables, tunable) ?: "";
    size_t room = 0;
    while (*digits >= '0' && *digits <= '9') room = 10 * room + *digits++ - '0';
    if (needed <= room) return 0;
    changed.length = 0;
    append(&changed, "GLIBC_TUNABLES=", NULL);
    append(&changed, tunables, NULL);
    append(&changed, *tunables ? ":" : "", NULL);
    append(&changed, tunable, NULL);
    append_number(&changed, needed + 4 * DEFAULT_ROOM);
    /* Had it been cut short, the program would start again for ever. */
    if (changed.length < PATH_MAX - 1) start_again_with(changed.bytes);
    return 0;
}
