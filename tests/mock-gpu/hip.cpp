// The machine as libamdhip64, with its compiler. HIP_MAJOR is 5 (as 5.2) or 6 (as 6.3).
#include <utility>

#include "machine.h"

using namespace machine;

// From 5.6, a copy within a device returns early whatever attribute its memory has (ihipMemcpy in hip_memory.cpp).
const Vendor machine::VENDOR = {"GPU_MAX_HW_QUEUES", 4, false, false, true, HIP_MAJOR == 5, false, false};

static thread_local int current, last_error;

// Any call starts HIP, which fixes the visible devices, and leaves its result, even success, as the last error.
template <class Work> static int with_driver(Work work) {
    Lock lock;
    return last_error = start() ? NO_DEVICE : work();
}

template <class Work> static int with_device(Work work) {
    return with_driver([&]() -> int {
        Device *gpu = device(current);
        if (int code = activate(gpu)) return code;
        return gpu->fault ? gpu->fault : work(gpu);
    });
}

#define NAME(cuda, hip) hip
constexpr unsigned IMPORT_FLAGS = HIP_MAJOR > 5;
#include "calls.h"

DRIVER_CALL(hipRuntimeGetVersion, (int *version), (*version = HIP_MAJOR == 5 ? 50221153 : 60342134, OK))
DRIVER_CALL(hipPeekAtLastError, (), last_error)
API int hipGetLastError() { return hipPeekAtLastError(), std::exchange(last_error, 0); }

// Of the runtime beneath HIP, which does not start itself.
API int hsa_system_get_info(int, uint16_t *major) {
    Lock lock;
    return started() ? (*major = 1, OK) : 0x100B;
}

API const char *hipGetErrorName(int code) {
    return code == OUT_OF_MEMORY ? "hipErrorOutOfMemory" : code == ILLEGAL_ADDRESS ? "hipErrorIllegalAddress" : "hipErrorUnknown";
}

static int attribute(int number) {
    switch (number) {
    case 58: return INT32_MAX;
    case 2: return 2;
    case 63: return 8;
    case 3: case 9: case 24: case 85: case 88: case 90: case 10011: return 1;
    case 23: return 9;
    default: return 0;
    }
}

struct PointerAttributes {
    int memory_type, device;
    uintptr_t device_pointer, host_pointer;
    int managed;
    unsigned flags;
};

static int pointer_attributes(PointerAttributes *out, uintptr_t address) {
    counter("pointer-queries")++;
    const Region *region = find(address);
    if (!region) return HIP_MAJOR == 5 ? INVALID_VALUE : (*out = {0, -2, 0, 0, 0, 0}, OK);
    bool managed = region->kind == MANAGED, host = region->on_host() || managed;
    int memory_type = HIP_MAJOR == 5 ? !host : managed ? 3 : host ? 1 : 2;
    *out = {memory_type, region->device->ordinal, address, host ? address : 0, managed, 0};
    return OK;
}

DRIVER_CALL(hipInit, (unsigned), OK)
DRIVER_CALL(hipGetDevice, (int *ordinal), (*ordinal = current, OK))
DRIVER_CALL(hipSetDevice, (int ordinal), device(ordinal) ? (current = ordinal, OK) : INVALID_DEVICE)
DRIVER_CALL(hipDeviceReset, (), (reset(device(current)), OK))
DRIVER_CALL(hipDeviceGetAttribute, (int *value, int number, int ordinal),
            device(ordinal) ? (*value = attribute(number), OK) : INVALID_DEVICE)
DRIVER_CALL(hipPointerGetAttributes, (PointerAttributes *out, uintptr_t address), pointer_attributes(out, address))
DRIVER_CALL(hipPointerGetAttribute, (uint32_t *id, int number, uintptr_t address),
            number == 7 && find(address) ? (*id = find(address)->id, OK) : INVALID_VALUE)
DEVICE_CALL(hipExtMallocWithFlags, (uintptr_t *address, size_t size, unsigned flags),
            flags == 1 ? allocate(gpu, DEVICE, size, address) : INVALID_VALUE)
DEVICE_CALL(hipDeviceEnablePeerAccess, (int peer, unsigned), set_peer_access(gpu, device(peer), true))
DEVICE_CALL(hipDeviceDisablePeerAccess, (int peer), set_peer_access(gpu, device(peer), false))
STREAM_CALL(hipMemcpyAsync, (uintptr_t to, uintptr_t from, size_t len, int kind, Stream *stream),
            kind == 4 ? copy(stream, {to, len, from, len, len, 1}) : INVALID_VALUE)
STREAM_CALL(hipMemcpy2DAsync,
            (uintptr_t to, size_t to_pitch, uintptr_t from, size_t from_pitch, size_t width, size_t rows, int kind, Stream *stream),
            kind == 4 ? copy(stream, {to, to_pitch, from, from_pitch, width, rows}) : INVALID_VALUE)
#if HIP_MAJOR > 5
DRIVER_CALL(hipPointerSetAttribute, (const int *on, int number, uintptr_t address),
            number == 6 && find(address) ? (find(address)->sync_memops = *on, OK) : INVALID_VALUE)
#endif

// The compiler. The kernels are built in already, so a program's code only says which one it holds.
API int hiprtcCreateProgram(std::string **program, const char *source, const char *, int, const char **, const char **) {
    return *program = new std::string, strstr(source, "PART") ? OK : INVALID_VALUE;
}

API int hiprtcCompileProgram(std::string *program, int count, const char **options) {
    for (int i = 0; i < count; i++)
        if (!strncmp(options[i], "-DPART=", 7)) *program = ".entry rankwire_" + std::string(options[i] + 7) + "(";
    return program->empty() ? INVALID_VALUE : OK;
}

API int hiprtcGetProgramLogSize(std::string *, size_t *size) { return *size = 1, OK; }
API int hiprtcGetProgramLog(std::string *, char *log) { return *log = 0, OK; }
API int hiprtcGetCodeSize(std::string *program, size_t *size) { return *size = program->size() + 1, OK; }
API int hiprtcGetCode(std::string *program, char *code) { return strcpy(code, program->c_str()), OK; }
API int hiprtcDestroyProgram(std::string **program) { return delete *program, OK; }
