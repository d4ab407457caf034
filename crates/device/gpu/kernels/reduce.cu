// Reductions. rankwire-datatype's Reducer defines each result to the bit.

enum Op { MAX, MIN, SUM, PROD, LAND, BAND, LOR, BOR, LXOR, BXOR, MINLOC, MAXLOC };

#define EACH_ELEMENT(result) \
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
        case MAX: EACH_ELEMENT(T(b ^ flip) > T(a ^ flip) ? b : a);
        case MIN: EACH_ELEMENT(T(b ^ flip) < T(a ^ flip) ? b : a);
        case SUM: EACH_ELEMENT(a + b);
        case PROD: EACH_ELEMENT(Arithmetic(a) * b);
        case LAND: EACH_ELEMENT((a != 0) & (b != 0));
        case LOR: EACH_ELEMENT((a | b) != 0);
        case LXOR: EACH_ELEMENT((a != 0) ^ (b != 0));
        case BAND: EACH_ELEMENT(a & b);
        case BOR: EACH_ELEMENT(a | b);
        default: EACH_ELEMENT(a ^ b);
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
        case MAX: EACH_ELEMENT(F::widen(b) > F::widen(a) ? b : a);
        case MIN: EACH_ELEMENT(F::widen(b) < F::widen(a) ? b : a);
        case SUM: EACH_ELEMENT(F::narrow(F::widen(a) + F::widen(b)));
        default: EACH_ELEMENT(F::narrow(F::widen(a) * F::widen(b)));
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
    Signal signal;
    u64 len, wide;
    u32 op, is_signed, inputs, outputs;
    Words<32> addresses;

    template <class Unit> DEVICE void fold(u64 offset) const {
        enum { N = sizeof(Unit) / sizeof(Element) };
        struct Lanes {
            Element of[N];
        } left = bits<Lanes>(*at<const Unit>(addresses[0] + offset));
        LOOP (u32 i = 1; i < inputs; i++) {
            Lanes right = bits<Lanes>(*at<const Unit>(addresses[i] + offset));
            Kind::template combine<N>(op, is_signed, left.of, right.of);
        }
        UNROLLED (int i = 0; i < N; i++) left.of[i] = Kind::finish(left.of[i]);
        LOOP (u32 i = 0; i < outputs; i++) *at<Unit>(addresses[inputs + i] + offset) = bits<Unit>(left);
    }

    DEVICE void run() const {
        if constexpr (16 % sizeof(Element) == 0) EACH(i, wide) fold<Wide>(16 * i);
        EACH(i, (len - 16 * wide) / sizeof(Element)) fold<Element>(16 * wide + i * sizeof(Element));
        signal.give();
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
