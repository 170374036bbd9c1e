/* Stands in for libcupti.so.13. Tests launch work with simRun, and it comes back in buffers.
 *
 * With REAL_HEADERS defined it only checks, as it compiles, that these layouts are CUPTI's own.
 */
#include "machine.h"
#include <pthread.h>
#include <stddef.h>
#include <time.h>

typedef struct { unsigned kind, config[3]; u64 start, end, completed; unsigned deviceId, contextId, streamId, launch[11]; u64 grid; const char *name; } Kernel;
typedef struct { unsigned kind; unsigned char copyKind, srcKind, dstKind, flags; u64 bytes, start, end; unsigned deviceId, contextId, streamId; } Copy;
typedef union { unsigned kind; Kernel kernel; Copy copy; } Record;

#ifdef REAL_HEADERS
#include <cupti_activity.h>
#define SAME(ours, theirs, field) _Static_assert(offsetof(ours, field) == offsetof(theirs, field), #field);
#define TIMED(ours, theirs) SAME(ours, theirs, start) SAME(ours, theirs, end) SAME(ours, theirs, deviceId) SAME(ours, theirs, streamId)
#define DIRECTED(theirs) TIMED(Copy, theirs) SAME(Copy, theirs, bytes) SAME(Copy, theirs, copyKind) SAME(Copy, theirs, srcKind) SAME(Copy, theirs, dstKind)
TIMED(Kernel, KERNEL) SAME(Kernel, KERNEL, name) DIRECTED(MEMCPY) DIRECTED(MEMCPYPTOP) TIMED(Copy, MEMSET) SAME(Copy, MEMSET, bytes)
#else

static void (*requested)(void **, size_t *, size_t *), (*completed)(void *, unsigned, void *, size_t, size_t);
static Record *buffer;
static size_t room, used, dropped;
static pthread_mutex_t launching = PTHREAD_MUTEX_INITIALIZER;
static u64 enabled, ticks_per_ns = 1;
static int subscribed;

static u64 now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (time.tv_sec * 1000000000ULL + time.tv_nsec) * ticks_per_ns;
}

static u64 *end_of(Record *record) { return record->kind == 10 ? &record->kernel.end : &record->copy.end; }

int cuptiGetResultString(int code, const char **out) { *out = "CUPTI_ERROR_SIMULATED"; return 0; }
int cuptiGetTimestamp(u64 *out) { *out = now(); return 0; }
int cuptiSubscribe(void **handle, void *callback, void *data) { return subscribed ? 39 : (subscribed = 1, 0); }
int cuptiUnsubscribe(void *handle) { return subscribed = 0; }
int cuptiActivityRegisterCallbacks(void *lend, void *take) { requested = lend, completed = take; return 0; }
int cuptiActivityEnable(int kind) { int code = enter(__func__, kind); if (!code) enabled |= 1ULL << kind; return code; }
int cuptiActivityDisable(int kind) { enabled &= ~(1ULL << kind); return 0; }
int cuptiActivityGetNumDroppedRecords(void *context, unsigned stream, size_t *out) { *out = dropped, dropped = 0; return 0; }

int cuptiActivityGetNextRecord(Record *first, size_t bytes, Record **record) {
    *record = *record ? *record + 1 : first;
    return (char *)*record < (char *)first + bytes ? 0 : 12;
}

int cuptiActivityFlushAll(unsigned forced) {
    for (size_t i = 0; i < used; i++) {
        if (*end_of(&buffer[i]) <= now()) continue;
        if (!forced) return 0;
        *end_of(&buffer[i]) = 0;
    }
    if (buffer) completed(NULL, 0, buffer, room, used * sizeof(Record));
    buffer = NULL, used = 0;
    return 0;
}

/* For tests, through ctypes. Times are in microseconds from the first call since tracing began. */
void simSpeedUpClock(int factor) { ticks_per_ns = factor; }
int simIsTracing(void) { return enabled != 0; }

void simRun(int kind, int device, int stream, u64 start, u64 length, const char *name, int pageable) {
    static u64 origin;
    size_t most;
    if (!(enabled >> kind & 1)) return;
    pthread_mutex_lock(&launching); /* as the real one, it calls back with its lock held */
    if (buffer && (used + 1) * sizeof(Record) > room) completed(NULL, 0, buffer, room, used * sizeof(Record)), buffer = NULL, used = 0;
    else if (!buffer) origin = now();
    if (!buffer) requested((void **)&buffer, &room, &most);
    u64 from = origin + start * 1000 * ticks_per_ns, to = from + length * 1000 * ticks_per_ns;
    if (!buffer) dropped++;
    else if (kind == 10) buffer[used++].kernel = (Kernel){kind, .start = from, .end = to, .deviceId = device, .streamId = stream, .name = strdup(name)};
    else buffer[used++].copy = (Copy){kind, 1, pageable ? 1 : 2, 3, 0, 4096, from, to, device, 1, stream};
    pthread_mutex_unlock(&launching);
}

void simRunMany(int count) { while (count--) simRun(10, 0, 7, 0, 1, "k", 0); }
void simRunInterrupted(int count) { raise(SIGINT), simRunMany(count); }

/* Another profiler, which frees whatever buffer it is handed, as JAX's does. */
static void lend_from_heap(void **lent, size_t *size, size_t *most) { *lent = malloc(*size = 32768), *most = 0; }
static void take_and_free(void *context, unsigned stream, void *lent, size_t size, size_t bytes) { free(lent); }
void simStartProfiler(void) { cuptiActivityRegisterCallbacks(lend_from_heap, take_and_free), cuptiActivityEnable(10); }
void simStopProfiler(void) { cuptiActivityDisable(10), cuptiActivityFlushAll(1); }
#endif
