// Which devices there are, how they misbehave, and the counters that tests read.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "machine.h"

namespace machine {

static std::mutex mutex;
static Device devices[MAX_DEVICES];
static int visible = -1;

Lock::Lock() { mutex.lock(); }
Lock::~Lock() { mutex.unlock(); }

void Lock::pause() {
    mutex.unlock();
    usleep(200);
    mutex.lock();
}

void misuse(const char *what) {
    fprintf(stderr, "mock GPU driver: %s\n", what);
    abort();
}

void Object::use(const char *what) const {
    if (!alive()) misuse((std::string(what) + " is used after it was destroyed or its device was reset").c_str());
}

long variable(const std::string &name, long otherwise) {
    const char *text = getenv(name.c_str());
    return text && *text ? atol(text) : otherwise;
}

bool profile(const std::string &word, const std::string &detail) {
    static const std::string &words =
        *new std::string("," + std::string(getenv("MOCK_GPU_PROFILE") ? getenv("MOCK_GPU_PROFILE") : "") + ",");
    return words.size() > 2 &&
           (words.find("," + word + ",") != words.npos || words.find("," + word + ":" + detail + ",") != words.npos);
}

bool pair_profile(const char *word, int number, int peer) {
    return number != peer && profile(word, std::to_string(number) + "-" + std::to_string(peer));
}

long &counter(const std::string &name) {
    static auto &counters = *new std::map<std::string, long>;
    return counters[name];
}

long &link_bytes(int peer, bool reads) {
    static long *known[MAX_DEVICES][2];
    long *&bytes = known[peer][reads];
    return *(bytes ? bytes : bytes = &counter((reads ? "read-from:" : "written-to:") + std::to_string(peer)));
}

int start() {
    if (visible < 0) {
        // Each allocation holds a file open.
        rlimit files;
        if (!getrlimit(RLIMIT_NOFILE, &files)) files.rlim_cur = files.rlim_max, setrlimit(RLIMIT_NOFILE, &files);
        long count = variable("MOCK_GPU_DEVICES", 1);
        const char *list = getenv("HIP_VISIBLE_DEVICES");
        if (!list) list = getenv("CUDA_VISIBLE_DEVICES");
        if (!list) list = "0,1,2,3,4,5,6,7";
        for (visible = 0; visible < MAX_DEVICES && *list >= '0' && *list - '0' < count; list += list[1] ? 2 : 1) {
            devices[visible].number = *list - '0';
            devices[visible].ordinal = visible;
            visible++;
        }
    }
    return visible ? OK : NO_DEVICE;
}

bool started() { return visible > 0; }
int device_count() { return visible; }
Device *device(int ordinal) { return ordinal >= 0 && ordinal < visible ? devices + ordinal : nullptr; }

int describe(int ordinal, char *name, int len) {
    if (!device(ordinal)) return INVALID_DEVICE;
    snprintf(name, len, "Mock GPU");
    return OK;
}

int bus_id(int ordinal, char *text, int len) {
    if (!device(ordinal)) return INVALID_DEVICE;
    int number = device(ordinal)->number;
    snprintf(text, len, "0000:%02X:00.%d", profile("partitions") ? 0xA0 : 0xA0 + number, profile("partitions") ? number : 0);
    return OK;
}

int uuid(int ordinal, char *bytes) {
    if (!device(ordinal)) return INVALID_DEVICE;
    memcpy(bytes, "mock-gpu-device", 15);
    bytes[15] = profile("partitions") ? '0' : '0' + device(ordinal)->number;
    return OK;
}

bool can_reach(int number, int peer) {
    return number != peer && !pair_profile("deny", number, peer) && !profile("jetson") &&
           !(profile("one-way") && number > peer);
}

int set_peer_access(Device *from, Device *peer, bool on) {
    if (!peer || !can_reach(from->number, peer->number)) return NO_PEER_ACCESS;
    if (from->reaches[peer->number] == on) return on ? PEER_ALREADY_ENABLED : PEER_NOT_ENABLED;
    from->reaches[peer->number] = on;
    return OK;
}

// The first process to make a context keeps the device's lock until it ends.
static bool is_first_process(Device *device) {
    static bool locked[MAX_DEVICES];
    if (locked[device->number]) return true;
    const char *folder = getenv("MOCK_GPU_LOCKS");
    if (!folder) misuse("this profile needs MOCK_GPU_LOCKS");
    int file = open((folder + ("/" + std::to_string(device->number))).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (flock(file, LOCK_EX | LOCK_NB)) return close(file), false;
    return locked[device->number] = true;
}

int activate(Device *device) {
    if (device->default_stream) return OK;
    if ((profile("exclusive") || profile("full")) && !is_first_process(device))
        return profile("full") ? OUT_OF_MEMORY : UNAVAILABLE;
    device->default_stream = create_stream(device, true);
    counter("streams")--;
    counter("contexts") |= 1 << device->number;
    return OK;
}

void reset(Device *device) {
    release_all(device);
    *device = Device{device->number, device->ordinal, device->users, device->resets + 1, 0, 0, {}, nullptr};
}

}  // namespace machine

extern "C" __attribute__((visibility("default"))) long mock_counter(const char *name) {
    machine::Lock lock;
    machine::collect_freed();
    return machine::counter(name);
}

// From now on every call on the device fails, as after a kernel's wild write.
extern "C" __attribute__((visibility("default"))) void mock_fault(int ordinal) {
    machine::Lock lock;
    machine::device(ordinal)->fault = machine::ILLEGAL_ADDRESS;
}
