#include "harness.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "resume.h"

int me = -1, npes, right, left;
static int per_node;
static const char *running = "main";

static int layout(const char *name) {
    const char *value = getenv(name);
    if (!value) FAIL("%s is not set; run this program through ctest", name);
    return atoi(value);
}

void start(void) {
    shmem_init();
    me = shmem_my_pe();
    npes = shmem_n_pes();
    CHECK_EQ(npes, layout("TEST_PES"));
    CHECK(me >= 0 && me < npes);
    per_node = layout("TEST_PES_PER_NODE");
    right = (me + 1) % npes;
    left = (me + npes - 1) % npes;
}

void run(const char *name, void (*test)(void)) {
    if (!case_begins(name, me)) return;
    running = name;
    shmem_barrier_all();
    test();
    shmem_barrier_all();
    running = "main";
}

int finish(void) {
    shmem_finalize();
    if (me == 0) puts("passed");
    return 0;
}

void fail(const char *file, int line, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: PE %d failed in %s: %s\n", file, line, me, running, text);
    _exit(99);
}

void check_eq(const char *file, int line, const char *what, long long actual, long long expected) {
    if (actual != expected) fail(file, line, "%s is %lld, not %lld", what, actual, expected);
}

bool is_near(int pe) { return pe / per_node == me / per_node; }

bool is_one_node(void) { return per_node >= npes; }

shmemx_stats_t stats(void) {
    shmemx_stats_t now;
    shmemx_stats(&now);
    return now;
}

void check_route(const char *file, int line, shmemx_stats_t before, int pe, uint64_t count) {
    uint64_t near = 0, far = 0;
    for (int target = 0; target < npes; target++)
        if (pe == EVERY_PE || pe == target) *(is_near(target) ? &near : &far) += count;
    shmemx_stats_t now = stats();
    check_eq(file, line, "the direct count", now.direct - before.direct, near);
    check_eq(file, line, "the fabric count", now.fabric - before.fabric, far);
    check_eq(file, line, "the ring count", now.ring - before.ring, 0);
    if (is_one_node()) check_eq(file, line, "the message count", now.messages, 0);
}

void *symmetric(size_t size) {
    void *block = shmem_calloc(1, size);
    if (!block) FAIL("shmem_calloc(1, %zu) returned NULL", size);
    return block;
}

static unsigned char pattern(uint64_t seed, size_t at) {
    uint64_t mixed = (at + (seed << 32) + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return (unsigned char)(mixed >> 56 ^ mixed >> 32);
}

void fill(void *bytes, size_t size, uint64_t seed) {
    for (size_t at = 0; at < size; at++) ((unsigned char *)bytes)[at] = pattern(seed, at);
}

void check_filled(const char *file, int line, const void *bytes, size_t size, uint64_t seed) {
    for (size_t at = 0; at < size; at++) {
        unsigned char found = ((const unsigned char *)bytes)[at];
        if (found != pattern(seed, at))
            fail(file, line, "byte %zu of %zu is %#x, not %#x (seed %" PRIu64 ")", at, size, found,
                 pattern(seed, at), seed);
    }
}

bool all_equal(const void *bytes, size_t size, unsigned char value) {
    for (size_t at = 0; at < size; at++)
        if (((const unsigned char *)bytes)[at] != value) return false;
    return true;
}

void nap(long microseconds) {
    struct timespec length = {microseconds / 1000000, microseconds % 1000000 * 1000};
    nanosleep(&length, NULL);
}

void compute(long microseconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 <
           microseconds);
}
