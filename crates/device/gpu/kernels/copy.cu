// Copies.

// The address of packed byte `left`. `w` has the format that rankwire-datatype's Layout documents, or size 0 for plain bytes.
template <class Layout> DEVICE u64 seek(const Layout &w, u64 base, u64 left) {
    u64 size = w[0];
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

DEVICE void copy_unit(u64 to, u64 from, u32 unit) {
    if (unit == 16) *at<Wide>(to) = load<Wide>(from);
    else if (unit == 8) *at<u64>(to) = load<u64>(from);
    else if (unit == 4) *at<u32>(to) = load<u32>(from);
    else if (unit == 2) *at<u16>(to) = load<u16>(from);
    else *at<u8>(to) = load<u8>(from);
}

// One end of a copy.
struct End {
    u64 base, offset;
    Words<24> layout;

    DEVICE u64 address(u64 position) const { return seek(layout, base, offset + position); }
};

// Packs, unpacks or both. No run on either end splits a unit.
struct repack {
    Signal signal;
    End to, from;
    u64 units, unit;

    DEVICE void run() const {
        EACH(i, units) copy_unit(to.address(i * unit), from.address(i * unit), unit);
        signal.give();
    }
};

// Each row of the grid reads one source once and writes it to all its targets.
struct copy_many {
    Signal signal;
    struct Job {
        u64 from, len;
        u16 first, end;
        u32 alignment;
    } jobs[32];
    u64 targets[64];

    enum : u32 { DEPTH = 4 };

    template <class T> DEVICE u64 spread(const Job &job, u64 start) const {
        u64 count = (job.len - start) / sizeof(T);
        // Several loads are in flight before the first store.
        LOOP (u64 i = thread_index(); i < count; i += DEPTH * thread_count()) {
            const u64 offset = start + i * sizeof(T), stride = thread_count() * sizeof(T);
            T values[DEPTH] = {};
            UNROLLED (u32 k = 0; k < DEPTH; k++)
                if (i + k * thread_count() < count) values[k] = *at<const T>(job.from + offset + k * stride);
            LOOP (u32 t = job.first; t < job.end; t++)
                UNROLLED (u32 k = 0; k < DEPTH; k++)
                    if (i + k * thread_count() < count) *at<T>(targets[t] + offset + k * stride) = values[k];
        }
        return start + count * sizeof(T);
    }

    DEVICE void run() const {
        const Job job = jobs[grid_row()];
        spread<u8>(job, job.alignment == 16 ? spread<Wide>(job, 0) : job.alignment >= 4 ? spread<u32>(job, 0) : 0);
        signal.give();
    }
};
