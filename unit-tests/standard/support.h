/* What the standard's tests share beyond the harness: seeded choices, threads and teams. */
#pragma once

#include "../harness.h"

#ifdef __cplusplus
extern "C" {
#endif

/* start(), at SHMEM_THREAD_MULTIPLE. */
void start_threaded(void);

/* Runs body(0) to body(THREADS - 1) at once. */
enum { THREADS = 3 };
void in_threads(void (*body)(int thread));

/* Scatters the bits of a number (SplitMix64's finaliser). */
static inline uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* A number below `limit`. PEs that start from one seed make the same choices. */
size_t below(uint64_t *seed, size_t limit);

/* The members `start`, `start + stride` and so on of a parent team. */
struct triplet {
    int start, stride, size;
};
struct triplet random_triplet(uint64_t *seed, int parent_size);

/* A split that must succeed. */
shmem_team_t split(shmem_team_t parent, int start, int stride, int size);

/* Every PE, last first, so that a routine that ignores its team reaches the wrong PE. */
shmem_team_t reversed_world(void);

/* As CHECK_ROUTE, for one operation or more. */
#define CHECK_ONLY_ROUTE(before, pe) check_only_route(__FILE__, __LINE__, before, pe)
void check_only_route(const char *file, int line, shmemx_stats_t before, int pe);

#ifdef __cplusplus
}
#endif
