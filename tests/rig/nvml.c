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
enum { COMPUTE = 1, GRAPHICS = 2 };
enum { SYSTEM = -1, SLICES = 100 }; /* slice s of card c is device (c + 1) * SLICES + s */

typedef unsigned long long u64;
typedef struct { unsigned pid; u64 memory; unsigned instance, compute_instance; } process;
typedef struct { unsigned pid; u64 time; unsigned use, memory, encoder, decoder; } process_use;
typedef struct { unsigned id, scope; long long time, latency; unsigned type, status; u64 value; } field_value;
typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2;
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
GETTER(nvmlDeviceGetBrand, unsigned, "brand")
GETTER(nvmlDeviceGetNumaNodeId, unsigned, "numa_node")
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

int nvmlDeviceGetFieldValues(void *handle, int count, field_value *out) {
    CHECK(DEVICE);
    for (; count--; out++) {
        out->status = out->id == 230 && field(DEVICE, "needs_reset") ? OK : UNSUPPORTED;
        out->value = number(DEVICE, "needs_reset");
    }
    return OK;
}

/* As in the real driver, a process leaves the list when it exits, unless it was set to linger. */
static unsigned list(int device, unsigned kinds, process out[256], unsigned uses[256]) {
    unsigned count = 0, pid, linger, kind, use;
    u64 memory;
    int used;
    for (char *at = field(device, "processes"); at && *at != '\n' && count < 256; at += used) {
        if (sscanf(at, "%u:%llu:%u:%u:%u,%n", &pid, &memory, &linger, &kind, &use, &used) < 5) break;
        if (!(kind & kinds) || !(linger || !kill(pid, 0) || errno == EPERM)) continue;
        if (uses) uses[count] = use;
        out[count++] = (process){pid, memory, -1, -1};
    }
    return count;
}

static int processes(int device, unsigned kinds, unsigned *count, process *out) {
    process found[256];
    unsigned room = *count;
    *count = list(device, kinds, found, NULL);
    if (*count > room) return TOO_SMALL;
    if (*count) memcpy(out, found, *count * sizeof *out);
    return OK;
}

#define LISTER(name, kinds) \
    int name(void *handle, unsigned *count, process *out) { NEED("processes"); return processes(DEVICE, kinds, count, out); }

LISTER(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE)
LISTER(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE)
LISTER(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS)
LISTER(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS)

/* Only processes that used the card have a sample. */
int nvmlDeviceGetProcessUtilization(void *handle, process_use *out, unsigned *count, u64 since) {
    NEED("processes");
    if (!out) return *count = 256, TOO_SMALL;
    process found[256];
    unsigned uses[256];
    *count = 0;
    for (unsigned left = list(DEVICE, COMPUTE | GRAPHICS, found, uses); left--;)
        if (uses[left]) out[(*count)++] = (process_use){found[left].pid, since + 1, uses[left]};
    return *count ? OK : NOT_FOUND;
}

static memory_v2 memory(int device) {
    process found[256];
    memory_v2 of = {0, number(device, "memory_total"), number(device, "memory_reserved"), 0, number(device, "memory_used")};
    for (unsigned left = list(device, COMPUTE | GRAPHICS, found, NULL); left--;) of.used += found[left].memory;
    of.free = of.used + of.reserved < of.total ? of.total - of.used - of.reserved : 0;
    return of;
}

int nvmlDeviceGetMemoryInfo_v2(void *handle, memory_v2 *out) {
    NEED("memory_total");
    *out = memory(DEVICE);
    return OK;
}

/* This version counts the driver's own memory as used. */
int nvmlDeviceGetMemoryInfo(void *handle, u64 out[3]) {
    NEED("memory_total");
    memory_v2 of = memory(DEVICE);
    out[0] = of.total;
    out[1] = of.free;
    out[2] = of.used + of.reserved;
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
