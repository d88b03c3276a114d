/* Local buffers that are hard on a provider that pins memory: some cannot be written, and others
 * get new pages at the same address, so a registration that was kept would name the old ones. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../memory/memory.h"

#define LARGEST (2 * MIB)
#define SEGMENT (32 * MIB)

/* Each side of the limits of an injected message, a packed one, and the providers' eager ones. */
static const size_t sizes[] = {8, 4 * KIB, 16 * KIB + 1, 64 * KIB + 1, 300 * KIB + 3, LARGEST};

static const unsigned char constants[LARGEST] = {
    1, 2, 3, [4 * KIB - 1] = 4, [16 * KIB] = 5, [64 * KIB] = 6, [300 * KIB] = 7, [LARGEST - 1] = 8};

static char *block;

static char *map(void *address, int flags) {
    flags |= MAP_PRIVATE | MAP_ANONYMOUS;
    char *pages = mmap(address, LARGEST, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

/* Each PE puts to its right, and returns once its own block has arrived. */
static void pass_on(const void *source, size_t size) {
    memset(block, 0xff, size);
    shmem_barrier_all();
    shmemx_stats_t before = stats();
    shmem_putmem(block, source, size, right);
    CHECK_ROUTE(before, right, 1);
    shmem_barrier_all();
}

static void puts_from_const_data(void) {
    for (size_t i = 0; i < COUNT(sizes); i++) {
        pass_on(constants, sizes[i]);
        CHECK_EQ(memcmp(block, constants, sizes[i]), 0);
    }
}

static void puts_from_a_read_only_mapping(void) {
    char *pages = map(NULL, 0);
    fill(pages, LARGEST, me);
    CHECK_EQ(mprotect(pages, LARGEST, PROT_READ), 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        pass_on(pages, sizes[i]);
        CHECK_FILLED(block, sizes[i], left);
    }

    /* What was registered only for reading must not be used for a get. */
    CHECK_EQ(mprotect(pages, LARGEST, PROT_READ | PROT_WRITE), 0);
    fill(block, LARGEST, npes + me);
    shmem_barrier_all();
    shmem_getmem(pages, block, LARGEST, right);
    CHECK_FILLED(pages, LARGEST, npes + right);
    CHECK_EQ(munmap(pages, LARGEST), 0);
}

static void unmap_and_map(char *pages) {
    CHECK_EQ(munmap(pages, LARGEST), 0);
    map(pages, MAP_FIXED_NOREPLACE);
}

/* A cache that hooks the C library's functions does not see this. */
static void unmap_by_system_call(char *pages) {
    CHECK_EQ(syscall(SYS_munmap, pages, LARGEST), 0);
    map(pages, MAP_FIXED_NOREPLACE);
}

static void map_over(char *pages) { map(pages, MAP_FIXED); }

static void discard(char *pages) { CHECK_EQ(madvise(pages, LARGEST, MADV_DONTNEED), 0); }

static void transfer_between(void (*renew)(char *pages)) {
    /* Far from where the kernel puts other threads' mappings, so that none takes the hole. */
    char *pages = map((void *)((uintptr_t)1 << 37), MAP_FIXED_NOREPLACE);
    static int seed;
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        size_t size = sizes[i / 2];
        seed += npes;
        renew(pages);
        fill(pages, size, seed + me);
        pass_on(pages, size);
        CHECK_FILLED(block, size, seed + left);

        renew(pages);
        shmem_getmem(pages, block, size, right);
        CHECK_FILLED(pages, size, seed + me);
        shmem_barrier_all();
    }
    CHECK_EQ(munmap(pages, LARGEST), 0);
}

static void buffers_that_are_mapped_again(void) { transfer_between(unmap_and_map); }

static void buffers_that_are_mapped_over(void) { transfer_between(map_over); }

static void buffers_that_are_discarded(void) { transfer_between(discard); }

static void buffers_that_a_system_call_unmaps(void) { transfer_between(unmap_by_system_call); }

/* Moves bytes through symmetric memory in each of its roles: as a put's target, as a get's source,
 * and as the local side of both. */
static void use_every_way(char *pages, int turn) {
    const int seed = 2 * npes * turn;
    fill(block, LARGEST, seed + me);
    shmem_putmem(pages, block, LARGEST, right);
    shmem_barrier_all();
    CHECK_FILLED(pages, LARGEST, seed + left);
    shmem_barrier_all();
    shmem_getmem(pages, block, LARGEST, right);
    CHECK_FILLED(pages, LARGEST, seed + right);

    fill(pages, LARGEST, seed + npes + me);
    shmem_barrier_all();
    pass_on(pages, LARGEST);
    CHECK_FILLED(block, LARGEST, seed + npes + left);
    shmem_getmem(block, pages, LARGEST, right);
    CHECK_FILLED(block, LARGEST, seed + npes + right);
    shmem_barrier_all();
}

/* A free gives the segment's pages back, and keeps its addresses. */
static void a_segment_that_is_freed_and_used_again(void) {
    for (int turn = 0; turn < 2; turn++) {
        char *segments = shmem_align(SEGMENT, 2 * SEGMENT);
        CHECK(segments);
        use_every_way(segments + SEGMENT, turn);
        const uintptr_t used = (uintptr_t)segments + SEGMENT;
        shmem_free(segments);
        if (turn == 0) CHECK_EQ(resident(used, LARGEST), 0);
    }
}

static void static_data_across_a_fork(void) {
    static char data[LARGEST];
    use_every_way(data, 0);
    pid_t child = fork();
    if (child == 0) _exit(0);
    CHECK_EQ(waitpid(child, NULL, 0), child);
    use_every_way(data, 1);
}

int main(void) {
    start();
    block = symmetric(LARGEST);
    RUN(puts_from_const_data);
    RUN(puts_from_a_read_only_mapping);
    RUN(buffers_that_are_mapped_again);
    RUN(buffers_that_are_mapped_over);
    RUN(buffers_that_are_discarded);
    RUN(buffers_that_a_system_call_unmaps);
    RUN(a_segment_that_is_freed_and_used_again);
    RUN(static_data_across_a_fork);
    return finish();
}
