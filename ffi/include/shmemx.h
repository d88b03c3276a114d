/* symheap's extensions to OpenSHMEM. */
#ifndef SHMEMX_H
#define SHMEMX_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* For shmem_malloc_with_hints: allocate from the GPU heap. Beside an unknown bit it is ignored. */
#define SHMEMX_MALLOC_DEVICE (1L << 16)

/* A PE's operations by route. A put-with-signal is two; collectives count only as messages. */
typedef struct {
    uint64_t direct;   /* done with a load, a store or an atomic instruction */
    uint64_t ring;     /* handed by a kernel to the proxy */
    uint64_t fabric;   /* sent to another node, by the host or for a kernel */
    uint64_t messages; /* libfabric posts */
} shmemx_stats_t;

/*
 * The counts so far. Counting direct operations costs a little, so it starts at the first call,
 * or at init with SYMHEAP_STATS=1: call this before and after the work, and subtract.
 */
void shmemx_stats(shmemx_stats_t *stats);

#ifdef __cplusplus
}
#endif

#endif
