// A STAND-IN for libnvidia-ml.so.1, with one GPU. Its state is the first line of the file $STAND_IN_GPU:
// SM clock, throttle reasons, temperature, memory in use, utilization, the pid of a program that draws (or 0),
// and the pids of those that compute.
// It has no function that sets anything, so a caller that tried would fail.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 3, TOO_SMALL = 7, RESERVED_BYTES = 500000000 };
static unsigned long long state[16];
static int fields;

static unsigned long long field(int index) {
    FILE *file = fopen(getenv("STAND_IN_GPU"), "r");
    for (fields = 0; fields < 16 && fscanf(file, "%llu", &state[fields]) == 1;) fields++;
    fclose(file);
    return state[index];
}

int nvmlInitWithFlags(int flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { return *handle = state, 0; }
int nvmlDeviceGetName(void *gpu, char *name, unsigned size) { return strcpy(name, "Synthetic GPU"), 0; }
int nvmlDeviceGetClockInfo(void *gpu, int kind, unsigned *mhz) { return kind == 1 ? *mhz = field(0), 0 : NOT_SUPPORTED; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *gpu, unsigned long long *bits) { return *bits = field(1), 0; }
int nvmlDeviceGetTemperature(void *gpu, int sensor, unsigned *degrees) { return *degrees = field(2), 0; }
int nvmlDeviceGetMemoryInfo(void *gpu, unsigned long long *total_free_used) { return total_free_used[2] = field(3) + RESERVED_BYTES, 0; }
int nvmlDeviceGetMemoryInfo_v2(void *gpu, unsigned long long *version_total_reserved_free_used) {
    return version_total_reserved_free_used[4] = field(3), 0;
}
int nvmlDeviceGetUtilizationRates(void *gpu, unsigned *rates) { return rates[0] = field(4), 0; }

struct user { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };

static int list_users(int first, unsigned found, unsigned *count, struct user *users) {
    unsigned room = *count;
    *count = found;
    if (found > room) return TOO_SMALL;
    for (unsigned at = 0; at < found; at++) users[at].pid = state[first + at];
    return 0;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *gpu, unsigned *count, struct user *users) {
    return list_users(5, field(5) != 0, count, users);
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct user *users) {
    field(0);
    return list_users(6, fields - 6, count, users);
}
