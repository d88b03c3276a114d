/* The cases' buffers, and access to them wherever they are. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "../../harness.h"
#include "../gpu.h"

/* The kinds of memory. The first two are symmetric. */
enum { HOST_HEAP, GPU_HEAP, HOST_OWN, GPU_OWN, KINDS, HEAPS = HOST_OWN };
#define EACH(kind, end) for (int kind = 0; kind < (end); kind++)

/* Each kind has two buffers: one for what peers address, and one for a call's local side. */
#define ROOM (MIB + 64 * KIB)
extern char *arenas[KINDS];
static inline void *target(int kind) { return arenas[kind]; }
static inline void *local(int kind) { return arenas[kind] + ROOM; }

#define GUARD 16
/* The collectives' data must fit in ROOM. */
#define MAX_PES 8
extern char *noise, *scratch, zeros[GUARD];

/* Bytes that differ by PE and from one round to the next. */
extern unsigned round_number;
static inline const char *data(int pe) { return noise + 1 + pe * 131 + round_number % 509 * 7; }

static inline bool on_host(const void *address) {
    return (size_t)((const char *)address - arenas[HOST_HEAP]) < 2 * ROOM ||
           (size_t)((const char *)address - arenas[HOST_OWN]) < 2 * ROOM;
}

static inline void store(void *dest, const void *source, size_t size) {
    on_host(dest) ? (void)memcpy(dest, source, size) : gpu_copy(dest, source, size);
}

/* Valid until the next call. */
static inline const void *load(const void *source, size_t size) {
    return on_host(source) ? source : (gpu_copy(scratch, source, size), scratch);
}

static inline void clear(void *dest, size_t size) { store(dest, memset(scratch, 0, size), size); }
static inline long load_long(const long *word) { return *(const long *)load(word, sizeof *word); }
static inline void store_long(long *word, long value) { store(word, &value, sizeof value); }

#define CHECK_HOLDS(address, expected, size) \
    CHECK(memcmp(load(address, size), expected, size) == 0)

static inline void *on_gpu_heap(size_t size) {
    void *block = shmem_malloc_with_hints(size, SHMEMX_MALLOC_DEVICE);
    CHECK(block);
    return block;
}
