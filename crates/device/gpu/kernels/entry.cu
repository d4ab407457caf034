// The list of parts, and the entry point of the one that is being compiled.

#define PARTS(X) \
    X(repack) X(copy_many) X(copy_words) X(sum_words) X(table_lookup) \
    X(reduce_int8) X(reduce_int16) X(reduce_int32) X(reduce_int64) \
    X(reduce_f16) X(reduce_bf16) X(reduce_f32) X(reduce_f64) \
    X(multiply_complex_f16) X(multiply_complex_f32) X(multiply_complex_f64) \
    X(locate_i16_i32) X(locate_i32_i32) X(locate_i64_i32) X(locate_f32_i32) X(locate_f64_i32) \
    X(locate_f32_f32) X(locate_f64_f64)

// The threads of these wait for each other and for other processes. Their `run` takes the block's shared memory.
#define WAITING_PARTS(X) X(stream_messages) X(stream_collective)

#ifdef ON_GPU
#define JOIN(a, b) a##b
#define ENTRY(part) JOIN(rankwire_, part)
#define WAITS_stream_messages 1
#define WAITS_stream_collective 1
#define WAITS(part) JOIN(WAITS_, part)

#if !WAITS(PART)
extern "C" __attribute__((global)) void ENTRY(PART)(const PART arguments) { arguments.run(); }
#else
// Two blocks must fit on a multiprocessor, since the ranks that share a GPU count on that.
#ifdef __NVPTX__
#define BOUNDS launch_bounds(512, 2)
#else
#define BOUNDS amdgpu_flat_work_group_size(64, 512)
#endif
struct Arguments {
    u64 words[sizeof(PART) / 8];
};

// The arguments go to shared memory. The compiler would otherwise give every thread a copy, to index their arrays.
extern "C" __attribute__((global, BOUNDS)) void ENTRY(PART)(const Arguments arguments) {
    static __attribute__((shared)) PART part;
    static __attribute__((shared)) PART::Shared shared;
    typedef u64 __attribute__((may_alias)) Word;
    EACH_IN_BLOCK(i, sizeof(PART) / 8) ((Word *)&part)[i] = arguments.words[i];
    barrier();
    part.run(shared);
}
#endif
#endif
