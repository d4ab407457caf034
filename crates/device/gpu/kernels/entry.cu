// The list of parts, and the entry point of the one that is being compiled.

#define PARTS(X) \
    X(repack) X(copy_many) X(copy_words) X(sum_words) X(table_lookup) \
    X(reduce_int8) X(reduce_int16) X(reduce_int32) X(reduce_int64) \
    X(reduce_f16) X(reduce_bf16) X(reduce_f32) X(reduce_f64) \
    X(multiply_complex_f16) X(multiply_complex_f32) X(multiply_complex_f64) \
    X(locate_i16_i32) X(locate_i32_i32) X(locate_i64_i32) X(locate_f32_i32) X(locate_f64_i32) \
    X(locate_f32_f32) X(locate_f64_f64)

// The threads of these wait for each other, and for the host or other processes. Their `run` takes the block's shared memory.
#define WAITING_PARTS(X) X(resident) X(stream_messages) X(stream_collective)

#ifdef ON_GPU
#define JOIN(a, b) a##b
#define ENTRY(part) JOIN(rankwire_, part)
#define WAITS_resident 1
#define WAITS_stream_messages 1
#define WAITS_stream_collective 1
#define WAITS(part) JOIN(WAITS_, part)

#if !WAITS(PART)
extern "C" __attribute__((global)) void ENTRY(PART)(const PART arguments) { arguments.run(); }
#else
// The ranks that share a GPU count on so many blocks fitting on a multiprocessor.
#ifdef __NVPTX__
#define BOUNDS launch_bounds(PART::THREADS, 1024 / PART::THREADS)
#else
#define BOUNDS amdgpu_flat_work_group_size(64, PART::THREADS)
#endif
// A choice between two pointers into the arguments would give every thread a copy of them all. A test looks for that.
extern "C" __attribute__((global, BOUNDS)) void ENTRY(PART)(const PART arguments) {
    static __attribute__((shared)) PART::Shared shared;
    arguments.run(shared);
}
#endif
#endif
