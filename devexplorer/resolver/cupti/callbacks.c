/* CUPTI's two buffer callbacks. hatch_build.py compiles this file, and callbacks.py loads it.
 *
 * CUPTI calls them while it holds a lock that every launch needs. One written in Python would wait
 * there for the GIL, and so hang the process as soon as a thread launched work while holding the
 * GIL.
 *
 * A profiler that starts during a trace is handed the buffers that are out, and JAX's frees them
 * as its own. So they come from malloc, and what is known of them is kept apart from them.
 */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#define BUFFER_BYTES 0x10000 /* JAX's profiler reuses one as 32 KiB, so never less than that */
#define MAX_BUFFERS 0x20000

typedef struct {
    uint8_t *_Atomic address;
    atomic_size_t returned; /* 0 while the buffer is out; then one more than the bytes used */
} Slot;

/* Python reads and writes these. The prefix keeps them apart from other libraries' names. */
const size_t dx_buffer_bytes = BUFFER_BYTES, dx_max_buffers = MAX_BUFFERS;
atomic_size_t dx_requested, dx_allowed;
Slot dx_slots[MAX_BUFFERS];

/* Gives a new buffer, or none once dx_allowed are given: CUPTI then drops its records. */
void dx_buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records) {
    size_t n = atomic_fetch_add(&dx_requested, 1);
    *buffer = n < dx_allowed ? malloc(BUFFER_BYTES) : NULL;
    *size = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
    if (*buffer) dx_slots[n].address = *buffer;
}

/* Marks a buffer as returned, unless it is another profiler's. */
void dx_buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    (void)context, (void)stream, (void)size;
    size_t requested = dx_requested, allowed = dx_allowed;
    /* The newest first, since malloc reuses an address that another profiler has freed. */
    for (size_t n = requested < allowed ? requested : allowed; buffer && n--;) {
        if (dx_slots[n].address == buffer) {
            dx_slots[n].returned = used + 1;
            return;
        }
    }
}
