// The calls to which CUDA and HIP give one meaning. The including file defines NAME, to choose between the two
// names of each, and `with_driver` and `with_device`, which take the lock and do the vendor's checks.

#define API extern "C" __attribute__((visibility("default")))
#define DRIVER_CALL(name, parameters, result) \
    API int name parameters { return with_driver([&]() -> int { return result; }); }
#define DEVICE_CALL(name, parameters, result) \
    API int name parameters { return with_device([&]([[maybe_unused]] Device *gpu) -> int { return result; }); }
#define CHECKED_CALL(name, parameters, check, result) \
    DEVICE_CALL(name, parameters, [&] { int code = check; return code ? code : (result); }())
// One that a capture forbids, unless the thread's mode allows it.
#define UNSAFE_CALL(name, parameters, result) CHECKED_CALL(name, parameters, check_unsafe_call(), result)
// One that queues work on its parameter `stream`.
#define STREAM_CALL(name, parameters, result) \
    CHECKED_CALL(name, parameters, check_work(stream = stream_of(gpu, stream)), result)

DRIVER_CALL(NAME(cuDeviceGetCount, hipGetDeviceCount), (int *count), (*count = device_count(), OK))
DRIVER_CALL(NAME(cuDeviceGetName, hipDeviceGetName), (char *name, int len, int ordinal), describe(ordinal, name, len))
DRIVER_CALL(NAME(cuDeviceGetUuid, hipDeviceGetUuid), (char *bytes, int ordinal), uuid(ordinal, bytes))
DRIVER_CALL(NAME(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId), (char *text, int len, int ordinal), bus_id(ordinal, text, len))
DRIVER_CALL(NAME(cuDeviceTotalMem_v2, hipDeviceTotalMem), (size_t *total, int ordinal),
            memory_info(device(ordinal), nullptr, total))
DRIVER_CALL(NAME(cuDeviceCanAccessPeer, hipDeviceCanAccessPeer), (int *can, int a, int b),
            device(a) && device(b) ? (*can = can_reach(device(a)->number, device(b)->number), OK) : INVALID_DEVICE)

DEVICE_CALL(NAME(cuMemGetInfo_v2, hipMemGetInfo), (size_t *free, size_t *total), memory_info(gpu, free, total))
UNSAFE_CALL(NAME(cuMemAlloc_v2, hipMalloc), (uintptr_t *address, size_t size), allocate(gpu, DEVICE, size, address))
UNSAFE_CALL(NAME(cuMemAllocManaged, hipMallocManaged), (uintptr_t *address, size_t size, unsigned),
            allocate(gpu, MANAGED, size, address))
UNSAFE_CALL(NAME(cuMemFree_v2, hipFree), (uintptr_t address), release(address, false))
UNSAFE_CALL(NAME(cuMemHostAlloc, hipHostMalloc), (uintptr_t *address, size_t size, unsigned),
            allocate(gpu, PINNED, size, address))
UNSAFE_CALL(NAME(cuMemFreeHost, hipHostFree), (uintptr_t address), release(address, true))
UNSAFE_CALL(NAME(cuMemHostRegister_v2, hipHostRegister), (uintptr_t address, size_t size, unsigned), pin(gpu, address, size))
UNSAFE_CALL(NAME(cuMemHostUnregister, hipHostUnregister), (uintptr_t address), unpin(address))
DEVICE_CALL(NAME(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer), (uintptr_t *mapped, uintptr_t host, unsigned),
            find(host) && find(host)->on_host() ? (*mapped = host, OK) : INVALID_VALUE)
DRIVER_CALL(NAME(cuMemGetAddressRange_v2, hipMemGetAddressRange), (uintptr_t *base, size_t *size, uintptr_t address),
            find(address) ? (*base = find(address)->base, *size = find(address)->size, OK) : NOT_FOUND)
DEVICE_CALL(NAME(cuIpcGetMemHandle, hipIpcGetMemHandle), (IpcHandle *handle, uintptr_t address),
            export_memory(address, handle))
UNSAFE_CALL(NAME(cuIpcOpenMemHandle, hipIpcOpenMemHandle), (uintptr_t *address, IpcHandle handle, unsigned flags),
            flags == IMPORT_FLAGS ? import_memory(gpu, handle, address) : INVALID_VALUE)
UNSAFE_CALL(NAME(cuIpcCloseMemHandle, hipIpcCloseMemHandle), (uintptr_t address), close_import(address))
CHECKED_CALL(NAME(cuMemcpy, hipMemcpy), (uintptr_t to, uintptr_t from, size_t len), check_wait(gpu->default_stream),
             blocking_copy(gpu, to, from, len))
CHECKED_CALL(NAME(cuMemsetD8_v2, hipMemset), (uintptr_t to, unsigned char byte, size_t len),
             check_wait(gpu->default_stream), blocking_set(gpu, to, byte, len))
#ifndef OLD_CUDA
DEVICE_CALL(NAME(cuMemAllocAsync, hipMallocAsync), (uintptr_t *address, size_t size, Stream *),
            allocate(gpu, POOL, size, address))
DEVICE_CALL(NAME(cuMemFreeAsync, hipFreeAsync), (uintptr_t address, Stream *), release(address, false))
#endif

CHECKED_CALL(NAME(cuCtxSynchronize, hipDeviceSynchronize), (), check_wait(gpu), synchronize(gpu))
DEVICE_CALL(NAME(cuCtxGetStreamPriorityRange, hipDeviceGetStreamPriorityRange), (int *lowest, int *highest),
            (*lowest = 0, *highest = -1, OK))
DEVICE_CALL(NAME(cuStreamCreate, hipStreamCreateWithFlags), (Stream **stream, unsigned flags),
            (*stream = create_stream(gpu, !flags), OK))
DEVICE_CALL(NAME(cuStreamCreateWithPriority, hipStreamCreateWithPriority), (Stream **stream, unsigned flags, int priority),
            (*stream = create_stream(gpu, !flags, priority < 0 ? -1 : 0), OK))
DEVICE_CALL(NAME(cuStreamGetPriority, hipStreamGetPriority), (Stream *stream, int *priority),
            (*priority = stream_of(gpu, stream)->priority, OK))
DEVICE_CALL(NAME(cuStreamDestroy_v2, hipStreamDestroy), (Stream *stream), destroy(stream))
DEVICE_CALL(NAME(cuStreamGetFlags, hipStreamGetFlags), (Stream *stream, unsigned *flags),
            (*flags = !stream_of(gpu, stream)->blocking, OK))
CHECKED_CALL(NAME(cuStreamQuery, hipStreamQuery), (Stream *stream), check_wait(stream_of(gpu, stream)),
             query(stream_of(gpu, stream)))
CHECKED_CALL(NAME(cuStreamSynchronize, hipStreamSynchronize), (Stream *stream), check_wait(stream_of(gpu, stream)),
             synchronize(stream_of(gpu, stream)))
STREAM_CALL(NAME(cuStreamWaitEvent, hipStreamWaitEvent), (Stream *stream, Event *event, unsigned),
            wait_for(stream, event))
STREAM_CALL(NAME(cuStreamWaitValue32, hipStreamWaitValue32), (Stream *stream, uintptr_t address, uint32_t value, unsigned),
            wait_for(stream, address, value))
DEVICE_CALL(NAME(cuEventCreate, hipEventCreateWithFlags), (Event **event, unsigned flags),
            (*event = create_event(gpu, !(flags & 2)), OK))
DEVICE_CALL(NAME(cuEventDestroy_v2, hipEventDestroy), (Event *event), destroy(event))
STREAM_CALL(NAME(cuEventRecord, hipEventRecord), (Event *event, Stream *stream), record(event, stream))
CHECKED_CALL(NAME(cuEventQuery, hipEventQuery), (Event *event), check_wait(event), query(event))
DEVICE_CALL(NAME(cuEventElapsedTime, hipEventElapsedTime), (float *time, Event *start, Event *end), elapsed(time, start, end))

DRIVER_CALL(NAME(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode), (int *mode), exchange_mode(mode))
DEVICE_CALL(NAME(cuStreamBeginCapture_v2, hipStreamBeginCapture), (Stream *stream, int mode),
            begin_capture(stream_of(gpu, stream), mode))
DEVICE_CALL(NAME(cuStreamEndCapture, hipStreamEndCapture), (Stream *stream, Capture **graph),
            end_capture(stream_of(gpu, stream), graph))
DEVICE_CALL(NAME(cuStreamIsCapturing, hipStreamIsCapturing), (Stream *stream, int *status),
            capture_status(stream_of(gpu, stream), status))
DEVICE_CALL(NAME(cuGraphInstantiate, hipGraphInstantiate), (Capture **executable, Capture *graph), (*executable = graph, OK))
STREAM_CALL(NAME(cuGraphLaunch, hipGraphLaunch), (Capture *graph, Stream *stream), launch(stream, graph))

UNSAFE_CALL(NAME(cuModuleLoadData, hipModuleLoadData), (Module **module, const char *image), load(gpu, image, module))
UNSAFE_CALL(NAME(cuModuleUnload, hipModuleUnload), (Module *module), unload(module))
DEVICE_CALL(NAME(cuModuleGetFunction, hipModuleGetFunction), (Function **function, Module *module, const char *name),
            find_function(module, name, function))
STREAM_CALL(NAME(cuLaunchKernel, hipModuleLaunchKernel),
            (Function *function, unsigned x, unsigned y, unsigned, unsigned threads, unsigned, unsigned, unsigned,
             Stream *stream, void **, void **options),
            options[4] == (void *)NAME(0, 3) ? launch(stream, function, x, y, threads, options) : INVALID_VALUE)
