/* symheap's extensions to OpenSHMEM. */
#ifndef SHMEMX_H
#define SHMEMX_H

#include "shmem.h"
#include "symheap/sandia.h"

#ifdef __cplusplus
extern "C" {
#endif

/* For shmem_malloc_with_hints: allocate from the GPU heap. Beside an unknown bit it is ignored. */
#define SHMEMX_MALLOC_DEVICE (1L << 16)

/* What the processes of one job find each other by, with no launcher. It is plain bytes. */
typedef struct {
    char internal[124];
} shmemx_uniqueid_t;

/* Makes an ID for one job. The caller need not be a PE, but must run until the job has started. */
void shmemx_get_uniqueid(shmemx_uniqueid_t *id);

/* As shmem_init_thread, for PE `pe` of the `npes` processes that call this with the same ID. */
int shmemx_init_with_uniqueid(const shmemx_uniqueid_t *id, int pe, int npes, int requested,
                              int *provided);

/* Fills `all` with the `size` bytes at every PE's `mine`, in the order of the PEs. Returns 0. */
typedef int (*shmemx_allgather_t)(const void *mine, void *all, size_t size, void *context);

/* As shmem_init_thread, through the program's all-gather, which is called only during this call. */
int shmemx_init_with_allgather(shmemx_allgather_t allgather, void *context, int pe, int npes,
                               int requested, int *provided);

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

#define SHMEMX_LOG_ERROR 1
#define SHMEMX_LOG_WARN 2
#define SHMEMX_LOG_INFO 3
#define SHMEMX_LOG_DEBUG 4

/* `message` may have several lines, has no final newline, and lasts only for the call. */
typedef void (*shmemx_log_callback_t)(int level, const char *message, void *context);

/*
 * Sends this process's later messages to `callback` instead of standard error; NULL undoes that. It
 * may be called before init. The callback runs on a thread of the library's, one call at a time, and
 * must not call the library. It must flush what it writes. Standard error still gets each error, any
 * message that the callback has not taken within a second, and those of an exit or a forked child.
 * Replacing it waits up to a second for a call under way; a slower one keeps using the old `context`.
 */
void shmemx_set_log_callback(shmemx_log_callback_t callback, void *context);

/*
 * Spaces: symmetric memory on the members of a team, with a lifetime of its own. All four calls
 * are collective over that team. Creation returns 0, or says why not and returns non-zero on every
 * member. Operations name PEs as their context does.
 */
typedef struct shmemx_space *shmemx_space_t;
#define SHMEMX_SPACE_INVALID SYMHEAP_HANDLE_(shmemx_space_t, 0)
#define SHMEMX_SPACE_HOST 0
#define SHMEMX_SPACE_DEVICE 1

int shmemx_space_create(shmem_team_t team, size_t bytes, int kind, shmemx_space_t *space);
void *shmemx_space_malloc(shmemx_space_t space, size_t bytes);
void shmemx_space_free(shmemx_space_t space, void *ptr);
void shmemx_space_destroy(shmemx_space_t space);

/* Updates the caller's own symmetric local_sig once the data is in dest, with no further call. */
void shmemx_getmem_signal_nbi(void *dest, const void *source, size_t bytes, uint64_t *local_sig,
                              uint64_t signal, int sig_op, int pe);

/*
 * Triggers: each is issued once, on the default context, when the caller's symmetric counter is at
 * least the threshold. They return 0 when armed.
 */
int shmemx_putmem_signal_when(const uint64_t *counter, uint64_t threshold, void *dest,
                              const void *source, size_t bytes, uint64_t *sig_addr,
                              uint64_t signal, int sig_op, int pe);
int shmemx_getmem_signal_when(const uint64_t *counter, uint64_t threshold, void *dest,
                              const void *source, size_t bytes, uint64_t *local_sig,
                              uint64_t signal, int sig_op, int pe);
int shmemx_uint64_atomic_add_when(const uint64_t *counter, uint64_t threshold, uint64_t *dest,
                                  uint64_t value, int pe);
int shmemx_uint64_atomic_set_when(const uint64_t *counter, uint64_t threshold, uint64_t *dest,
                                  uint64_t value, int pe);

/* Disarms the counter's unreached triggers whose thresholds are this or more, and counts them. */
size_t shmemx_cancel_when(const uint64_t *counter, uint64_t threshold);

#ifdef __cplusplus
}
#endif

#endif
