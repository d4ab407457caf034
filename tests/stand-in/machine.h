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

namespace machine {

enum Code {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_STARTED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, CANNOT_MAP = 205, ALREADY_MAPPED = 208, NO_PEER_ACCESS = 217, BAD_IMAGE = 222,
    INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700, PEER_ALREADY_ENABLED = 704,
    PEER_NOT_ENABLED = 705, ALREADY_REGISTERED = 712, NOT_REGISTERED = 713, NOT_SUPPORTED = 801,
};

constexpr int MAX_DEVICES = 8;
struct Stream;

// A device and its primary context.
struct Device {
    int number;  // On the machine, whatever this process can see.
    int ordinal;
    int users;
    int resets;
    int fault;  // Once set, every later call fails with it.
    bool blocking_copies_finish;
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
void activate(Device *);
void reset(Device *);
// Whether STAND_IN_PROFILE has this word, bare or followed by ":" and the detail.
bool profile(const std::string &word, const std::string &detail = "");
bool pair_profile(const char *word, int number, int peer);
long variable(const std::string &name, long otherwise);
long &counter(const std::string &name);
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
    bool blocking_copies_finish = false;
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

// ---- streams.cpp ----

struct Stream : Object {
    using Object::Object;
    bool blocking = false;
    std::deque<std::function<bool()>> work;  // Each gives false while it cannot finish.
    uint64_t issued = 0, finished = 0, polls = 0;
};

struct Event : Object {
    using Object::Object;
    bool timed = false;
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

Stream *create_stream(Device *, bool blocking);
Stream *stream_of(Device *, Stream *handle);  // Small handles name the default stream.
int destroy(Stream *);
Event *create_event(Device *, bool timed);
int destroy(Event *);
void enqueue(Stream *, std::function<bool()>);
int query(Stream *);
int query(Event *);
int synchronize(Stream *);
int synchronize(Device *);
int record(Event *, Stream *);
int wait_for(Stream *, Event *);
int wait_for(Stream *, uintptr_t address, uint32_t value);
int write(Stream *, uintptr_t address, uint32_t value);
int elapsed(float *milliseconds, Event *start, Event *end);
int copy(Stream *, Rows);
int blocking_copy(Device *, uintptr_t to, uintptr_t from, size_t len);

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
