// Runs Rankwire's own kernel source on the CPU, one thread after another, checking every access.
#include <vector>

#include "machine.h"

namespace machine {

static struct {
    Device *device;
    unsigned block[2], blocks, thread, threads;
    Region *recent[16];
    unsigned next;
    bool hung;
} running;

static Region *admit(uintptr_t address, size_t size) {
    Region *region = find(address);
    if (!region || !region->covers(address, size)) return nullptr;
    int number = running.device->number;
    if (region->home != number && !region->on_host() && region->kind != MANAGED) {
        if (region->kind != IMPORTED && !running.device->reaches[region->home]) return nullptr;
        running.hung |= pair_profile("hang", number, region->home);
    }
    return running.recent[running.next++ % 16] = region;
}

static void *translate(uintptr_t address, size_t size, size_t alignment) {
    alignas(16) static char nowhere[64];
    Region *region = nullptr;
    for (Region *recent : running.recent)
        if (!recent || recent->covers(address, size)) {
            region = recent;
            break;
        }
    if (!region) region = admit(address, size);
    if (!region || address % alignment) return running.device->fault = ILLEGAL_ADDRESS, nowhere;
    bool foreign = region->home != running.device->number && !region->on_host();
    if (foreign && address % 4096 < size && pair_profile("corrupt", running.device->number, region->home)) return nowhere;
    return region->bytes + (address - region->base);
}

}  // namespace machine

// What the kernel source asks of a platform that is neither CUDA nor HIP.
#define DEVICE inline
static unsigned long long thread_index() {
    return (unsigned long long)machine::running.block[0] * machine::running.threads + machine::running.thread;
}
static unsigned long long thread_count() { return (unsigned long long)machine::running.blocks * machine::running.threads; }
static unsigned grid_row() { return machine::running.block[1]; }
template <class T> static T *at(unsigned long long address) {
    return (T *)machine::translate(address, sizeof(T), alignof(T));
}
template <class T> static T load_read_only(const T *from) { return *from; }
static void atomic_add(unsigned long long address, unsigned long long value) { *at<unsigned long long>(address) += value; }

#include "../../crates/gpu/kernels/kernels.cu"

namespace machine {

struct Kernel {
    const char *name;
    size_t argument_size;
    void (*run)(const void *arguments);
};

template <class Part> static void run_thread(const void *arguments) { ((const Part *)arguments)->run(); }

#define ROW(part) {"rankwire_" #part, sizeof(part), run_thread<part>},
static const Kernel KERNELS[] = {PARTS(ROW)};

struct Function {
    Module *module;
    const Kernel *kernel;
};

int load(Device *device, const char *image, Module **module) {
    if (profile("no-kernels")) return BAD_IMAGE;
    synchronize(device);
    *module = new Module(device);
    (*module)->image = image;
    counter("modules")++;
    return OK;
}

int unload(Module *module) {
    module->use("a module");
    module->destroyed = true;
    counter("modules")--;
    return OK;
}

int find_function(Module *module, const char *name, Function **function) {
    module->use("a module");
    for (const Kernel &kernel : KERNELS)
        if (!strcmp(kernel.name, name) && module->image.find(".entry " + std::string(name) + "(") != std::string::npos)
            return *function = new Function{module, &kernel}, OK;
    return NOT_FOUND;
}

int launch(Stream *stream, Function *function, unsigned x, unsigned y, unsigned threads, void **options) {
    function->module->use("a kernel");
    if (function->module->device != stream->device) return INVALID_HANDLE;
    const Kernel *kernel = function->kernel;
    size_t size = *(size_t *)options[3];
    if (!x || !y || y > 65535 || !threads || threads > 1024 || size != kernel->argument_size || size > 4096)
        return INVALID_VALUE;
    std::vector<uint64_t> arguments(size / 8 + 1);
    memcpy(arguments.data(), options[1], size);
    counter("launches")++;
    enqueue(stream, [=, hung = false]() mutable {
        if (hung) return false;
        running = {stream->device, {0, 0}, x, 0, threads, {}, 0, false};
        for (running.block[1] = 0; running.block[1] < y; running.block[1]++)
            for (running.block[0] = 0; running.block[0] < x; running.block[0]++)
                for (running.thread = 0; running.thread < threads && !stream->device->fault; running.thread++)
                    kernel->run(arguments.data());
        return !(hung = running.hung);
    });
    return OK;
}

}  // namespace machine
