/* What the host test programs share: the job's layout, checks, route proofs and byte patterns. */
#pragma once

#include <shmem.h>
#include <shmemx.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Set by start(). `right` and `left` are this PE's neighbours on a ring of all PEs. */
extern int me, npes, right, left;

/* Calls shmem_init, and checks the job against the layout that ctest describes. */
void start(void);

/* Runs one case on every PE. resume.h says how the log names it, and when it is skipped. */
#define RUN(test) run(#test, test)
void run(const char *name, void (*test)(void));

/* Calls shmem_finalize. PE 0 then prints "passed", which an early exit(0) cannot fake. */
int finish(void);

/* Ends this PE with status 99, without the library's help. */
#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line,
                                                          const char *format, ...);

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_EQ(actual, expected) \
    check_eq(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
void check_eq(const char *file, int line, const char *what, long long actual, long long expected);

/* Does this PE share a node with `pe`? With every PE? */
bool is_near(int pe);
bool is_one_node(void);

/* This PE's counters, now. */
shmemx_stats_t stats(void);

/* Proves that, since `before`, this PE issued exactly `count` operations by the route to `pe`,
 * or that many to every PE, and none by any other route. */
#define CHECK_ROUTE(before, pe, count) check_route(__FILE__, __LINE__, before, pe, count)
#define EVERY_PE (-1)
void check_route(const char *file, int line, shmemx_stats_t before, int pe, uint64_t count);

/* Zeroed symmetric memory; never NULL. */
void *symmetric(size_t size);

/* Bytes that depend on the seed and on their position, so that a misplaced run shows. */
void fill(void *bytes, size_t size, uint64_t seed);
#define CHECK_FILLED(bytes, size, seed) check_filled(__FILE__, __LINE__, bytes, size, seed)
void check_filled(const char *file, int line, const void *bytes, size_t size, uint64_t seed);

bool all_equal(const void *bytes, size_t size, unsigned char value);

void nap(long microseconds);

/* Spins for that much CPU time, since a thread that is preempted computes nothing. */
void compute(long microseconds);

#ifdef __cplusplus
}
#endif
