/* Reductions give the same bits whatever floating-point mode the program has set, and leave that mode in force.
 * ranks: 1 2
 * scope: rankwire
 */
#include "coll.h"
#include <float.h>

enum { DEFAULT, FLUSH, UPWARD, TRAPS, SHORT_X87, MODES };

#if defined(__x86_64__)
static const uint64_t CONTROLS[MODES] = {0x037f1f80, 0x037f9fc0, 0x0b7f5f80, 0x03400000, 0x007f1f80};

static uint64_t controls(void) {
    uint16_t x87;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    return (uint64_t)x87 << 16 | (__builtin_ia32_stmxcsr() & 0xffc0);
}

/* The inexact exception stays masked, as it does in every program that asks for traps. */
static void set_mode(int mode) {
    uint64_t word = CONTROLS[mode] | (mode == TRAPS ? 0x00201000 : 0);
    uint16_t x87 = word >> 16;
    __asm__ volatile("fnclex; fldcw %0" : : "m"(x87) : "memory");
    __builtin_ia32_ldmxcsr(word & 0xffff);
}
#else
static const uint64_t CONTROLS[MODES] = {0, 1 << 24 | 1 << 19, 1 << 22, 0x0f00, 1 << 25};

static uint64_t controls(void) {
    uint64_t word;
    __asm__ volatile("mrs %0, fpcr" : "=r"(word));
    return word;
}

static void set_mode(int mode) { __asm__ volatile("msr fpcr, %0" : : "r"(CONTROLS[mode]) : "memory"); }
#endif

static uint64_t seen_by_operator;

static void note_controls(void *in, void *inout, int *count, MPI_Datatype *type) { seen_by_operator = controls(); }

enum { COUNT = 20000, WAYS = 4 };
static char input[COUNT * 16], other[COUNT * 16];

/* Sums that are subnormal, inexact, infinite and invalid, in turn. */
#define FILL(type, least, most) \
    for (int i = 0; i < COUNT; i++) { \
        type left[] = {least / 8, 1, most, most * 2}, right[] = {least / 4, (type)1 / 3 / 1024, most, -most * 2}; \
        ((type *)input)[i] = (rank ? right : left)[i % 4], ((type *)other)[i] = (rank ? left : right)[i % 4]; \
    }

static void reduce(int way, void *result, int count, MPI_Datatype type, MPI_Op op, MPI_Win window, void *exposed) {
    MPI_Request request;
    memcpy(result, other, sizeof other);
    if (way == 0) MPI_Reduce_local(input, result, count, type, op);
    if (way == 1) MPI_Allreduce(input, result, count, type, op, MPI_COMM_WORLD);
    if (way == 2) MPI_Iallreduce(input, result, count, type, op, MPI_COMM_WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (way == 3) {
        memcpy(exposed, input, sizeof input);
        MPI_Win_fence(0, window);
        MPI_Accumulate(input, count, type, (rank + 1) % size, 0, count, type, op, window);
        MPI_Win_fence(0, window);
        memcpy(result, exposed, sizeof input);
    }
}

static void in_every_mode(MPI_Datatype type, MPI_Win window, void *exposed) {
    static char expected[sizeof input], actual[sizeof input];
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MAX};
    for (int variant = 0; variant < WAYS * 2 * LENGTH(ops); variant++) {
        int way = variant % WAYS, count = variant / WAYS % 2 ? COUNT : 4;
        reduce(way, expected, count, type, ops[variant / WAYS / 2], window, exposed);
        for (int mode = FLUSH; mode < MODES; mode++) {
            set_mode(mode);
            uint64_t before = controls();
            reduce(way, actual, count, type, ops[variant / WAYS / 2], window, exposed);
            uint64_t after = controls();
            set_mode(DEFAULT);
            CHECK_EQ(after, before);
            if (memcmp(actual, expected, sizeof actual)) FAIL("variant %d gives other bits in mode %d", variant, mode);
        }
    }
}

int main(void) {
    MPI_Win window;
    MPI_Op op;
    void *exposed;
    check_init();
    MPI_Win_allocate(sizeof input, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    FILL(float, FLT_MIN, FLT_MAX) in_every_mode(MPI_FLOAT, window, exposed);
    FILL(double, DBL_MIN, DBL_MAX) in_every_mode(MPI_DOUBLE, window, exposed);
    FILL(long double, LDBL_MIN, LDBL_MAX) in_every_mode(MPI_LONG_DOUBLE, window, exposed);
    MPI_Win_free(&window);

    MPI_Op_create(note_controls, 1, &op);
    set_mode(FLUSH);
    MPI_Reduce_local(input, other, 1, MPI_FLOAT, op);
    CHECK_EQ(seen_by_operator, controls());
    set_mode(DEFAULT);
    MPI_Op_free(&op);
    return MPI_Finalize();
}
