// Runs Rankwire's own kernel source on the CPU, checking every access. Threads run one after another, or as
// coroutines if they wait for each other.
#undef _FORTIFY_SOURCE  // It refuses a jump to another stack.
#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <type_traits>
#include <utility>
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

static void *translate(uintptr_t address, size_t size, size_t alignment, bool reads) {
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
    if (foreign) link_bytes(region->home, reads) += size;
    if (foreign && address % 4096 < size && pair_profile("corrupt", running.device->number, region->home)) return nowhere;
    return region->bytes + (address - region->base);
}

// Blocks that wait get this many threads, whatever the launch asks for, which is the least that they need.
constexpr unsigned COROUTINES = 64, STACK_BYTES = 64 << 10;

struct Coroutine {
    jmp_buf place;
    std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
    bool has_started, has_ended, is_at_barrier;
};

static jmp_buf scheduler;
static Coroutine *current;

static void yield() {
    if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

}  // namespace machine

// What the kernel source asks of a platform that is neither CUDA nor HIP.
#define DEVICE inline
#define OUTLINED static
static unsigned thread_in_block() { return machine::running.thread; }
static unsigned block_size() { return machine::running.threads; }
static unsigned block_index() { return machine::running.block[0]; }
static unsigned block_count() { return machine::running.blocks; }
// Threads that run one after another use it only to let the last of them act for all.
static void barrier() {
    if (machine::current) machine::current->is_at_barrier = true, machine::yield();
}
static void pause_polling() { machine::yield(); }
static void fence_gpu() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
static void fence_system() { fence_gpu(); }
static unsigned grid_row() { return machine::running.block[1]; }
template <class T> static T *at(unsigned long long address) {
    return (T *)machine::translate(address, sizeof(T), alignof(T), std::is_const_v<T>);
}
template <class T> static T load_read_only(const T *from) { return *from; }
static unsigned long long atomic_exchange(unsigned long long address, unsigned long long value) {
    return std::exchange(*at<unsigned long long>(address), value);
}
static unsigned long long atomic_add(unsigned long long address, unsigned long long value) {
    return (*at<unsigned long long>(address) += value) - value;
}

#include "../../crates/device/gpu/kernels/all.cu"

namespace machine {

struct Kernel {
    const char *name;
    size_t argument_size, shared_size;
    void (*run)(const void *arguments, void *shared);
};

template <class Part> static void run_thread(const void *arguments, void *) { ((const Part *)arguments)->run(); }
template <class Part> static void run_waiting(const void *arguments, void *shared) {
    ((const Part *)arguments)->run(*(typename Part::Shared *)shared);
}

#define ROW(part) {"rankwire_" #part, sizeof(part), 0, run_thread<part>},
#define WAITING_ROW(part) {"rankwire_" #part, sizeof(part), sizeof(part::Shared), run_waiting<part>},
static const Kernel KERNELS[] = {PARTS(ROW) WAITING_PARTS(WAITING_ROW)};

// A launch of a kernel whose threads wait. Its shared memory starts as rubbish.
struct Grid {
    const Kernel *kernel;
    const void *arguments;
    std::vector<std::vector<uint64_t>> shared;
    std::vector<Coroutine> threads;
    unsigned passes = 0;

    Grid(const Kernel *of, const void *given, unsigned blocks)
        : kernel(of), arguments(given), shared(blocks, std::vector<uint64_t>(of->shared_size / 8 + 1, 0xa5a5a5a5a5a5a5a5)),
          threads(blocks * COROUTINES) {}

    static inline Grid *starting;

    static void enter() {
        starting->kernel->run(starting->arguments, starting->shared[running.block[0]].data());
        current->has_ended = true;
        _longjmp(scheduler, 1);
    }

    __attribute__((noinline)) void resume(Coroutine &thread) {
        static ucontext_t context;
        current = &thread, starting = this;
        if (_setjmp(scheduler)) return;
        if (std::exchange(current->has_started, true)) _longjmp(current->place, 1);
        getcontext(&context);
        context.uc_stack = {current->stack.get(), 0, STACK_BYTES};
        makecontext(&context, enter, 0);
        setcontext(&context);
    }

    // Gives every thread a turn, in one order or the other. True once all have ended.
    bool pass() {
        bool has_ended = true;
        const unsigned order = passes++ % 3 ? 0 : COROUTINES - 1;
        for (running.block[0] = 0; running.block[0] < shared.size(); running.block[0]++) {
            Coroutine *block = &threads[running.block[0] * COROUTINES];
            bool all_have_arrived = true;
            for (unsigned i = 0; i < COROUTINES; i++) {
                Coroutine &thread = block[running.thread = i ^ order];
                if (!thread.has_ended && !thread.is_at_barrier) resume(thread);
                has_ended &= thread.has_ended, all_have_arrived &= thread.has_ended || thread.is_at_barrier;
            }
            for (unsigned i = 0; all_have_arrived && i < COROUTINES; i++) block[i].is_at_barrier = false;
        }
        return has_ended;
    }
};

struct Function {
    Module *module;
    const Kernel *kernel;
};

int load(Device *device, const char *image, Module **module) {
    if (profile("no-kernels")) return BAD_IMAGE;
    drain(device);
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
    if (kernel->shared_size) {
        keep_running(stream);
        enqueue_access(stream, [=, grid = std::shared_ptr<Grid>()]() mutable {
            if (!grid) grid = std::make_shared<Grid>(kernel, arguments.data(), x);
            running = {stream->device, {0, 0}, x, 0, COROUTINES, {}, 0, false};
            for (int passes = 0; passes < 64 && !stream->device->fault; passes++)
                if (grid->pass()) return true;
            return false;
        });
        return OK;
    }
    enqueue_access(stream, [=, hung = false]() mutable {
        if (hung) return false;
        running = {stream->device, {0, 0}, x, 0, threads, {}, 0, false}, current = nullptr;
        for (running.block[1] = 0; running.block[1] < y; running.block[1]++)
            for (running.block[0] = 0; running.block[0] < x; running.block[0]++)
                for (running.thread = 0; running.thread < threads && !stream->device->fault; running.thread++)
                    kernel->run(arguments.data(), nullptr);
        return !(hung = running.hung);
    });
    return OK;
}

}  // namespace machine
