// What the kernels need of CUDA and HIP, with no vendor header. The files in all.cu are compiled as one: to PTX by
// `generate`, by hiprtc at run time, and for the CPU by the mock drivers, which define DEVICE and the calls below.
//
// One module holds one part, chosen with -DPART=name, so a program compiles only what it uses. A part is a struct of
// arguments, mirrored in Rust, whose `run` is one thread's work. All global memory is reached through `at`,
// with a const type for reading.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifndef DEVICE
#define DEVICE __attribute__((device, always_inline)) inline
#define OUTLINED static __attribute__((device, noinline))
#define ON_GPU

template <class T> DEVICE T *at(u64 address) { return (T *)(__attribute__((address_space(1))) T *)address; }

#ifdef __NVPTX__
DEVICE u32 thread_in_block() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE u32 block_size() { return __nvvm_read_ptx_sreg_ntid_x(); }
DEVICE u32 block_index() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE u32 block_count() { return __nvvm_read_ptx_sreg_nctaid_x(); }
DEVICE void barrier() { __syncthreads(); }
DEVICE void fence_gpu() { __nvvm_membar_gl(); }
DEVICE void fence_system() { __nvvm_membar_sys(); }
DEVICE void pause_polling() {}
DEVICE u32 grid_row() { return __nvvm_read_ptx_sreg_ctaid_y(); }
DEVICE u32 load_read_only(const u32 *from) { return __nvvm_ldg_ui(from); }
DEVICE u64 load_read_only(const u64 *from) { return __nvvm_ldg_ull(from); }
#else
DEVICE u32 thread_in_block() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 block_size() { return __builtin_amdgcn_workgroup_size_x(); }
DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE u32 block_count() { return __builtin_amdgcn_grid_size_x() / block_size(); }
// Another thread's fence must cover this one's global stores too, so it waits for them first.
DEVICE void barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
DEVICE void fence_gpu() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
DEVICE void fence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
DEVICE void pause_polling() { __builtin_amdgcn_s_sleep(1); }
DEVICE u32 grid_row() { return __builtin_amdgcn_workgroup_id_y(); }
template <class T> DEVICE T load_read_only(const T *from) { return *(const __attribute__((address_space(4))) T *)(u64)from; }
#endif

DEVICE u64 atomic_exchange(u64 address, u64 value) { return __atomic_exchange_n(at<u64>(address), value, __ATOMIC_RELAXED); }
DEVICE u64 atomic_add(u64 address, u64 value) { return __atomic_fetch_add(at<u64>(address), value, __ATOMIC_RELAXED); }
#endif

DEVICE u64 thread_index() { return (u64)block_index() * block_size() + thread_in_block(); }
DEVICE u64 thread_count() { return (u64)block_count() * block_size(); }

// These pass the multiprocessor's cache by, so they see what other GPUs and the host write while the kernel runs.
template <class T = u64> DEVICE T load(u64 address) { return *(const volatile T *)at<const T>(address); }
DEVICE void store(u64 address, u64 value) { *(volatile u64 *)at<u64>(address) = value; }

template <class T> DEVICE T least(T a, T b) { return a < b ? a : b; }
DEVICE u64 divide_up(u64 number, u64 unit) { return (number + unit - 1) / unit; }

#define EACH(index, count) _Pragma("nounroll") for (u64 index = thread_index(); index < (count); index += thread_count())
#define EACH_IN_BLOCK(index, count) _Pragma("nounroll") for (u32 index = thread_in_block(); index < (count); index += block_size())
#define LOOP _Pragma("nounroll") for
#define UNROLLED _Pragma("unroll") for

typedef u64 __attribute__((may_alias)) Word;

// The widest access that a thread can make.
typedef u32 Wide __attribute__((vector_size(16)));

template <class To, class From> DEVICE To bits(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// Tells the host that a kernel's writes are done, some microseconds before the driver would.
struct Signal {
    u64 word, value;  // In pinned memory; 0 for no signal.
    u64 counter, blocks;

    // Every thread calls it last.
    DEVICE void give() const {
        if (!word) return;
        barrier();
        if (thread_in_block() != block_size() - 1) return;
        fence_system();
        if (blocks > 1) {
            if (atomic_add(counter, 1) + 1 < blocks) return;
            store(counter, 0);
            fence_system();
        }
        store(word, value);
    }
};

// Words that travel with the launch if they fit, and otherwise lie in device memory. Two plain loads would be merged
// into one through a chosen pointer, for which every thread would have to copy the arguments.
template <int N> struct Words {
    u64 elsewhere, here[N];
    DEVICE u64 operator[](u64 i) const { return elsewhere ? load_read_only(at<const u64>(elsewhere + 8 * i)) : here[i]; }
};
