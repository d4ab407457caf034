// A machine of pretend GPUs, which cuda.cpp and hip.cpp present as each vendor's driver.
//
// It is as unhelpful as a real one may be: the CPU faults on device memory, and queued work runs only once somebody
// has asked after it several times. Error codes are those that CUDA and HIP share. One lock guards everything.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace machine {

enum Code {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_STARTED = 3, UNAVAILABLE = 46, NO_DEVICE = 100,
    INVALID_DEVICE = 101, INVALID_CONTEXT = 201, CANNOT_MAP = 205, ALREADY_MAPPED = 208, NO_PEER_ACCESS = 217,
    BAD_IMAGE = 222, INVALID_HANDLE = 400, ILLEGAL_STATE = 401, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700,
    PEER_ALREADY_ENABLED = 704, PEER_NOT_ENABLED = 705, ALREADY_REGISTERED = 712, NOT_REGISTERED = 713,
    NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907, CAPTURE_WRONG_THREAD = 908,
};

constexpr int MAX_DEVICES = 8;
struct Stream;

// Where the vendors differ. cuda.cpp and hip.cpp each define it.
struct Vendor {
    const char *queues_variable;  // Sets how many hardware queues the streams of one priority share.
    int queues;
    bool few_queues_mix_priorities;
    bool has_sync_memops;  // Whether the flag and the attribute of that name make blocking calls finish.
    bool uploads_finish;   // Whether a blocking copy from pageable memory does.
    bool copies_always_finish;
    bool waits_lock_the_context;  // Whether other threads' calls wait while a free, a close or a load does.
    bool maps_over_freed_memory;
};
extern const Vendor VENDOR;

// A device and its primary context.
struct Device {
    int number;  // On the machine, whatever this process can see.
    int ordinal;
    int users;
    int resets;
    int fault;  // Once set, every later call fails with it.
    unsigned flags;
    bool reaches[MAX_DEVICES];
    Stream *default_stream;
};

// Whatever a reset destroys. Using one afterwards crashes a real driver, so here it aborts.
struct Object {
    Device *device;
    int resets;
    bool destroyed = false;
    explicit Object(Device *owner) : device(owner), resets(owner->resets) {}
    bool alive() const { return !destroyed && resets == device->resets; }
    void use(const char *what) const;
};

struct Lock {
    Lock();
    ~Lock();
    static void pause();  // Lets other threads in for a moment.
};

// ---- devices.cpp ----

int start();
bool started();
int device_count();
Device *device(int ordinal);
int describe(int ordinal, char *name, int len);
int bus_id(int ordinal, char *text, int len);
int uuid(int ordinal, char *bytes);
bool can_reach(int number, int peer);
int set_peer_access(Device *, Device *peer, bool on);
int activate(Device *);
void reset(Device *);
// Whether MOCK_GPU_PROFILE has this word, bare or followed by ":" and the detail.
bool profile(const std::string &word, const std::string &detail = "");
bool pair_profile(const char *word, int number, int peer);
long variable(const std::string &name, long otherwise);
long &counter(const std::string &name);
long &link_bytes(int peer, bool reads);
[[noreturn]] void misuse(const char *what);

// ---- memory.cpp ----

enum Kind { DEVICE, POOL, VIRTUAL, MANAGED, PINNED, REGISTERED, IMPORTED };

struct Region {
    uintptr_t base;
    size_t size;
    Kind kind;
    Device *device;  // Whose context it belongs to.
    int home;        // The number of the device that holds it.
    uint64_t id;
    char *bytes;  // Where the CPU can really reach it.
    int file = -1;
    uint64_t origin[2] = {};  // For an import: the exporter's process and address.
    bool sync_memops = false;
    bool host_located = false;  // Virtual memory that no device holds.
    bool on_host() const { return kind == PINNED || kind == REGISTERED; }
    bool covers(uintptr_t address, size_t len) const { return address - base < size && len <= size - (address - base); }
};

struct IpcHandle {
    uint64_t process, file, inode, base, size, home, id, unused;
};

Region *find(uintptr_t address);
int allocate(Device *, Kind, size_t size, uintptr_t *address);
int release(uintptr_t address, bool on_host);
int pin(Device *, uintptr_t address, size_t size);
int unpin(uintptr_t address);
int memory_info(Device *, size_t *free, size_t *total);
int export_memory(uintptr_t address, IpcHandle *);
int import_memory(Device *, const IpcHandle &, uintptr_t *address);
int close_import(uintptr_t address);
void release_all(Device *);
// Stops counting freed memory that is no longer mapped anywhere.
void collect_freed();
// On a Jetson, the CPU faults on all managed memory from the start of any work until the device is seen to be idle.
void open_managed_memory(bool open);

// ---- streams.cpp ----

using Work = std::function<bool()>;  // Gives false while it cannot finish.
struct Capture;

struct Stream : Object {
    using Object::Object;
    bool blocking = false;
    bool runs_unasked = false;
    int priority = 0;
    int queue = 0;  // Streams in one hardware queue run in the order in which their work was given.
    Capture *capture = nullptr;
    std::deque<Work> work;
    uint64_t issued = 0, finished = 0, polls = 0;
    uint64_t last_access = 0;  // The position of its last copy or kernel.
};

struct Event : Object {
    using Object::Object;
    bool timed = false;
    Capture *capture = nullptr;  // The one in which it was last recorded.
    Stream *stream = nullptr;
    uint64_t position = 0;
    double seconds = 0;
};

struct Rows {
    uintptr_t to;
    size_t to_pitch;
    uintptr_t from;
    size_t from_pitch, width, rows;
};

Stream *create_stream(Device *, bool blocking, int priority = 0);
Stream *stream_of(Device *, Stream *handle);  // Small handles name the default stream.
int destroy(Stream *);
Event *create_event(Device *, bool timed);
int destroy(Event *);
void enqueue(Stream *, Work);
void enqueue_access(Stream *, Work);  // For a copy or a kernel.
void keep_running(Stream *);  // For good, even when nobody asks after it: other processes wait for its kernels.
int query(Stream *);
int query(Event *);
int synchronize(Stream *);
int synchronize(Device *);
void drain(Device *);  // As a free, a close or a load does.
void await_drains(Device *);
int record(Event *, Stream *);
int wait_for(Stream *, Event *);
int wait_for(Stream *, uintptr_t address, uint32_t value);
int elapsed(float *milliseconds, Event *start, Event *end);
int copy(Stream *, Rows);
int blocking_copy(Device *, uintptr_t to, uintptr_t from, size_t len);
int blocking_set(Device *, uintptr_t to, int byte, size_t len);

// ---- capture.cpp ----

enum Mode { GLOBAL, THREAD_LOCAL, RELAXED };

// Once it has ended, it is the graph.
struct Capture {
    Stream *stream;
    int mode;
    std::thread::id thread;
    bool invalidated = false;
    std::vector<Work> work = {};
};

int exchange_mode(int *mode);
int begin_capture(Stream *, int mode);
int end_capture(Stream *, Capture **graph);
int capture_status(Stream *, int *status);
int launch(Stream *, Capture *graph);
// Each of these gives an error, and invalidates the captures in its way, if it may not be done now.
int check_unsafe_call();
int check_work(Stream *);
int check_wait(Stream *);
int check_wait(Event *);
int check_wait(Device *);

// ---- kernels.cpp ----

struct Module : Object {
    using Object::Object;
    std::string image;
};
struct Function;

int load(Device *, const char *image, Module **);
int unload(Module *);
int find_function(Module *, const char *name, Function **);
int launch(Stream *, Function *, unsigned x, unsigned y, unsigned threads, void **options);

}  // namespace machine
