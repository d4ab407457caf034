// For probes and measurements.

struct copy_words {
    u64 to, from, count;

    DEVICE void run() const {
        EACH(i, count) *at<u64>(to + 8 * i) = *at<const u64>(from + 8 * i);
    }
};

struct sum_words {
    u64 from, count, total;

    DEVICE void run() const {
        u64 sum = 0, i = thread_index(), step = thread_count();
        // Four loads in flight keep a link busy.
        LOOP (; i + 3 * step < count; i += 4 * step)
            UNROLLED (int k = 0; k < 4; k++) sum += *at<const u64>(from + 8 * (i + k * step));
        LOOP (; i < count; i += step) sum += *at<const u64>(from + 8 * i);
        atomic_add(total, sum);
    }
};

struct table_lookup {
    u64 table, mask, lookups, read_only, total;

    DEVICE u64 entry(u64 i) const { return table + 4 * (u32(i * 2654435761u >> 7) & mask); }

    DEVICE void run() const {
        u64 sum = 0;
        if (read_only) EACH(i, lookups) sum += load_read_only(at<const u32>(entry(i)));
        else EACH(i, lookups) sum += *at<const u32>(entry(i));
        atomic_add(total, sum);
    }
};
