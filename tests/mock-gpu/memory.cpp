// Memory of every kind. A device address is an inaccessible mapping; its bytes are in a second one.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "machine.h"

namespace machine {

static auto &regions = *new std::map<uintptr_t, Region>;
static uint64_t last_id;
// Freed, but still mapped by another process, which has a shared lock on the file for as long.
static auto &freed = *new std::vector<Region>;
static bool managed_is_open = true;

static char *map(size_t size, int protection, int file = -1) {
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
    void *at = mmap(nullptr, size, protection, flags, file, 0);
    if (at == (void *)-1) misuse("the host is out of address space");
    return (char *)at;
}

static long &device_bytes(Device *device) { return counter("device-bytes:" + std::to_string(device->ordinal)); }
static long capacity(Device *device) {
    return variable("MOCK_GPU_MEMORY_" + std::to_string(device->number), variable("MOCK_GPU_MEMORY", 16L << 30));
}

static void account(const Region &region, long sign) {
    long bytes = sign * (long)region.size;
    if (region.kind == IMPORTED) counter("mappings") += sign, counter("mapped-bytes") += bytes;
    else if (region.kind == REGISTERED) counter("registered-bytes") += bytes;
    else if (region.kind == PINNED) counter("pinned-bytes") += bytes;
    else counter("device-bytes") += bytes, device_bytes(region.device) += bytes;
}

static void account_freed(const Region &region, long sign) {
    counter("freed-bytes") += sign * (long)region.size, device_bytes(region.device) += sign * (long)region.size;
}

void collect_freed() {
    for (size_t i = freed.size(); i--;) {
        if (flock(freed[i].file, LOCK_EX | LOCK_NB)) continue;
        account_freed(freed[i], -1);
        close(freed[i].file);
        freed.erase(freed.begin() + i);
    }
}

static void protect(const Region &region) {
    if (region.kind == MANAGED && profile("jetson"))
        mprotect((void *)region.base, region.size, managed_is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void open_managed_memory(bool open) {
    if (!profile("jetson") || managed_is_open == open) return;
    managed_is_open = open;
    for (auto &[base, region] : regions) protect(region);
}

static Region &add(Device *device, Kind kind, size_t size, char *bytes, int file = -1) {
    bool hidden = kind != MANAGED && kind != PINNED && kind != REGISTERED;
    auto base = (uintptr_t)(hidden || file >= 0 ? map(size, PROT_NONE, hidden ? -1 : file) : bytes);
    Region &region = regions[base] = Region{base, size, kind, device, device->number, ++last_id, bytes, file};
    protect(region);
    account(region, 1);
    return region;
}

static void remove(Region *region) {
    account(*region, -1);
    if (region->kind != REGISTERED) munmap(region->bytes, region->size);
    if (region->base != (uintptr_t)region->bytes) munmap((void *)region->base, region->size);
    if (region->file >= 0 && flock(region->file, LOCK_EX | LOCK_NB)) {
        freed.push_back(*region);
        // Under another number, so that the old handle no longer opens.
        freed.back().file = fcntl(region->file, F_DUPFD_CLOEXEC, 0);
        account_freed(*region, 1);
    }
    if (region->file >= 0) close(region->file);
    regions.erase(uintptr_t(region->base));
}

Region *find(uintptr_t address) {
    auto after = regions.upper_bound(address);
    return after != regions.begin() && (--after)->second.covers(address, 1) ? &after->second : nullptr;
}

static bool can_pin(size_t size) {
    return counter("pinned-bytes") + counter("registered-bytes") + (long)size <= variable("MOCK_GPU_PINNED", 64L << 30);
}

int allocate(Device *device, Kind kind, size_t size, uintptr_t *address) {
    if (!size) return INVALID_VALUE;
    collect_freed();
    if (kind == PINNED ? !can_pin(size) : size > size_t(capacity(device) - device_bytes(device))) return OUT_OF_MEMORY;
    bool has_file = kind == DEVICE || (kind == MANAGED && profile("jetson"));
    int file = has_file ? memfd_create("mock", MFD_CLOEXEC) : -1;
    if (has_file && (file < 0 || ftruncate(file, size))) return OUT_OF_MEMORY;
    *address = add(device, kind, size, map(size, PROT_READ | PROT_WRITE, file), file).base;
    return OK;
}

int release(uintptr_t address, bool on_host) {
    Region *region = find(address);
    if (!region || region->base != address || region->kind == IMPORTED || region->kind == REGISTERED ||
        region->on_host() != on_host)
        misuse("memory is freed that is not allocated");
    drain(region->device);
    remove(region);
    return OK;
}

int pin(Device *device, uintptr_t address, size_t size) {
    if (profile("jetson")) return NOT_SUPPORTED;
    auto next = regions.lower_bound(address);
    if (find(address) || (next != regions.end() && next->first < address + size)) return ALREADY_REGISTERED;
    if (!can_pin(size)) return OUT_OF_MEMORY;
    add(device, REGISTERED, size, (char *)address);
    return OK;
}

int unpin(uintptr_t address) {
    Region *region = find(address);
    if (!region || region->kind != REGISTERED || region->base != address) return NOT_REGISTERED;
    remove(region);
    return OK;
}

int memory_info(Device *device, size_t *free, size_t *total) {
    if (!device) return INVALID_DEVICE;
    collect_freed();
    *total = capacity(device);
    if (free) *free = *total - device_bytes(device);
    return OK;
}

int export_memory(uintptr_t address, IpcHandle *handle) {
    if (profile("jetson")) return NOT_SUPPORTED;
    Region *region = find(address);
    struct stat status;
    if (!region || region->kind != DEVICE || fstat(region->file, &status)) return INVALID_VALUE;
    *handle = {(uint64_t)getpid(), (uint64_t)region->file, status.st_ino, region->base,
               region->size,       (uint64_t)region->home, region->id,    0};
    counter("exports")++;
    return OK;
}

int import_memory(Device *device, const IpcHandle &handle, uintptr_t *address) {
    if (profile("jetson")) return NOT_SUPPORTED;
    if (profile("open-fails", std::to_string(variable("PMI_RANK", 0)))) return CANNOT_MAP;
    if (handle.process == (uint64_t)getpid()) return INVALID_CONTEXT;
    if ((int)handle.home != device->number) {
        if (!can_reach(device->number, handle.home)) return NO_PEER_ACCESS;
        // The first mapping turns peer access on.
        auto is_alike = [&](auto &it) { return it.second.device == device && it.second.home == (int)handle.home; };
        if (std::none_of(regions.begin(), regions.end(), is_alike)) synchronize(device);
    }
    for (auto &[base, region] : regions) {
        if (region.kind != IMPORTED || region.device != device || region.origin[0] != handle.process) continue;
        // A mapping of memory that has since been freed may stand in the way of whatever took its place.
        bool overlaps = region.origin[1] < handle.base + handle.size && handle.base < region.origin[1] + region.size;
        if (overlaps && !VENDOR.maps_over_freed_memory) return ALREADY_MAPPED;
    }
    std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    struct stat status;
    if (stat(path.c_str(), &status) || status.st_ino != handle.inode) return INVALID_HANDLE;
    int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return INVALID_HANDLE;
    flock(file, LOCK_SH | LOCK_NB);
    char *bytes = map(handle.size, PROT_READ | PROT_WRITE, profile("zeros") ? -1 : file);
    close(file);
    Region &region = add(device, IMPORTED, handle.size, bytes);
    region.home = handle.home, region.origin[0] = handle.process, region.origin[1] = handle.base;
    counter("imports")++;
    *address = region.base;
    return OK;
}

int close_import(uintptr_t address) {
    Region *region = find(address);
    if (!region || region->kind != IMPORTED || region->base != address) return INVALID_VALUE;
    uint64_t id = region->id;
    drain(region->device);
    // Another thread may have reset the device meanwhile.
    if (!(region = find(address)) || region->id != id) return INVALID_VALUE;
    remove(region);
    counter("closes")++;
    return OK;
}

void release_all(Device *device) {
    for (auto next = regions.begin(); next != regions.end();) {
        Region &region = next++->second;
        if (region.device == device) remove(&region);
    }
}

}  // namespace machine
