/* A stand-in for libnvidia-ml.so.1. Every call reads "key value" lines from the file `cards` beside
 * this library, so a test can change the machine under any process of any user. See nvml.py. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, TIMEOUT = 10, HANG = -1 };
enum { SYSTEM = -1, SLICES = 100 }; /* slice s of card c is device (c + 1) * SLICES + s */

typedef unsigned long long u64;
typedef struct { unsigned pid; u64 memory; unsigned instance, compute_instance; } process;
typedef struct { void *device; u64 type, data; unsigned instance, compute_instance; } event;

static __thread char state[1 << 16];

static void load(void) {
    static __thread char path[4096];
    if (!*path) {
        Dl_info self;
        dladdr((void *)load, &self);
        int folder = strrchr(self.dli_fname, '/') - self.dli_fname;
        snprintf(path, sizeof path, "%.*s/cards", folder, self.dli_fname);
    }
    int file = open(path, O_RDONLY);
    ssize_t size = file < 0 ? 0 : read(file, state, sizeof state - 1);
    state[size < 0 ? 0 : size] = 0;
    if (file >= 0) close(file);
}

static char *field(int device, const char *key) {
    char line[128];
    snprintf(line, sizeof line, "\n%d.%s ", device, key);
    char *found = strstr(state, line);
    return found ? found + strlen(line) : NULL;
}

static long long number(int device, const char *key) {
    char *value = field(device, key);
    return value ? atoll(value) : 0;
}

static int text(int device, const char *key, char *out, unsigned size) {
    char *value = field(device, key);
    if (!value) return UNSUPPORTED;
    snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
    return OK;
}

/* The error that the test asked of this call or of the whole device; blocks while that is HANG. */
static int fault(int device, const char *call) {
    for (;; usleep(50000)) {
        load();
        int code = *state ? number(SYSTEM, "all") : 9;
        if (!code) code = number(device, call);
        if (!code) code = number(device < SLICES ? device : device / SLICES - 1, "all");
        if (code != HANG) return code;
    }
}

#define DEVICE ((int)(intptr_t)handle - 1)
#define HANDLE(device) ((void *)(intptr_t)((device) + 1))
#define CHECK(device) do { int code = fault(device, __func__); if (code) return code; } while (0)
#define NEED(key) do { CHECK(DEVICE); if (!field(DEVICE, key)) return UNSUPPORTED; } while (0)
#define GETTER(name, type, key) \
    int name(void *handle, type *out) { NEED(key); *out = number(DEVICE, key); return OK; }

const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlInitWithFlags(unsigned flags) { CHECK(SYSTEM); return OK; }
int nvmlShutdown(void) { return OK; }

int nvmlSystemGetDriverVersion(char *out, unsigned size) { CHECK(SYSTEM); return text(SYSTEM, "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(int *out) { CHECK(SYSTEM); *out = number(SYSTEM, "cuda"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { CHECK(SYSTEM); *out = number(SYSTEM, "count"); return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) {
    CHECK(index);
    *out = HANDLE(index);
    return field(index, "uuid") ? OK : INVALID;
}

int nvmlDeviceGetUUID(void *handle, char *out, unsigned size) { CHECK(DEVICE); return text(DEVICE, "uuid", out, size); }
int nvmlDeviceGetName(void *handle, char *out, unsigned size) { CHECK(DEVICE); return text(DEVICE, "name", out, size); }

GETTER(nvmlDeviceGetPowerUsage, unsigned, "power")
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit")
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, u64, "throttle")
GETTER(nvmlDeviceGetComputeMode, unsigned, "compute_mode")
GETTER(nvmlDeviceGetPersistenceMode, unsigned, "persistence")
GETTER(nvmlDeviceGetMaxMigDeviceCount, unsigned, "slices")

int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    NEED("capability");
    sscanf(field(DEVICE, "capability"), "%d %d", major, minor);
    return OK;
}

int nvmlDeviceGetUtilizationRates(void *handle, unsigned out[2]) {
    NEED("utilisation");
    out[0] = number(DEVICE, "utilisation");
    out[1] = number(DEVICE, "memory_utilisation");
    return OK;
}

int nvmlDeviceGetTemperature(void *handle, unsigned sensor, unsigned *out) {
    NEED("temperature");
    *out = number(DEVICE, "temperature");
    return OK;
}

int nvmlDeviceGetTotalEccErrors(void *handle, unsigned uncorrected, unsigned aggregate, u64 *out) {
    NEED("ecc_errors");
    *out = uncorrected ? number(DEVICE, "ecc_errors") : 0;
    return OK;
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending) {
    NEED("slices");
    *current = *pending = 1;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(void *handle, unsigned slot, void **out) {
    NEED("slices");
    int slice = (DEVICE + 1) * SLICES + slot;
    *out = HANDLE(slice);
    return field(slice, "uuid") ? OK : NOT_FOUND;
}

/* As in the real driver, a process leaves the list when it exits, unless it was set to linger. */
static unsigned list(int device, process out[256]) {
    unsigned count = 0, pid, linger;
    u64 memory;
    int used;
    for (char *at = field(device, "processes"); at && *at != '\n' && count < 256; at += used) {
        if (sscanf(at, "%u:%llu:%u,%n", &pid, &memory, &linger, &used) < 3) break;
        if (linger || !kill(pid, 0) || errno == EPERM) out[count++] = (process){pid, memory, -1, -1};
    }
    return count;
}

static int processes(int device, unsigned *count, process *out) {
    process found[256];
    unsigned room = *count;
    *count = list(device, found);
    if (*count > room) return TOO_SMALL;
    if (*count) memcpy(out, found, *count * sizeof *out);
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, process *out) {
    NEED("processes");
    return processes(DEVICE, count, out);
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *handle, unsigned *count, process *out) {
    NEED("processes");
    return processes(DEVICE, count, out);
}

int nvmlDeviceGetMemoryInfo(void *handle, u64 out[3]) {
    NEED("memory_total");
    process found[256];
    u64 used = number(DEVICE, "memory_used");
    for (unsigned left = list(DEVICE, found); left--;) used += found[left].memory;
    out[0] = number(DEVICE, "memory_total");
    out[1] = used < out[0] ? out[0] - used : 0;
    out[2] = used;
    return OK;
}

/* Like the real one, an event set hears only of registered cards, and only of later events. */
typedef struct { long long next; char watched[SLICES]; } event_set;

int nvmlEventSetCreate(event_set **out) {
    CHECK(SYSTEM);
    *out = calloc(1, sizeof **out);
    (*out)->next = number(SYSTEM, "xids");
    return OK;
}

int nvmlDeviceRegisterEvents(void *handle, u64 types, event_set *set) {
    CHECK(DEVICE);
    set->watched[DEVICE] = (types & 8) != 0;
    return OK;
}

int nvmlEventSetWait_v2(event_set *set, event *out, unsigned milliseconds) {
    CHECK(SYSTEM);
    while (set->next < number(SYSTEM, "xids")) {
        char key[32];
        int device, xid;
        snprintf(key, sizeof key, "xid%lld", set->next++);
        sscanf(field(SYSTEM, key), "%d %d", &device, &xid);
        if (set->watched[device]) {
            *out = (event){HANDLE(device), 8, xid, -1, -1};
            return OK;
        }
    }
    usleep(milliseconds * 1000);
    return TIMEOUT;
}
