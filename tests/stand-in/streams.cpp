// Streams, events and copies. Nothing runs until it is waited for, so a missing wait shows as stale data.
#include <time.h>

#include <algorithm>
#include <vector>

#include "machine.h"

namespace machine {

static auto &streams = *new std::vector<Stream *>;

Stream *create_stream(Device *device, bool blocking) {
    streams.erase(std::remove_if(streams.begin(), streams.end(), [](Stream *s) { return !s->alive(); }), streams.end());
    streams.push_back(new Stream(device));
    streams.back()->blocking = blocking;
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

static void push(Stream *stream, std::function<bool()> work) {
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

void enqueue(Stream *stream, std::function<bool()> work) {
    follow_blocking_streams(stream);
    push(stream, std::move(work));
}

// Every third poll runs half of what is left.
static int poll(Stream *stream, uint64_t position) {
    counter("polls")++;
    if (stream->finished < position && ++stream->polls % 3 == 0) run_to(stream, (stream->finished + position + 1) / 2);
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
    for (uint64_t position = stream->issued; !stream->device->fault && !run_to(stream, position);) Lock::pause();
    return stream->device->fault;
}

int synchronize(Device *device) {
    for (Stream *stream : std::vector<Stream *>(streams))
        if (stream->device == device && stream->alive()) synchronize(stream);
    return device->fault;
}

int record(Event *event, Stream *stream) {
    event->use("an event");
    if (event->device != stream->device) return INVALID_HANDLE;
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

static int use_word(Stream *stream, uintptr_t address, std::function<bool(uint32_t *)> use) {
    if (profile("jetson")) return NOT_SUPPORTED;
    Region *region = find(address);
    if (!region || !region->covers(address, 4)) return INVALID_VALUE;
    enqueue(stream, [=] {
        if (find(address) != region) misuse("a word was freed while a stream was using it");
        return use((uint32_t *)(region->bytes + (address - region->base)));
    });
    return OK;
}

int wait_for(Stream *stream, uintptr_t address, uint32_t value) {
    auto has_reached = [=](uint32_t *word) { return int32_t(__atomic_load_n(word, __ATOMIC_ACQUIRE) - value) >= 0; };
    return use_word(stream, address, has_reached);
}

int write(Stream *stream, uintptr_t address, uint32_t value) {
    return use_word(stream, address, [=](uint32_t *word) { return __atomic_store_n(word, value, __ATOMIC_RELEASE), true; });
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
    const char *direction = !on_device(to) ? "downloaded" : on_device(from) ? "device-copied" : "uploaded";
    counter(direction) += rows.width * rows.rows;
    counter("copies")++;
    if (!to || !from) counter("pageable-copies")++;
    // A pageable source is read at once, and a pageable target is waited for.
    std::vector<char> kept;
    if (!from) kept.assign((char *)rows.from, (char *)rows.from + reach(rows.from_pitch, rows));
    enqueue(stream, [=, device = stream->device, kept = std::move(kept)]() mutable {
        if (!from) rows.from = (uintptr_t)kept.data();
        return run_copy(device, rows, to, from);
    });
    return to ? OK : synchronize(stream);
}

int blocking_copy(Device *device, uintptr_t to, uintptr_t from, size_t len) {
    if (int code = copy(device->default_stream, {to, len, from, len, len, 1})) return code;
    Region *target = find(to), *source = find(from);
    bool finishes = device->blocking_copies_finish || !on_device(target) || target->blocking_copies_finish ||
                    (source && (source->on_host() || source->blocking_copies_finish));
    return finishes ? synchronize(device->default_stream) : OK;
}

}  // namespace machine
