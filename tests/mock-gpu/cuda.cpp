// The machine as libcuda.so.1. With OLD_CUDA it has only what CUDA 10.2 had.
#include <cstdlib>

#include "machine.h"

using namespace machine;

#ifdef OLD_CUDA
constexpr bool IS_RECENT = false;
#else
constexpr bool IS_RECENT = true;
#endif
const Vendor machine::VENDOR = {"CUDA_DEVICE_MAX_CONNECTIONS", 8, true, true, false, false, true, IS_RECENT};

static thread_local Device *contexts[16];
static thread_local int depth;

template <class Work> static int with_driver(Work work) {
    Lock lock;
    return started() ? work() : NOT_STARTED;
}

template <class Work> static int with_device(Work work) {
    return with_driver([&]() -> int {
        Device *gpu = contexts[depth];
        await_drains(gpu);
        return !gpu || !gpu->default_stream ? INVALID_CONTEXT : gpu->fault ? gpu->fault : work(gpu);
    });
}

#define NAME(cuda, hip) cuda
constexpr unsigned IMPORT_FLAGS = 1;
#include "calls.h"

API int cuInit(unsigned) {
    Lock lock;
    return start();
}

API int cuGetErrorName(int code, const char **name) {
    *name = code == OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : code == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
            : code == UNAVAILABLE     ? "CUDA_ERROR_DEVICE_UNAVAILABLE"
            : code == NOT_SUPPORTED   ? "CUDA_ERROR_NOT_SUPPORTED"
                                      : nullptr;
    return *name ? OK : INVALID_VALUE;
}

static int attribute(int *value, int number) {
    bool jetson = profile("jetson");
    switch (number) {
    case 11: return *value = INT32_MAX, OK;
    case 16: return *value = 8, OK;
    case 40: return *value = 2, OK;
    case 18: return *value = jetson, OK;
    case 19: case 41: case 83: return *value = 1, OK;
    case 20: return *value = profile("exclusive") ? 3 : 0, OK;
    case 75: return *value = 5, OK;
    case 76: return *value = 3, OK;
    case 89: case 99: case 102: return *value = !jetson, OK;
#ifndef OLD_CUDA
    case 115: return *value = !jetson, OK;
    case 133: return *value = profile("mps") || getenv("CUDA_MPS_PIPE_DIRECTORY"), OK;
#endif
    default: return *value = 0, number <= 102 ? OK : INVALID_VALUE;
    }
}

static int retain(Device **context, Device *gpu) {
    if (!gpu) return INVALID_DEVICE;
    if (int code = activate(*context = gpu)) return code;
    gpu->users++;
    return OK;
}

static int let_go(Device *gpu) {
    if (!gpu->users) misuse("a context is released more often than it was retained");
    if (!--gpu->users) reset(gpu);
    return OK;
}

static bool has_context(const Region &region) { return region.kind != POOL && region.kind != VIRTUAL; }

static int pointer_attributes(unsigned count, const int *numbers, void **outputs, uintptr_t address) {
    counter("pointer-queries")++;
    const Region *r = find(address);
    for (unsigned i = 0; i < count; i++) {
        auto word = (uint64_t *)outputs[i];
        auto half = (int *)outputs[i];
        switch (numbers[i]) {
        case 1: *word = r && has_context(*r) ? (uint64_t)r->device : 0; break;
        case 2: *half = !r ? 0 : r->on_host() ? 1 : 2; break;
        case 7: *word = r ? r->id : 0; break;
        case 8: *half = r && r->kind == MANAGED; break;
        case 9: *half = !r ? -2 : r->host_located ? -1 : r->device->ordinal; break;
        case 11: *word = r ? r->base : 0; break;
        case 12: *word = r ? r->size : 0; break;
        default: return INVALID_VALUE;
        }
    }
    return OK;
}

static int set_pointer_attribute(const int *on, int number, Region *region) {
    if (!region || number != 6) return INVALID_VALUE;
    return has_context(*region) ? (region->sync_memops = *on, OK) : NOT_SUPPORTED;
}

struct Copy2d {
    struct {
        size_t x, y;
        int memory_type;
        uintptr_t host, address, array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

DRIVER_CALL(cuDeviceGetAttribute, (int *value, int number, int ordinal),
            device(ordinal) ? attribute(value, number) : INVALID_DEVICE)
DRIVER_CALL(cuDevicePrimaryCtxRetain, (Device **context, int ordinal), retain(context, device(ordinal)))
DRIVER_CALL(cuDevicePrimaryCtxRelease, (int ordinal), let_go(device(ordinal)))
DRIVER_CALL(cuDevicePrimaryCtxGetState, (int ordinal, unsigned *flags, int *active),
            device(ordinal) ? (*flags = device(ordinal)->flags, *active = !!device(ordinal)->default_stream, OK) : INVALID_DEVICE)
DRIVER_CALL(cuDevicePrimaryCtxReset, (int ordinal), (reset(device(ordinal)), OK))
DRIVER_CALL(cuCtxGetCurrent, (Device **context), (*context = contexts[depth], OK))
DRIVER_CALL(cuCtxSetCurrent, (Device *context), (contexts[depth] = context, OK))
DRIVER_CALL(cuCtxPushCurrent_v2, (Device *context), depth < 15 ? (contexts[++depth] = context, OK) : INVALID_VALUE)
DRIVER_CALL(cuCtxPopCurrent_v2, (Device **context), depth ? (*context = contexts[depth--], OK) : INVALID_CONTEXT)
DRIVER_CALL(cuPointerGetAttributes, (unsigned count, int *numbers, void **outputs, uintptr_t address),
            pointer_attributes(count, numbers, outputs, address))
DEVICE_CALL(cuPointerSetAttribute, (const int *on, int number, uintptr_t address),
            set_pointer_attribute(on, number, find(address)))
DEVICE_CALL(cuCtxGetDevice, (int *ordinal), (*ordinal = gpu->ordinal, OK))
DEVICE_CALL(cuCtxGetFlags, (unsigned *flags), (*flags = gpu->flags | 8, OK))
DEVICE_CALL(cuCtxEnablePeerAccess, (Device *peer, unsigned), set_peer_access(gpu, peer, true))
DEVICE_CALL(cuCtxDisablePeerAccess, (Device *peer), set_peer_access(gpu, peer, false))
STREAM_CALL(cuMemcpyAsync, (uintptr_t to, uintptr_t from, size_t len, Stream *stream),
            copy(stream, {to, len, from, len, len, 1}))
STREAM_CALL(cuMemcpy2DAsync_v2, (const Copy2d *c, Stream *stream),
            c->to.memory_type != 4 || c->from.memory_type != 4
                ? INVALID_VALUE
                : copy(stream, {c->to.address, c->to.pitch, c->from.address, c->from.pitch, c->width, c->height}))

// Virtual memory. A reservation is backed from the start, so mapping a chunk only checks it. A chunk's
// handle is its type of location, where 1 is a device.
static int check_chunk(uintptr_t address, size_t size) {
    Region *region = find(address);
    return region && region->kind == VIRTUAL && region->covers(address, size) ? OK : INVALID_VALUE;
}

DEVICE_CALL(cuMemAddressReserve, (uintptr_t *address, size_t size, size_t, uintptr_t, uint64_t),
            allocate(gpu, VIRTUAL, size, address))
DEVICE_CALL(cuMemAddressFree, (uintptr_t address, size_t), release(address, false))
DEVICE_CALL(cuMemCreate, (uint64_t *handle, size_t size, const int *properties, uint64_t),
            size % (2 << 20) ? INVALID_VALUE : (*handle = properties[2], OK))
DEVICE_CALL(cuMemRelease, (uint64_t handle), handle ? OK : INVALID_VALUE)
DEVICE_CALL(cuMemMap, (uintptr_t address, size_t size, size_t, uint64_t location, uint64_t),
            check_chunk(address, size) ? INVALID_VALUE : (find(address)->host_located = location != 1, OK))
DEVICE_CALL(cuMemUnmap, (uintptr_t address, size_t size), check_chunk(address, size))
DEVICE_CALL(cuMemSetAccess, (uintptr_t address, size_t size, const void *, size_t), check_chunk(address, size))

#ifdef OLD_CUDA
API int cuDriverGetVersion(int *version) { return *version = 10020, OK; }
#else
API int cuDriverGetVersion(int *version) { return *version = 12090, OK; }
API int cuModuleGetLoadingMode(int *mode) {
    const char *wanted = getenv("CUDA_MODULE_LOADING");
    return *mode = wanted && !strcmp(wanted, "EAGER") ? 1 : 2, OK;
}
DEVICE_CALL(cuCtxSetFlags, (unsigned flags), (gpu->flags = flags, OK))
DRIVER_CALL(cuDevicePrimaryCtxSetFlags_v2, (int ordinal, unsigned flags),
            device(ordinal) ? (device(ordinal)->flags = flags, OK) : INVALID_DEVICE)
#endif

// What cudarc calls besides.
DRIVER_CALL(cuDeviceGet, (int *handle, int ordinal), device(ordinal) ? (*handle = ordinal, OK) : INVALID_DEVICE)
API int cuDevicePrimaryCtxRelease_v2(int ordinal) { return cuDevicePrimaryCtxRelease(ordinal); }
API int cuMemcpyHtoDAsync_v2(uintptr_t to, uintptr_t from, size_t len, Stream *stream) { return cuMemcpyAsync(to, from, len, stream); }
API int cuMemcpyDtoHAsync_v2(uintptr_t to, uintptr_t from, size_t len, Stream *stream) { return cuMemcpyAsync(to, from, len, stream); }
