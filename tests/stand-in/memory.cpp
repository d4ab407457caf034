// Memory of every kind. A device address is an inaccessible mapping; its bytes are in a second one.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>

#include "machine.h"

namespace machine {

static auto &regions = *new std::map<uintptr_t, Region>;
static uint64_t last_id;

static char *map(size_t size, int protection, int file = -1) {
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
    void *at = mmap(nullptr, size, protection, flags, file, 0);
    if (at == (void *)-1) misuse("the host is out of address space");
    return (char *)at;
}

static long &device_bytes(Device *device) { return counter("device-bytes:" + std::to_string(device->ordinal)); }
static long capacity(Device *device) {
    return variable("STAND_IN_MEMORY_" + std::to_string(device->number), variable("STAND_IN_MEMORY", 16L << 30));
}

static void account(const Region &region, long sign) {
    long bytes = sign * (long)region.size;
    if (region.kind == IMPORTED) counter("mappings") += sign, counter("mapped-bytes") += bytes;
    else if (region.kind == REGISTERED) counter("registered-bytes") += bytes;
    else if (region.kind == PINNED) counter("pinned-bytes") += bytes;
    else counter("device-bytes") += bytes, device_bytes(region.device) += bytes;
}

static Region &add(Device *device, Kind kind, size_t size, char *bytes) {
    bool hidden = kind != MANAGED && kind != PINNED && kind != REGISTERED;
    auto base = (uintptr_t)(hidden ? map(size, PROT_NONE) : bytes);
    Region &region = regions[base] = Region{base, size, kind, device, device->number, ++last_id, bytes};
    account(region, 1);
    return region;
}

static void remove(Region *region) {
    account(*region, -1);
    if (region->kind != REGISTERED) munmap(region->bytes, region->size);
    if (region->base != (uintptr_t)region->bytes) munmap((void *)region->base, region->size);
    if (region->file >= 0) close(region->file);
    regions.erase(uintptr_t(region->base));
}

Region *find(uintptr_t address) {
    auto after = regions.upper_bound(address);
    return after != regions.begin() && (--after)->second.covers(address, 1) ? &after->second : nullptr;
}

static bool can_pin(size_t size) {
    return counter("pinned-bytes") + counter("registered-bytes") + (long)size <= variable("STAND_IN_PINNED", 64L << 30);
}

int allocate(Device *device, Kind kind, size_t size, uintptr_t *address) {
    if (!size) return INVALID_VALUE;
    if (kind == PINNED ? !can_pin(size) : size > size_t(capacity(device) - device_bytes(device))) return OUT_OF_MEMORY;
    int file = kind == DEVICE ? memfd_create("stand-in", MFD_CLOEXEC) : -1;
    if (kind == DEVICE && (file < 0 || ftruncate(file, size))) return OUT_OF_MEMORY;
    Region &region = add(device, kind, size, map(size, PROT_READ | PROT_WRITE, file));
    region.file = file;
    *address = region.base;
    return OK;
}

int release(uintptr_t address, bool on_host) {
    Region *region = find(address);
    if (!region || region->base != address || region->kind == IMPORTED || region->kind == REGISTERED ||
        region->on_host() != on_host)
        misuse("memory is freed that is not allocated");
    synchronize(region->device);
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
    if ((int)handle.home != device->number && !can_reach(device->number, handle.home)) return NO_PEER_ACCESS;
    for (auto &[base, region] : regions) {
        if (region.kind != IMPORTED || region.device != device || region.origin[0] != handle.process) continue;
        // A mapping of memory that has since been freed stands in the way of whatever took its place.
        if (region.origin[1] < handle.base + handle.size && handle.base < region.origin[1] + region.size)
            return ALREADY_MAPPED;
    }
    std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    struct stat status;
    if (stat(path.c_str(), &status) || status.st_ino != handle.inode) return INVALID_HANDLE;
    int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return INVALID_HANDLE;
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
    if (!region || region->kind != IMPORTED || region->base != address) misuse("a mapping is closed that is not open");
    synchronize(region->device);
    remove(region);
    return OK;
}

void release_all(Device *device) {
    for (auto next = regions.begin(); next != regions.end();) {
        Region &region = next++->second;
        if (region.device == device) remove(&region);
    }
}

}  // namespace machine
