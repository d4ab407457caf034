/* The C++ bindings that MPI 3 removed, in C, by the rules of the Itanium C++ ABI: `this` and references are pointers,
 * and an object is a pointer into its class's vtable followed by its handle. */

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

typedef void *const *vtable;

typedef struct {
    vtable methods;
    union {
        MPI_Comm comm;
        MPI_Datatype datatype;
        MPI_Errhandler errhandler;
        MPI_File file;
        MPI_Group group;
        MPI_Info info;
        MPI_Op op;
        MPI_Request request;
        MPI_Win win;
    };
} object;

typedef struct {
    vtable methods;
    MPI_Status status;
} status_object;

/* METHODS(class) is what an object of that class points at. This form takes a macro for the class too. */
#define EXPANDED_METHODS(class) METHODS(class)

/* Only assembly refers to some functions. */
#define KEPT __attribute__((used)) static
#define EXPORT(function, symbol) __asm__(".globl " #symbol "\n.set " #symbol ", " #function)

/* The program's C++ runtime has these. A C program that only names this library needs none. */
#define RUNTIME(symbol) __asm__(#symbol) __attribute__((weak))
void *operator_new(size_t) RUNTIME(_Znwm);
void operator_delete(void *) RUNTIME(_ZdlPv);

/* C++ returns an object through a hidden pointer, and C returns one this small in registers. This defines `name` as the
 * C++ form of `name_body`, which has at most nine parameters, all integers or pointers. */
#ifdef __aarch64__
#define RETURNS_OBJECT(name) \
    __attribute__((visibility("hidden"))) void name(void); \
    __asm__(".pushsection .text\n.p2align 2\n.type " #name ", %function\n" #name ": .cfi_startproc\n" \
            "ldr x9, [sp]\n sub sp, sp, 32\n .cfi_def_cfa_offset 32\n" \
            "str x9, [sp]\n stp x8, x30, [sp, 16]\n .cfi_offset 30, -8\n" \
            "bl " #name "_body\n" \
            "ldp x8, x30, [sp, 16]\n stp x0, x1, [x8]\n add sp, sp, 32\n ret\n .cfi_endproc\n.popsection")
#else
#define RETURNS_OBJECT(name) \
    KEPT object *name(object *result, long a, long b, long c, long d, long e, long f, long g, long h, long i) { \
        object (*volatile body)(long, ...) = (object(*)(long, ...))name##_body; \
        *result = body(a, b, c, d, e, f, g, h, i); \
        return result; \
    }
#endif

static void *allocate_or_exit(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) fputs("rankwire: the C++ bindings are out of memory\n", stderr), exit(1);
    return memory;
}

