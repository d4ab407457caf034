// Copies and folds by some of a block's threads, for the kernels that learn their work while they run.

struct Team {
    u32 thread, threads;

    static DEVICE Team whole_block() { return {thread_in_block(), block_size()}; }

    // Divides the block into 2^`bits` teams, and gives this thread's and its number.
    static DEVICE Team part_of_block(u32 bits, u32 &number) {
        const u32 threads = block_size() >> bits;
        number = thread_in_block() >> __builtin_ctz(threads);
        return {thread_in_block() & (threads - 1), threads};
    }
};

// Several loads are in flight before the first store. Gives the number of bytes done.
template <class T, int DEPTH> DEVICE u32 copy_units(Team team, u64 to, u64 from, u32 len) {
    const u32 whole = len / sizeof(T) * sizeof(T), stride = team.threads * sizeof(T);
    LOOP (u32 start = team.thread * sizeof(T); start < whole; start += DEPTH * stride) {
        T values[DEPTH] = {};
        UNROLLED (int k = 0; k < DEPTH; k++)
            if (start + k * stride < whole) values[k] = load<T>(from + start + k * stride);
        UNROLLED (int k = 0; k < DEPTH; k++)
            if (start + k * stride < whole) *at<T>(to + start + k * stride) = values[k];
    }
    return whole;
}

// A struct would be passed through memory.
OUTLINED void copy_unaligned(u32 thread, u32 threads, u64 to, u64 from, u32 len) {
    const Team team = {thread, threads};
    const u32 done = (to | from) % 4 == 0 ? copy_units<u32, 8>(team, to, from, len) : 0;
    copy_units<u8, 4>(team, to + done, from + done, len - done);
}

template <int DEPTH = 4> DEVICE void copy_among(Team team, u64 to, u64 from, u32 len) {
    const u32 done = (to | from) % 16 == 0 ? copy_units<Wide, DEPTH>(team, to, from, len) : 0;
    if (done < len) copy_unaligned(team.thread, team.threads, to + done, from + done, len - done);
}

template <class Kind> DEVICE Wide combine_as(u32 op, bool is_signed, Wide a, Wide b) {
    enum { N = sizeof(Wide) / sizeof(typename Kind::Element) };
    struct Lanes {
        typename Kind::Element of[N];
    } left = bits<Lanes>(a), right = bits<Lanes>(b);
    Kind::template combine<N>(op, is_signed, left.of, right.of);
    UNROLLED (int i = 0; i < N; i++) left.of[i] = Kind::finish(left.of[i]);
    return bits<Wide>(left);
}

// `how` is the element's kind, as src/gpus/reduce.rs numbers them, the operator, and whether integers are signed: a byte each.
OUTLINED Wide combine(u32 how, Wide a, Wide b) {
    const u32 op = how >> 8 & 0xff;
    const bool is_signed = how >> 16;
    switch (how & 0xff) {
    case 0: return combine_as<Integer<u8, u32>>(op, is_signed, a, b);
    case 1: return combine_as<Integer<u16, u32>>(op, is_signed, a, b);
    case 2: return combine_as<Integer<u32, u32>>(op, is_signed, a, b);
    case 3: return combine_as<Integer<u64, u64>>(op, is_signed, a, b);
    case 4: return combine_as<Real<Half>>(op, is_signed, a, b);
    case 5: return combine_as<Real<Brain>>(op, is_signed, a, b);
    case 6: return combine_as<Real<Single>>(op, is_signed, a, b);
    case 7: return combine_as<Real<Double>>(op, is_signed, a, b);
    case 8: return combine_as<Complex<Half>>(op, is_signed, a, b);
    case 9: return combine_as<Complex<Single>>(op, is_signed, a, b);
    case 10: return combine_as<Complex<Double>>(op, is_signed, a, b);
    case 11: return combine_as<Pair<int, int>>(op, is_signed, a, b);
    case 12: return combine_as<Pair<float, int>>(op, is_signed, a, b);
    case 13: return combine_as<Pair<float, float>>(op, is_signed, a, b);
    default: return combine_as<Pair<double, double>>(op, is_signed, a, b);
    }
}

// These four move the first `len` of 16 bytes, at any alignment.
OUTLINED Wide load_unaligned(u64 address, u32 len) {
    Wide words = {};
    if ((address | len) % 4 == 0) {
        UNROLLED (u32 i = 0; i < 4; i++)
            if (4 * i < len) words[i] = load<u32>(address + 4 * i);
    } else {
        UNROLLED (u32 i = 0; i < 16; i++)
            if (i < len) words[i / 4] |= u32(load<u8>(address + i)) << i % 4 * 8;
    }
    return words;
}

OUTLINED void store_unaligned(u64 address, u32 len, Wide words) {
    if ((address | len) % 4 == 0) {
        UNROLLED (u32 i = 0; i < 4; i++)
            if (4 * i < len) *at<u32>(address + 4 * i) = words[i];
    } else {
        UNROLLED (u32 i = 0; i < 16; i++)
            if (i < len) *at<u8>(address + i) = words[i / 4] >> i % 4 * 8;
    }
}

DEVICE Wide load_wide(u64 address, u32 len) { return address % 16 == 0 && len >= 16 ? load<Wide>(address) : load_unaligned(address, len); }

DEVICE void store_wide(u64 address, u32 len, Wide words) {
    if (address % 16 == 0 && len >= 16) *at<Wide>(address) = words;
    else store_unaligned(address, len, words);
}

// The left fold of `len` bytes at `input(0)` to `input(inputs - 1)`, stored at each `output(k)` that is not 0.
// A thread has two units of two operands in flight.
template <class Input, class Output> DEVICE void fold_among(Team team, u32 how, u32 len, u32 inputs, Input input, u32 outputs, Output output) {
    const u32 stride = 16 * team.threads;
    LOOP (u32 start = 16 * team.thread; start < len; start += 2 * stride) {
        const u32 left = len - start;
        const bool has_second = left > stride;
        Wide first = load_wide(input(0) + start, left), second = has_second ? load_wide(input(0) + start + stride, left - stride) : Wide{};
        LOOP (u32 k = 1; k < inputs; k++) {
            const u64 from = input(k) + start;
            const Wide next_first = load_wide(from, left), next_second = has_second ? load_wide(from + stride, left - stride) : Wide{};
            first = combine(how, first, next_first);
            if (has_second) second = combine(how, second, next_second);
        }
        LOOP (u32 k = 0; k < outputs; k++) {
            const u64 to = output(k);
            if (to) store_wide(to + start, left, first);
            if (to && has_second) store_wide(to + start + stride, left - stride, second);
        }
    }
}
