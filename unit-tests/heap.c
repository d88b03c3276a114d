/* The symmetric heap's allocator. ctest runs this with SHMEM_SYMMETRIC_SIZE=1M. */
#include <string.h>

#include "harness.h"

/* Both ends of the block must be the same bytes on the neighbour, as soon as the call returns. */
static void check_symmetric(void *block, size_t size) {
    CHECK(block);
    CHECK_EQ((uintptr_t)block % _Alignof(max_align_t), 0);
    unsigned char *bytes = block;
    shmemx_stats_t before = stats();
    shmem_uchar_p(&bytes[0], me + 1, right);
    shmem_uchar_p(&bytes[size - 1], me + 1, right);
    CHECK_ROUTE(before, right, 2);
    shmem_barrier_all();
    CHECK_EQ(bytes[0], left + 1);
    CHECK_EQ(bytes[size - 1], left + 1);
}

/* Only PE 0 calls, so a barrier inside any of these would leave the job out of step. */
static void zero_size_is_null_and_no_barrier(void) {
    if (me != 0) return;
    CHECK(shmem_malloc(0) == NULL);
    CHECK(shmem_calloc(0, 8) == NULL);
    CHECK(shmem_calloc(8, 0) == NULL);
    CHECK(shmem_align(64, 0) == NULL);
    shmem_free(NULL);
}

static void alignment(void) {
    void *blocks[32];
    size_t count = 0;
    for (size_t align = sizeof(void *); align <= 4 * MIB; align *= 2) {
        void *block = blocks[count++] = shmem_align(align, 24);
        check_symmetric(block, 24);
        CHECK_EQ((uintptr_t)block % align, 0);
    }
    while (count > 0) shmem_free(blocks[--count]);
}

static void calloc_zeroes_reused_memory(void) {
    const size_t sizes[] = {1, 100, 4 * KIB + 1, 3 * MIB + 5};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        char *below = shmem_malloc(16), *dirty = shmem_malloc(sizes[i]), *above = shmem_malloc(16);
        CHECK(below && dirty && above);
        fill(below, 16, 1);
        fill(above, 16, 2);
        memset(dirty, 0xff, sizes[i]);
        uintptr_t address = (uintptr_t)dirty;
        shmem_free(dirty);

        char *clean = shmem_calloc(sizes[i], 1);
        CHECK_EQ((uintptr_t)clean, address);
        CHECK(all_equal(clean, sizes[i], 0));
        CHECK_FILLED(below, 16, 1);
        CHECK_FILLED(above, 16, 2);
        shmem_free(above);
        shmem_free(clean);
        shmem_free(below);
    }
}

/* A late PE's zeroing must not wipe a put, nor may a put outlive the free that follows it. */
static void calloc_and_free_are_barriers(void) {
    for (int round = 0; round < 20; round++) {
        if (round % npes == me) nap(1000);
        long *cells = shmem_calloc(2, sizeof *cells);
        CHECK(cells);
        shmem_long_p(&cells[0], round + 1, right);
        shmem_barrier_all();
        CHECK_EQ(cells[0], round + 1);
        CHECK_EQ(cells[1], 0);
        shmem_barrier_all();
        if (round % npes == me) nap(1000);
        shmem_long_p(&cells[1], -1, right);
        shmem_free(cells);
    }
}

static void freed_neighbours_merge(void) {
    char *blocks[4];
    for (size_t i = 0; i < COUNT(blocks); i++) CHECK((blocks[i] = shmem_malloc(64 * KIB)));
    uintptr_t address = (uintptr_t)blocks[0];
    shmem_free(blocks[0]);
    shmem_free(blocks[2]);
    shmem_free(blocks[1]);
    char *merged = shmem_malloc(3 * 64 * KIB);
    CHECK_EQ((uintptr_t)merged, address);
    shmem_free(merged);
    shmem_free(blocks[3]);
}

static void live_blocks_never_overlap(void) {
    enum { SLOTS = 32, STEPS = 300 };
    char *blocks[SLOTS] = {0};
    size_t sizes[SLOTS];
    uint32_t random = 1; /* The same sequence on every PE. */
    for (int step = 0; step < STEPS + SLOTS; step++) {
        random = random * 1664525 + 1013904223;
        size_t slot = step < STEPS ? random >> 27 : (size_t)step - STEPS;
        if (blocks[slot]) CHECK_FILLED(blocks[slot], sizes[slot], slot);
        shmem_free(blocks[slot]);
        if (step >= STEPS) continue;
        sizes[slot] = 1 + (random >> 8) % (step % 4 ? 200 : 100000);
        blocks[slot] = step % 3 ? shmem_malloc(sizes[slot]) : shmem_align(256, sizes[slot]);
        check_symmetric(blocks[slot], sizes[slot]);
        fill(blocks[slot], sizes[slot], slot);
    }
}

/* An allocator that looked at every hole would not end within the test's time. */
static void many_aligned_blocks(void) {
    enum { BLOCKS = 200000 };
    static char *blocks[BLOCKS];
    if (npes > 1) return;
    for (size_t step = 0; step < 2 * BLOCKS; step++) {
        const size_t slot = step < BLOCKS ? step : step * 7919 % BLOCKS;
        const size_t align = (size_t)128 << (step < BLOCKS ? 1 : step % 6);
        shmem_free(blocks[slot]);
        CHECK((blocks[slot] = shmem_align(align, 64 + step % 3 * 40)));
        CHECK_EQ((uintptr_t)blocks[slot] % align, 0);
    }
    for (size_t slot = 0; slot < BLOCKS; slot++) shmem_free(blocks[slot]);
}

static void impossible_sizes_are_null(void) {
    CHECK(shmem_malloc(SIZE_MAX) == NULL);
    CHECK(shmem_malloc(SIZE_MAX - 4 * KIB) == NULL);
    CHECK(shmem_malloc((size_t)1 << 50) == NULL);
    CHECK(shmem_calloc(SIZE_MAX / 2 + 2, 2) == NULL); /* The product wraps to 2. */
    CHECK(shmem_align(4 * KIB, SIZE_MAX - 8) == NULL);
    CHECK(shmem_align((size_t)1 << 62, 8) == NULL);
    void *block = shmem_malloc(8);
    check_symmetric(block, 8);
    shmem_free(block);
}

/* SHMEM_SYMMETRIC_SIZE is a minimum. Old blocks stay put, and RMA reaches the new ones. */
static void grows_beyond_the_setting(void) {
    enum { SIZE = 40 << 20, TAIL = 64 << 10 };
    static char source[TAIL];
    char *blocks[4];
    fill(source, TAIL, me);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK((blocks[i] = shmem_malloc(SIZE)));
        shmem_putmem(blocks[i] + SIZE - TAIL, source, TAIL, right);
    }
    shmem_barrier_all();
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK_FILLED(blocks[i] + SIZE - TAIL, TAIL, left);
        shmem_free(blocks[i]);
    }
}

int main(void) {
    start();
    RUN(zero_size_is_null_and_no_barrier);
    RUN(alignment);
    RUN(calloc_zeroes_reused_memory);
    RUN(calloc_and_free_are_barriers);
    RUN(freed_neighbours_merge);
    RUN(live_blocks_never_overlap);
    RUN(many_aligned_blocks);
    RUN(impossible_sizes_are_null);
    RUN(grows_beyond_the_setting);
    return finish();
}
