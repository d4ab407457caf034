// As much of libnvidia-ml.so.1 as says whether NVLink joins two GPUs, which it does under the profile `nvlink`.
#include <cstdlib>
#include <cstring>

#define API extern "C" __attribute__((visibility("default")))

enum { SUCCESS = 0, NOT_FOUND = 6, NVLINK = 2, STATUS_OK = 0, STATUS_NOT_SUPPORTED = 5 };

API int nvmlInit_v2() { return SUCCESS; }
API int nvmlShutdown() { return SUCCESS; }

API int nvmlDeviceGetHandleByUUID(const char *uuid, long *device) {
    static const char START[] = "GPU-6d6f636b-2d67-7075-2d64-65766963653";  // "mock-gpu-device", and half a digit.
    if (strlen(uuid) != sizeof START || strncmp(uuid, START, sizeof START - 1)) return NOT_FOUND;
    return *device = uuid[sizeof START - 1], SUCCESS;
}

API int nvmlDeviceGetP2PStatus(long, long, int capability, int *status) {
    const char *profile = getenv("MOCK_GPU_PROFILE");
    *status = capability != NVLINK || (profile && strstr(profile, "nvlink")) ? STATUS_OK : STATUS_NOT_SUPPORTED;
    return SUCCESS;
}
