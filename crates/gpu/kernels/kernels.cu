// Every GPU kernel, for CUDA and HIP, with no vendor header. `generate` makes the PTX; HIP compiles this at run time.
//
// One module holds one part, chosen with -DPART=name, so a program compiles only what it uses. A part is a struct of
// arguments, mirrored in src/kernels.rs, whose `run` is one thread's work. Threads never wait for each other, and
// all memory is reached through `at`, so a test can run this on a CPU by defining DEVICE and the few calls below.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifndef DEVICE
#define DEVICE __attribute__((device, always_inline)) inline
#define ON_GPU

template <class T> DEVICE T *at(u64 address) { return (T *)(__attribute__((address_space(1))) T *)address; }

#ifdef __NVPTX__
DEVICE u64 thread_index() { return (u64)__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x(); }
DEVICE u64 thread_count() { return (u64)__nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x(); }
DEVICE u32 grid_row() { return __nvvm_read_ptx_sreg_ctaid_y(); }
DEVICE u32 load_read_only(const u32 *from) { return __nvvm_ldg_ui(from); }
DEVICE u64 load_read_only(const u64 *from) { return __nvvm_ldg_ull(from); }
#else
DEVICE u64 thread_index() { return (u64)__builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x(); }
DEVICE u64 thread_count() { return __builtin_amdgcn_grid_size_x(); }
DEVICE u32 grid_row() { return __builtin_amdgcn_workgroup_id_y(); }
template <class T> DEVICE T load_read_only(const T *from) { return *(const __attribute__((address_space(4))) T *)(u64)from; }
#endif

DEVICE void atomic_add(u64 address, u64 value) { __atomic_fetch_add(at<u64>(address), value, __ATOMIC_RELAXED); }
#endif

#define EACH(index, count) _Pragma("nounroll") for (u64 index = thread_index(); index < (count); index += thread_count())
#define LOOP _Pragma("nounroll") for
#define UNROLLED _Pragma("unroll") for

// The widest access that a thread can make.
typedef u32 Wide __attribute__((vector_size(16)));

template <class To, class From> DEVICE To bits(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// Words that travel with the launch if they fit, and otherwise lie in device memory. Two plain loads would be merged
// into one through a chosen pointer, for which every thread would have to copy the arguments.
template <int N> struct Words {
    u64 elsewhere, here[N];
    DEVICE u64 operator[](u64 i) const { return elsewhere ? load_read_only(at<u64>(elsewhere + 8 * i)) : here[i]; }
};

// ---- copies ----

// One end of a copy. `layout` has the format that rankwire-datatype's Layout documents; size 0 means plain bytes.
struct End {
    u64 base, offset;
    Words<24> layout;

    DEVICE u64 seek(u64 position) const {
        const Words<24> &w = layout;
        u64 left = offset + position, size = w[0];
        if (!size) return base + left;
        u64 address = base + left / size * w[1] + w[2];
        left %= size;
        LOOP (u64 node = w[3]; node;) {
            if (w[node] == 0) {
                u64 item = w[node + 3];
                address += left / item * w[node + 2];
                left %= item;
                node = w[node + 4];
            } else {
                u64 low = 0;
                LOOP (u64 high = w[node + 1]; high - low > 1;) {
                    u64 middle = (low + high) / 2;
                    (w[node + 2 + 3 * middle] <= left ? low : high) = middle;
                }
                u64 entry = node + 2 + 3 * low;
                address += w[entry + 1];
                left -= w[entry];
                node = w[entry + 2];
            }
        }
        return address + left;
    }
};

// Packs, unpacks or both. No run on either end splits a unit.
struct repack {
    End to, from;
    u64 units, unit;

    DEVICE void run() const {
        EACH(i, units) {
            u64 target = to.seek(i * unit), source = from.seek(i * unit);
            if (unit == 16) *at<Wide>(target) = *at<Wide>(source);
            else if (unit == 8) *at<u64>(target) = *at<u64>(source);
            else if (unit == 4) *at<u32>(target) = *at<u32>(source);
            else if (unit == 2) *at<u16>(target) = *at<u16>(source);
            else *at<u8>(target) = *at<u8>(source);
        }
    }
};

// Each row of the grid reads one source once and writes it to all its targets.
struct copy_many {
    struct Job {
        u64 from, len;
        u16 first, end;
        u32 alignment;
    } jobs[32];
    u64 targets[64];

    template <class T> DEVICE u64 spread(const Job &job, u64 start) const {
        u64 count = (job.len - start) / sizeof(T);
        EACH(i, count) {
            u64 offset = start + i * sizeof(T);
            T value = *at<T>(job.from + offset);
            LOOP (u32 t = job.first; t < job.end; t++) *at<T>(targets[t] + offset) = value;
        }
        return start + count * sizeof(T);
    }

    DEVICE void run() const {
        const Job job = jobs[grid_row()];
        spread<u8>(job, job.alignment == 16 ? spread<Wide>(job, 0) : job.alignment >= 4 ? spread<u32>(job, 0) : 0);
    }
};

// ---- reductions: rankwire-datatype's Reducer defines each result to the bit ----

enum Op { MAX, MIN, SUM, PROD, LAND, BAND, LOR, BOR, LXOR, BXOR, MINLOC, MAXLOC };

#define LANES(result) \
    UNROLLED (int i = 0; i < N; i++) { \
        const Element a = left[i], b = right[i]; \
        left[i] = result; \
    } \
    break

template <class T, class Arithmetic> struct Integer {
    typedef T Element;

    // Flipping the top bit orders signed numbers as unsigned ones.
    template <int N> static DEVICE void combine(u32 op, bool is_signed, T *left, const T *right) {
        const T flip = T(is_signed) << (8 * sizeof(T) - 1);
        switch (op) {
        case MAX: LANES(T(b ^ flip) > T(a ^ flip) ? b : a);
        case MIN: LANES(T(b ^ flip) < T(a ^ flip) ? b : a);
        case SUM: LANES(a + b);
        case PROD: LANES(Arithmetic(a) * b);
        case LAND: LANES((a != 0) & (b != 0));
        case LOR: LANES((a | b) != 0);
        case LXOR: LANES((a != 0) ^ (b != 0));
        case BAND: LANES(a & b);
        case BOR: LANES(a | b);
        default: LANES(a ^ b);
        }
    }
    static DEVICE T finish(T result) { return result; }
};

template <class Bits, class Float, Bits INFINITE, Bits QUIET> struct Format {
    typedef Bits Element;
    static DEVICE Float widen(Bits value) { return bits<Float>(value); }
    static DEVICE Bits narrow(Float value) { return bits<Bits>(value); }
    static DEVICE Bits canonical(Bits value) { return Bits(value << 1) > Bits(INFINITE << 1) ? QUIET : value; }
};

typedef Format<u32, float, 0x7f800000, 0x7fc00000> Single;
typedef Format<u64, double, 0x7ffull << 52, 0x7ff8ull << 48> Double;

struct Half : Format<u16, float, 0x7c00, 0x7e00> {
#ifdef __NVPTX__
    static DEVICE float widen(u16 value) {
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
        return wide;
    }
    static DEVICE u16 narrow(float value) {
        u16 half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
        return half;
    }
#else
    static DEVICE float widen(u16 value) { return bits<_Float16>(value); }
    static DEVICE u16 narrow(float value) { return bits<u16>((_Float16)value); }
#endif
};

struct Brain : Format<u16, float, 0x7f80, 0x7fc0> {
    static DEVICE float widen(u16 value) { return bits<float>(u32(value) << 16); }
    static DEVICE u16 narrow(float value) {
        u32 wide = bits<u32>(value);
        return value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
};

template <class F> struct Real {
    typedef typename F::Element Element;

    template <int N> static DEVICE void combine(u32 op, bool, Element *left, const Element *right) {
        switch (op) {
        case MAX: LANES(F::widen(b) > F::widen(a) ? b : a);
        case MIN: LANES(F::widen(b) < F::widen(a) ? b : a);
        case SUM: LANES(F::narrow(F::widen(a) + F::widen(b)));
        default: LANES(F::narrow(F::widen(a) * F::widen(b)));
        }
    }
    static DEVICE Element finish(Element result) { return F::canonical(result); }
};

// Only products: a complex sum is a real one of twice the length.
template <class F> struct Complex {
    struct Element {
        typename F::Element re, im;
    };

    template <int N> static DEVICE void combine(u32, bool, Element *left, const Element *right) {
        UNROLLED (int i = 0; i < N; i++) {
            auto a = F::widen(left[i].re), b = F::widen(left[i].im), c = F::widen(right[i].re), d = F::widen(right[i].im);
            left[i] = {F::narrow(a * c - b * d), F::narrow(a * d + b * c)};
        }
    }
    static DEVICE Element finish(Element result) { return {F::canonical(result.re), F::canonical(result.im)}; }
};

// Packed, so a pair is aligned only as far as its smaller member.
template <class Value, class Index> struct Pair {
    struct __attribute__((packed, aligned(sizeof(Value) < sizeof(Index) ? sizeof(Value) : sizeof(Index)))) Element {
        Value value;
        Index index;
    };

    template <int N> static DEVICE void combine(u32 op, bool, Element *left, const Element *right) {
        UNROLLED (int i = 0; i < N; i++) {
            const Element a = left[i], b = right[i];
            bool wins = op == MINLOC ? b.value < a.value : b.value > a.value;
            if (wins || (a.value == b.value && b.index < a.index)) left[i] = b;
        }
    }
    static DEVICE Element finish(Element result) { return result; }
};

// A left fold of two or more inputs into every output. The first `wide` groups of 16 bytes move whole.
template <class Kind> struct Reduce {
    typedef typename Kind::Element Element;
    u64 len, wide;
    u32 op, is_signed, inputs, outputs;
    Words<32> addresses;

    template <class Unit> DEVICE void fold(u64 offset) const {
        enum { N = sizeof(Unit) / sizeof(Element) };
        struct Lanes {
            Element of[N];
        } left = bits<Lanes>(*at<Unit>(addresses[0] + offset));
        LOOP (u32 i = 1; i < inputs; i++) {
            Lanes right = bits<Lanes>(*at<Unit>(addresses[i] + offset));
            Kind::template combine<N>(op, is_signed, left.of, right.of);
        }
        UNROLLED (int i = 0; i < N; i++) left.of[i] = Kind::finish(left.of[i]);
        LOOP (u32 i = 0; i < outputs; i++) *at<Unit>(addresses[inputs + i] + offset) = bits<Unit>(left);
    }

    DEVICE void run() const {
        if constexpr (16 % sizeof(Element) == 0) EACH(i, wide) fold<Wide>(16 * i);
        EACH(i, (len - 16 * wide) / sizeof(Element)) fold<Element>(16 * wide + i * sizeof(Element));
    }
};

typedef Reduce<Integer<u8, u32>> reduce_int8;
typedef Reduce<Integer<u16, u32>> reduce_int16;
typedef Reduce<Integer<u32, u32>> reduce_int32;
typedef Reduce<Integer<u64, u64>> reduce_int64;
typedef Reduce<Real<Half>> reduce_f16;
typedef Reduce<Real<Brain>> reduce_bf16;
typedef Reduce<Real<Single>> reduce_f32;
typedef Reduce<Real<Double>> reduce_f64;
typedef Reduce<Complex<Half>> multiply_complex_f16;
typedef Reduce<Complex<Single>> multiply_complex_f32;
typedef Reduce<Complex<Double>> multiply_complex_f64;
typedef Reduce<Pair<short, int>> locate_i16_i32;
typedef Reduce<Pair<int, int>> locate_i32_i32;
typedef Reduce<Pair<long long, int>> locate_i64_i32;
typedef Reduce<Pair<float, int>> locate_f32_i32;
typedef Reduce<Pair<double, int>> locate_f64_i32;
typedef Reduce<Pair<float, float>> locate_f32_f32;
typedef Reduce<Pair<double, double>> locate_f64_f64;

// ---- for probes and measurements ----

struct copy_words {
    u64 to, from, count;

    DEVICE void run() const {
        EACH(i, count) *at<u64>(to + 8 * i) = *at<u64>(from + 8 * i);
    }
};

struct sum_words {
    u64 from, count, total;

    DEVICE void run() const {
        u64 sum = 0, i = thread_index(), step = thread_count();
        // Four loads in flight keep a link busy.
        LOOP (; i + 3 * step < count; i += 4 * step)
            UNROLLED (int k = 0; k < 4; k++) sum += *at<u64>(from + 8 * (i + k * step));
        LOOP (; i < count; i += step) sum += *at<u64>(from + 8 * i);
        atomic_add(total, sum);
    }
};

struct table_lookup {
    u64 table, mask, lookups, read_only, total;

    DEVICE u64 entry(u64 i) const { return table + 4 * (u32(i * 2654435761u >> 7) & mask); }

    DEVICE void run() const {
        u64 sum = 0;
        if (read_only) EACH(i, lookups) sum += load_read_only(at<u32>(entry(i)));
        else EACH(i, lookups) sum += *at<u32>(entry(i));
        atomic_add(total, sum);
    }
};

#define PARTS(X) \
    X(repack) X(copy_many) X(copy_words) X(sum_words) X(table_lookup) \
    X(reduce_int8) X(reduce_int16) X(reduce_int32) X(reduce_int64) \
    X(reduce_f16) X(reduce_bf16) X(reduce_f32) X(reduce_f64) \
    X(multiply_complex_f16) X(multiply_complex_f32) X(multiply_complex_f64) \
    X(locate_i16_i32) X(locate_i32_i32) X(locate_i64_i32) X(locate_f32_i32) X(locate_f64_i32) \
    X(locate_f32_f32) X(locate_f64_f64)

#ifdef ON_GPU
#define JOIN(a, b) a##b
#define ENTRY(part) JOIN(rankwire_, part)
extern "C" __attribute__((global)) void ENTRY(PART)(const PART arguments) { arguments.run(); }
#endif
