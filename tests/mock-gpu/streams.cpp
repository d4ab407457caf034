// Streams, events and copies. Nothing runs until it is waited for, so a missing wait shows as stale data.
#include <time.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "machine.h"

namespace machine {

static auto &streams = *new std::vector<Stream *>;

// A new stream joins the least used hardware queue of its priority.
static int choose_queue(Device *device, int priority) {
    long count = std::clamp(variable(VENDOR.queues_variable, VENDOR.queues), 1L, 32L);
    int first = priority && !(VENDOR.few_queues_mix_priorities && count < VENDOR.queues) ? count : 0;
    std::vector<int> users(2 * count);
    for (Stream *stream : streams)
        if (stream->device == device) users[stream->queue]++;
    return std::min_element(users.begin() + first, users.begin() + first + count) - users.begin();
}

Stream *create_stream(Device *device, bool blocking, int priority) {
    streams.erase(std::remove_if(streams.begin(), streams.end(), [](Stream *s) { return !s->alive(); }), streams.end());
    auto stream = new Stream(device);
    stream->blocking = blocking, stream->priority = priority, stream->queue = choose_queue(device, priority);
    streams.push_back(stream);
    counter("streams-made")++;
    counter("streams")++;
    return streams.back();
}

Stream *stream_of(Device *device, Stream *handle) {
    if ((uintptr_t)handle <= 2) return device->default_stream;
    handle->use("a stream");
    return handle;
}

Event *create_event(Device *device, bool timed) {
    auto event = new Event(device);
    event->timed = timed;
    counter("events")++;
    return event;
}

int destroy(Stream *stream) {
    stream->use("a stream");
    synchronize(stream);
    stream->destroyed = true;
    counter("streams")--;
    return OK;
}

int destroy(Event *event) {
    event->use("an event");
    event->destroyed = true;
    counter("events")--;
    return OK;
}

static bool run_to(Stream *stream, uint64_t position) {
    while (stream->finished < position && !stream->device->fault && stream->work.front()())
        stream->work.pop_front(), stream->finished++;
    return stream->finished >= position;
}

static void push(Stream *stream, Work work) {
    stream->work.push_back(std::move(work));
    stream->issued++;
}

static void follow(Stream *stream, Stream *other, uint64_t position) {
    if (other->finished < position) push(stream, [=] { return run_to(other, position); });
}

// The default stream and the blocking streams of a device wait for each other.
static void follow_blocking_streams(Stream *stream) {
    Stream *first = stream->device->default_stream;
    for (Stream *other : streams)
        if (stream->blocking && other != stream && other->device == stream->device && other->alive() &&
            other->blocking && (stream == first || other == first))
            follow(stream, other, other->issued);
}

void enqueue(Stream *stream, Work work) {
    if (stream->capture) return stream->capture->work.push_back(std::move(work));
    follow_blocking_streams(stream);
    for (Stream *other : streams)
        if (other != stream && other->device == stream->device && other->alive() && other->queue == stream->queue)
            follow(stream, other, other->issued);
    push(stream, std::move(work));
}

static void notice_idleness() {
    auto is_busy = [](Stream *stream) { return stream->alive() && stream->finished < stream->last_access; };
    if (std::none_of(streams.begin(), streams.end(), is_busy)) open_managed_memory(true);
}

void enqueue_access(Stream *stream, Work work) {
    enqueue(stream, std::move(work));
    if (!stream->capture) stream->last_access = stream->issued, open_managed_memory(false);
}

void keep_running(Stream *stream) {
    static bool has_thread;
    stream->runs_unasked = true;
    if (std::exchange(has_thread, true)) return;
    std::thread([] {
        for (Lock lock;; Lock::pause())
            for (Stream *stream : streams)
                if (stream->alive() && stream->runs_unasked) run_to(stream, stream->issued);
    }).detach();
}

// Every third poll runs half of what is left.
static int poll(Stream *stream, uint64_t position) {
    counter("polls")++;
    if (stream->finished < position && ++stream->polls % 3 == 0) run_to(stream, (stream->finished + position + 1) / 2);
    if (stream->finished >= position) notice_idleness();
    return stream->device->fault ? stream->device->fault : stream->finished < position ? NOT_READY : OK;
}

int query(Stream *stream) {
    if (stream == stream->device->default_stream && stream->work.empty()) follow_blocking_streams(stream);
    return poll(stream, stream->issued);
}

int query(Event *event) {
    event->use("an event");
    return event->stream ? poll(event->stream, event->position) : OK;
}

int synchronize(Stream *stream) {
    if (stream == stream->device->default_stream) follow_blocking_streams(stream);
    for (uint64_t position = stream->issued; stream->alive() && !stream->device->fault && !run_to(stream, position);)
        Lock::pause();
    notice_idleness();
    return stream->device->fault;
}

int synchronize(Device *device) {
    for (Stream *stream : std::vector<Stream *>(streams))
        if (stream->device == device && stream->alive()) synchronize(stream);
    return device->fault;
}

static int drains[MAX_DEVICES];

void drain(Device *device) {
    drains[device->ordinal]++;
    synchronize(device);
    drains[device->ordinal]--;
}

void await_drains(Device *device) {
    while (device && VENDOR.waits_lock_the_context && drains[device->ordinal]) Lock::pause();
}

int record(Event *event, Stream *stream) {
    event->use("an event");
    if (event->device != stream->device) return INVALID_HANDLE;
    if ((event->capture = stream->capture)) return OK;
    enqueue(stream, [=] {
        timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        event->seconds = now.tv_sec + now.tv_nsec / 1e9;
        return true;
    });
    event->stream = stream, event->position = stream->issued;
    counter("records")++;
    return OK;
}

int wait_for(Stream *stream, Event *event) {
    event->use("an event");
    if (event->stream) follow(stream, event->stream, event->position);
    return OK;
}

int wait_for(Stream *stream, uintptr_t address, uint32_t value) {
    if (profile("jetson")) return NOT_SUPPORTED;
    Region *region = find(address);
    if (!region || !region->covers(address, 4)) return INVALID_VALUE;
    enqueue(stream, [=] {
        if (find(address) != region) misuse("a word was freed while a stream was using it");
        auto word = (uint32_t *)(region->bytes + (address - region->base));
        return int32_t(__atomic_load_n(word, __ATOMIC_ACQUIRE) - value) >= 0;
    });
    return OK;
}

int elapsed(float *milliseconds, Event *start, Event *end) {
    for (Event *event : {start, end}) {
        event->use("an event");
        if (!event->timed || !event->stream) return INVALID_HANDLE;
        if (event->stream->finished < event->position) return NOT_READY;
    }
    *milliseconds = (end->seconds - start->seconds) * 1e3;
    return OK;
}

static size_t reach(size_t pitch, const Rows &rows) { return (rows.rows - 1) * pitch + rows.width; }
static bool on_device(Region *region) { return region && !region->on_host(); }
static char *bytes(Region *region, uintptr_t address) {
    return region ? region->bytes + (address - region->base) : (char *)address;
}

// Without peer access a driver copies through the host, which always works.
static bool peer_lies(const char *how, Device *device, Region *region) {
    return on_device(region) && (region->kind == IMPORTED || device->reaches[region->home]) &&
           pair_profile(how, device->number, region->home);
}

static bool run_copy(Device *device, const Rows &rows, bool to_known, bool from_known) {
    Region *to = to_known ? find(rows.to) : nullptr, *from = from_known ? find(rows.from) : nullptr;
    if (to_known != !!to || from_known != !!from) misuse("memory was freed or unmapped while a copy was using it");
    if (peer_lies("hang", device, to) || peer_lies("hang", device, from)) return false;
    char *target = bytes(to, rows.to), *source = bytes(from, rows.from);
    for (size_t row = 0; row < rows.rows; row++)
        memmove(target + row * rows.to_pitch, source + row * rows.from_pitch, rows.width);
    for (Region *region : {to, from})
        if (on_device(region) && region->home != device->number) link_bytes(region->home, region == from) += rows.width * rows.rows;
    if (peer_lies("corrupt", device, to) || peer_lies("corrupt", device, from)) target[rows.width / 2] ^= 0x10;
    return true;
}

int copy(Stream *stream, Rows rows) {
    if (!rows.width || !rows.rows) return OK;
    Region *to = find(rows.to), *from = find(rows.from);
    if (rows.width > std::min(rows.to_pitch, rows.from_pitch) ||
        (rows.rows > 1 && std::max(rows.to_pitch, rows.from_pitch) > INT32_MAX) ||
        (to && !to->covers(rows.to, reach(rows.to_pitch, rows))) ||
        (from && !from->covers(rows.from, reach(rows.from_pitch, rows))))
        return INVALID_VALUE;
    if (profile("strict-pitch") && rows.rows > 1 && on_device(to) && on_device(from) && (rows.to_pitch | rows.from_pitch) % 512)
        return INVALID_VALUE;
    const char *direction = !on_device(to) ? "downloaded" : on_device(from) ? "device-copied" : "uploaded";
    counter(direction) += rows.width * rows.rows;
    counter("copies")++;
    if (!to || !from) counter("pageable-copies")++;
    // A pageable source is read at once, and a pageable target is waited for.
    std::vector<char> kept;
    if (!from) kept.assign((char *)rows.from, (char *)rows.from + reach(rows.from_pitch, rows));
    enqueue_access(stream, [=, device = stream->device, kept = std::move(kept)]() mutable {
        if (!from) rows.from = (uintptr_t)kept.data();
        return run_copy(device, rows, to, from);
    });
    return to ? OK : synchronize(stream);
}

static bool syncs(Device *device, Region *region) {
    return VENDOR.has_sync_memops && (device->flags & 0x80 || (region && region->sync_memops));
}

int blocking_copy(Device *device, uintptr_t to, uintptr_t from, size_t len) {
    if (int code = copy(device->default_stream, {to, len, from, len, len, 1})) return code;
    Region *target = find(to), *source = find(from);
    bool finishes = VENDOR.copies_always_finish || !on_device(target) || (source ? source->on_host() : VENDOR.uploads_finish) ||
                    syncs(device, target) || syncs(device, source);
    return finishes ? synchronize(device->default_stream) : OK;
}

int blocking_set(Device *device, uintptr_t to, int byte, size_t len) {
    Region *target = find(to);
    if (!target || !target->covers(to, len)) return INVALID_VALUE;
    enqueue_access(device->default_stream, [=] { return memset(bytes(target, to), byte, len), true; });
    return target->on_host() || syncs(device, target) ? synchronize(device->default_stream) : OK;
}

}  // namespace machine
