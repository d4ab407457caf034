/* Arithmetic on the two 16-byte floating-point types. Values cross as bytes, with no alignment. */
#include <float.h>
#include <string.h>

#if LDBL_MANT_DIG == 113
typedef long double quad;
#define LONG_DOUBLE_BYTES 16
#elif LDBL_MANT_DIG == 64
typedef __float128 quad;
#define LONG_DOUBLE_BYTES 10
#else
#error "long double is neither x87 extended nor IEEE binary128"
#endif

#define LOAD(type, name, from) \
    type name;                 \
    memcpy(&name, from, 16)

/* x87 values leave six bytes unused. They are zeroed so that equal results have equal bytes. */
static void store(void *out, const void *value, size_t used) {
    memset(out, 0, 16);
    memcpy(out, value, used);
}

#define ARITHMETIC(type, name, used)                                                           \
    void rankwire_##name##_compute(int operation, const void *left, const void *right, void *out) { \
        LOAD(type, a, left);                                                                   \
        LOAD(type, b, right);                                                                  \
        type result = operation == '+' ? a + b : operation == '-' ? a - b : operation == '*' ? a * b : a; \
        if (result != result) result = __builtin_nan("");                                      \
        store(out, &result, used);                                                             \
    }                                                                                          \
    int rankwire_##name##_compare(const void *left, const void *right) {                       \
        LOAD(type, a, left);                                                                   \
        LOAD(type, b, right);                                                                  \
        return a < b ? -1 : a == b ? 0 : a > b ? 1 : 2;                                        \
    }

ARITHMETIC(long double, long_double, LONG_DOUBLE_BYTES)
ARITHMETIC(quad, quad, 16)

void rankwire_long_double_convert(const void *in, void *out) {
    LOAD(long double, value, in);
    quad result = value;
    store(out, &result, 16);
}

void rankwire_quad_convert(const void *in, void *out) {
    LOAD(quad, value, in);
    long double result = value;
    store(out, &result, LONG_DOUBLE_BYTES);
}
