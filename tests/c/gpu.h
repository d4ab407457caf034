/* GPU memory of every kind for C tests, from whichever CUDA or HIP driver is found: a real one or a mock.
 * Call gpu_open() first. A failing driver call ends the test. */
#ifndef TESTS_GPU_H
#define TESTS_GPU_H

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum { GPU_HOST, GPU_PINNED, GPU_DEVICE, GPU_MANAGED, GPU_POOL, GPU_VIRTUAL, GPU_KINDS } GpuKind;
enum { GPU_CHUNK = 2 << 20 }; /* GPU_VIRTUAL memory is mapped in pieces of this size. */

static struct {
    void *driver, *stream;
    int hip, ordinal;
} gpu;

static inline int (*gpu_symbol(const char *cuda, const char *hip))(void) {
    int (*function)(void);
    *(void **)&function = dlsym(gpu.driver, gpu.hip ? hip : cuda);
    return function;
}

/* Every parameter is an integer or a pointer, so six words make any of these calls. */
static inline int gpu_try(const char *cuda, const char *hip, const uintptr_t a[6]) {
    typedef int Call(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
    void (*function)(void) = (void (*)(void))gpu_symbol(cuda, hip);
    return function ? ((Call *)function)(a[0], a[1], a[2], a[3], a[4], a[5]) : -1;
}

#define GPU_WORD(pointer) ((uintptr_t)(pointer))
#define GPU_TRY(cuda, hip, ...) gpu_try(cuda, hip, (const uintptr_t[6]){__VA_ARGS__})
#define GPU_CALL(cuda, hip_name, ...) \
    do { \
        int gpu_code = GPU_TRY(cuda, hip_name, __VA_ARGS__); \
        if (gpu_code) fprintf(stderr, "%s failed: %d\n", gpu.hip ? hip_name : cuda, gpu_code), exit(2); \
    } while (0)

/* Loads the driver without starting it, as linking with it would. */
static inline void gpu_load(void) {
    static const char *const names[] = {"libcuda.so.1", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"};
    for (int i = 0; i < 4 && !gpu.driver; i++) gpu.driver = dlopen(names[i], RTLD_NOW), gpu.hip = i > 0;
}

/* Starts the driver and gives the number of devices, which is 0 with no driver. Makes no context. */
static inline int gpu_count(void) {
    int count = 0;
    gpu_load();
    if (gpu.driver && !GPU_TRY("cuInit", "hipInit", 0)) GPU_TRY("cuDeviceGetCount", "hipGetDeviceCount", GPU_WORD(&count));
    return count;
}

/* A stream that does not wait for the default stream. */
static inline void *gpu_new_stream(void) {
    void *stream;
    GPU_CALL("cuStreamCreate", "hipStreamCreateWithFlags", GPU_WORD(&stream), 1);
    return stream;
}

/* One that does. */
static inline void *gpu_new_blocking_stream(void) {
    void *stream;
    GPU_CALL("cuStreamCreate", "hipStreamCreateWithFlags", GPU_WORD(&stream), 0);
    return stream;
}

/* Makes the open device current in another thread too. */
static inline void gpu_enter(void) {
    uintptr_t context = gpu.ordinal;
    if (!gpu.hip) GPU_CALL("cuDevicePrimaryCtxRetain", "", GPU_WORD(&context), gpu.ordinal);
    GPU_CALL("cuCtxSetCurrent", "hipSetDevice", context);
}

/* Makes a device current, counting round those there are: pass a rank to spread ranks over them. */
static inline void gpu_open(int index) {
    int count = gpu_count();
    if (!count) fprintf(stderr, "this test needs a GPU or a mock driver\n"), exit(2);
    gpu.ordinal = index % count;
    gpu_enter();
    gpu.stream = gpu_new_stream();
}

/* Destroys everything on the current device, as cudaDeviceReset does. Call gpu_open() to use it again. */
static inline void gpu_reset(void) { GPU_CALL("cuDevicePrimaryCtxReset", "hipDeviceReset", gpu.ordinal); }

static inline void gpu_wait(void *stream) { GPU_CALL("cuStreamSynchronize", "hipStreamSynchronize", GPU_WORD(stream)); }

static inline int gpu_has(GpuKind kind) {
    if (kind == GPU_VIRTUAL) return !gpu.hip;
    return kind != GPU_POOL || gpu_symbol("cuMemAllocAsync", "hipMallocAsync");
}

static inline size_t gpu_chunks(size_t size) { return (size + GPU_CHUNK - 1) / GPU_CHUNK * GPU_CHUNK; }

/* With `on_host`, the memory lies on the host's first NUMA node. */
static inline void *gpu_map_chunks(size_t size, int on_host) {
    int properties[8] = {1, 0, on_host ? 3 : 1, on_host ? 0 : gpu.ordinal}, access[3] = {1, gpu.ordinal, 3};
    uintptr_t base, chunk;
    GPU_CALL("cuMemAddressReserve", "", GPU_WORD(&base), size);
    for (size_t at = 0; at < size; at += GPU_CHUNK) {
        GPU_CALL("cuMemCreate", "", GPU_WORD(&chunk), GPU_CHUNK, GPU_WORD(properties));
        GPU_CALL("cuMemMap", "", base + at, GPU_CHUNK, 0, chunk);
        GPU_CALL("cuMemRelease", "", chunk);
    }
    GPU_CALL("cuMemSetAccess", "", base, size, GPU_WORD(access), 1);
    return (void *)base;
}

static inline void *gpu_alloc(GpuKind kind, size_t size) {
    void *p = NULL;
    if (kind == GPU_HOST) return malloc(size);
    if (kind == GPU_VIRTUAL) return gpu_map_chunks(gpu_chunks(size), 0);
    if (kind == GPU_PINNED) GPU_CALL("cuMemHostAlloc", "hipHostMalloc", GPU_WORD(&p), size, 0);
    if (kind == GPU_DEVICE) GPU_CALL("cuMemAlloc_v2", "hipMalloc", GPU_WORD(&p), size);
    if (kind == GPU_MANAGED) GPU_CALL("cuMemAllocManaged", "hipMallocManaged", GPU_WORD(&p), size, 1);
    if (kind == GPU_POOL) GPU_CALL("cuMemAllocAsync", "hipMallocAsync", GPU_WORD(&p), size, GPU_WORD(gpu.stream));
    gpu_wait(gpu.stream);
    return p;
}

static inline void gpu_free(GpuKind kind, void *p, size_t size) {
    if (kind == GPU_HOST) free(p);
    if (kind == GPU_PINNED) GPU_CALL("cuMemFreeHost", "hipHostFree", GPU_WORD(p));
    if (kind == GPU_DEVICE || kind == GPU_MANAGED) GPU_CALL("cuMemFree_v2", "hipFree", GPU_WORD(p));
    if (kind == GPU_POOL) GPU_CALL("cuMemFreeAsync", "hipFreeAsync", GPU_WORD(p), GPU_WORD(gpu.stream));
    if (kind == GPU_VIRTUAL) GPU_CALL("cuMemUnmap", "", GPU_WORD(p), gpu_chunks(size));
    if (kind == GPU_VIRTUAL) GPU_CALL("cuMemAddressFree", "", GPU_WORD(p), gpu_chunks(size));
}

static inline void gpu_copy_async(void *to, const void *from, size_t size, void *stream) {
    GPU_CALL("cuMemcpyAsync", "hipMemcpyAsync", GPU_WORD(to), GPU_WORD(from), size, gpu.hip ? 4 : GPU_WORD(stream),
             GPU_WORD(stream));
}

/* Copies between any two kinds and waits. It does not wait for other streams, so it sees work left unfinished. */
static inline void gpu_copy(void *to, const void *from, size_t size) {
    if (size) gpu_copy_async(to, from, size, gpu.stream), gpu_wait(gpu.stream);
}

/* As cudaMemcpy, which may return before the bytes are on the device. */
static inline void gpu_memcpy(void *to, const void *from, size_t size) {
    GPU_CALL("cuMemcpy", "hipMemcpy", GPU_WORD(to), GPU_WORD(from), size, 4);
}

/* As cudaMemset, which may too. */
static inline void gpu_memset(void *to, int byte, size_t size) {
    GPU_CALL("cuMemsetD8_v2", "hipMemset", GPU_WORD(to), byte, size);
}

/* Holds a stream, as a long kernel would, until the pinned word is set to 1. */
static inline void gpu_hold(void *stream, volatile uint32_t *word) {
    const char *cuda = gpu_symbol("cuStreamWaitValue32_v2", "") ? "cuStreamWaitValue32_v2" : "cuStreamWaitValue32";
    *word = 0;
    GPU_CALL(cuda, "hipStreamWaitValue32", GPU_WORD(stream), GPU_WORD(word), 1, 0, UINT32_MAX);
}

/* One of the counters in tests/mock-gpu/README.md, or -1 on a real driver. */
static inline long gpu_counter(const char *name) {
    void (*read)(void) = (void (*)(void))gpu_symbol("mock_counter", "mock_counter");
    return read ? ((long (*)(const char *))read)(name) : -1;
}

#endif
