// Stream capture, by the rules in cuda.h's text on cuThreadExchangeStreamCaptureMode and cuStreamIsCapturing.
#include <algorithm>
#include <utility>

#include "machine.h"

namespace machine {

static auto &captures = *new std::vector<Capture *>;
static thread_local int thread_mode = GLOBAL;

static int invalidate(int code, std::function<bool(Capture *)> conflicts) {
    int result = OK;
    for (Capture *capture : captures)
        if (capture->stream->alive() && conflicts(capture)) capture->invalidated = true, result = code;
    return result;
}

static bool is_legacy(Stream *stream) { return stream == stream->device->default_stream; }

static bool blocks(Capture *capture, Stream *stream) {
    return is_legacy(stream) && capture->stream->device == stream->device && capture->stream->blocking;
}

int exchange_mode(int *mode) {
    if (*mode < GLOBAL || *mode > RELAXED) return INVALID_VALUE;
    std::swap(*mode, thread_mode);
    return OK;
}

int begin_capture(Stream *stream, int mode) {
    if (is_legacy(stream)) return CAPTURE_UNSUPPORTED;
    if (stream->capture) return ILLEGAL_STATE;
    captures.push_back(stream->capture = new Capture{stream, mode, std::this_thread::get_id()});
    return OK;
}

int end_capture(Stream *stream, Capture **graph) {
    Capture *capture = stream->capture;
    if (!capture) return ILLEGAL_STATE;
    if (capture->mode != RELAXED && capture->thread != std::this_thread::get_id()) return CAPTURE_WRONG_THREAD;
    captures.erase(std::find(captures.begin(), captures.end(), capture));
    stream->capture = nullptr;
    *graph = capture->invalidated ? nullptr : capture;
    return *graph ? OK : CAPTURE_INVALIDATED;
}

int capture_status(Stream *stream, int *status) {
    for (Capture *capture : captures)
        if (blocks(capture, stream)) return CAPTURE_IMPLICIT;
    *status = !stream->capture ? 0 : stream->capture->invalidated ? 2 : 1;
    return OK;
}

int launch(Stream *stream, Capture *graph) {
    if (graph->stream->runs_unasked) keep_running(stream);
    for (const Work &work : graph->work) enqueue(stream, work);
    return OK;
}

int check_unsafe_call() {
    return invalidate(CAPTURE_UNSUPPORTED, [](Capture *capture) {
        if (thread_mode == RELAXED || capture->mode == RELAXED) return false;
        return capture->thread == std::this_thread::get_id() || (thread_mode == GLOBAL && capture->mode == GLOBAL);
    });
}

int check_work(Stream *stream) {
    if (stream->capture && stream->capture->invalidated) return CAPTURE_INVALIDATED;
    return invalidate(CAPTURE_IMPLICIT, [=](Capture *capture) { return blocks(capture, stream); });
}

int check_wait(Stream *stream) {
    if (stream->capture) return stream->capture->invalidated = true, CAPTURE_UNSUPPORTED;
    int code = check_work(stream);
    return code ? code : check_unsafe_call();
}

int check_wait(Event *event) {
    if (event->capture) return event->capture->invalidated = true, CAPTURED_EVENT;
    return check_unsafe_call();
}

int check_wait(Device *device) {
    return invalidate(CAPTURE_UNSUPPORTED, [=](Capture *capture) { return capture->stream->device == device; });
}

}  // namespace machine
