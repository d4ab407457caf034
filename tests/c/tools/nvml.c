/* A mock for libnvidia-ml.so.1 that lacks most calls: GPUs 0 and 1 have an NVLink, and 2 and 3 share a switch.
 * ranks: none
 */
#include <stdio.h>

typedef struct { char short_id[16]; unsigned numbers[5]; char id[32]; } Pci;
enum { NOT_SUPPORTED = 3 };

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 4, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { return *gpu = index, 0; }
int nvmlDeviceGetName(long gpu, char *name, unsigned size) { return snprintf(name, size, "Card <%ld>", gpu), 0; }
int nvmlDeviceGetPciInfo_v3(long gpu, Pci *pci) { return sprintf(pci->id, "00000000:A%ld:00.0", gpu), 0; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) { return *milliwatts = 71500, gpu ? NOT_SUPPORTED : 0; }
int nvmlDeviceGetMemoryInfo(long gpu, unsigned long long *bytes) { return bytes[0] = 16ull << 30, 0; }
int nvmlDeviceGetBAR1MemoryInfo(long gpu, unsigned long long *bytes) { return bytes[0] = gpu ? 16ull << 30 : 256 << 20, 0; }
int nvmlDeviceGetNvLinkState(long gpu, unsigned link, unsigned *up) { return *up = link == 1, link < 4 ? 0 : NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemoteDeviceType(long gpu, unsigned link, unsigned *type) { return *type = gpu < 2 ? 0 : 2, 0; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(long gpu, unsigned link, Pci *pci) { return nvmlDeviceGetPciInfo_v3(gpu ^ 1, pci); }
int nvmlDeviceGetP2PStatus(long gpu, long peer, unsigned kind, unsigned *status) { return *status = (gpu ^ peer) != 1, 0; }
