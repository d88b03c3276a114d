/* Freed memory goes back to the machine. Usage: release [holes|pinned]; the last needs CUDA. */
#include <sys/resource.h>

#include "memory.h"

/* What may stay at the two ends of a range. */
#define EDGES (2 * MIB)

static uintptr_t touched(void *block, size_t size) {
    CHECK(block);
    return (uintptr_t)memset(block, 1, size);
}

static long faults(void) {
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_minflt;
}

static void a_free_spares_the_blocks_beside_it(void) {
    const size_t sizes[] = {24 * MIB + 100, 5 * MIB, 12 * MIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        char *below = shmem_malloc(MIB + 100), *block = shmem_malloc(sizes[i]);
        char *above = shmem_malloc(100);
        fill(below, MIB + 100, 1);
        fill(above, 100, 2);
        const uintptr_t start = touched(block, sizes[i]);
        shmem_free(block);
        CHECK(resident(start, sizes[i]) <= EDGES);
        CHECK_FILLED(below, MIB + 100, 1);
        CHECK_FILLED(above, 100, 2);
        shmem_free(below);
        shmem_free(above);
    }
}

static void small_blocks_add_up(void) {
    enum { SIZE = 100 << 10, BLOCKS = 100 };
    char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) touched(blocks[i] = shmem_malloc(SIZE), SIZE);
    const uintptr_t start = (uintptr_t)blocks[0];
    for (int i = 0; i < BLOCKS; i++) shmem_free(blocks[i * 7 % BLOCKS]);
    CHECK(resident(start, SIZE * BLOCKS) <= EDGES);
}

static void realloc_releases_what_it_leaves(void) {
    char *block = shmem_malloc(32 * MIB), *fence = shmem_malloc(8);
    const uintptr_t start = touched(block, 32 * MIB);
    fill(block, 6 * MIB, me);
    CHECK_EQ((uintptr_t)(block = shmem_realloc(block, 6 * MIB)), start);
    CHECK(resident(start + 6 * MIB, 26 * MIB) <= EDGES);
    CHECK((uintptr_t)(block = shmem_realloc(block, 40 * MIB)) > start);
    CHECK(resident(start, 32 * MIB) <= EDGES);
    CHECK_FILLED(block, 6 * MIB, me);
    check_reachable(block, 40 * MIB);
    shmem_free(block);
    shmem_free(fence);
}

/* Two bytes in each MiB, after a first MiB that is written whole. */
static size_t next_written(size_t at) {
    return at < MIB ? at + KIB : at % MIB ? at / MIB * MIB + MIB : at + 300 * KIB - 1;
}

static void write_sparsely(char *block, size_t size) {
    for (size_t at = 0; at < size; at = next_written(at)) block[at] = (char)(at % 100 + 1);
    block[size - 1] = 1;
}

/* Reading fills the holes, so the count comes first. */
static void check_sparse(char *block, size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    CHECK(resident((uintptr_t)block, size) <= 2 * EDGES + size / MIB * 8 * page);
    CHECK_EQ(block[size - 1]--, 1);
    for (size_t at = 0; at < size; at = next_written(at)) block[at] -= (char)(at % 100 + 1);
    CHECK(all_equal(block, size, 0));
}

/* The block moves past a fence, and then down over itself and over another block's bytes. */
static void realloc_keeps_holes(void) {
    const size_t size = 20 * MIB + 100;
    for (int moves_down = 0; moves_down < 2; moves_down++) {
        char *below = shmem_malloc(MIB + 100), *block = symmetric(size);
        char *fence = shmem_malloc(2 * MIB);
        touched(below, MIB + 100);
        write_sparsely(block, size);
        shmem_free(below);
        char *moved = shmem_realloc(block, size + (moves_down ? MIB : 3 * MIB));
        CHECK(moved && (moves_down ? moved < block : moved > block));
        check_sparse(moved, size);
        shmem_free(moved);
        shmem_free(fence);
    }
}

/* The later turns find their memory kept. */
static void calloc_keeps_holes_between_data(void) {
    const size_t size = 40 * MIB;
    for (int turn = 0; turn < 4; turn++) {
        char *block = symmetric(size);
        write_sparsely(block, size);
        if (turn == 3) check_sparse(block, size);
        shmem_free(block);
    }
}

static void a_spaces_free_releases(void) {
    shmemx_space_t space = host_space(16 * MIB + 100);
    char *block = shmemx_space_malloc(space, 16 * MIB);
    const uintptr_t start = touched(block, 16 * MIB);
    shmemx_space_free(space, block);
    CHECK(resident(start, 16 * MIB) <= EDGES);
    check_reachable(shmemx_space_malloc(space, 16 * MIB), 16 * MIB);
    shmemx_space_destroy(space);
}

/* The later turns find their memory kept, with the earlier turns' bytes in it. */
static void calloc_touches_only_what_was_written(void) {
    const size_t size = 64 * MIB, places[] = {0, 3 * MIB - 1, 17 * MIB + 5, size - 1};
    for (int turn = 0; turn < 5; turn++) {
        char *block = symmetric(size);
        CHECK(resident((uintptr_t)block, size) <= EDGES);
        for (size_t i = 0; i < COUNT(places); i++) CHECK_EQ(block[places[i]], 0);
        shmem_barrier_all();
        for (size_t i = 0; i < COUNT(places); i++) shmem_char_p(&block[places[i]], 1, right);
        shmem_free(block);
    }
}

/* Large puts register segments of 32 MiB, whose pages a NIC would pin. */
static void a_registered_segment_goes_only_whole(void) {
    enum { PUT = 256 << 10, SEGMENT = 32 << 20 };
    static char source[PUT];
    for (int turn = 0; turn < 2; turn++) {
        char *block = shmem_align(SEGMENT, 3 * SEGMENT - 8 * MIB), *stays = shmem_malloc(MIB);
        const uintptr_t start = touched(block, 3 * SEGMENT - 8 * MIB);
        fill(source, PUT, turn);
        shmem_barrier_all();
        for (int i = 1; i < 3; i++) shmem_putmem(block + i * SEGMENT, source, PUT, right);
        shmem_barrier_all();
        for (int i = 1; i < 3; i++) CHECK_FILLED(block + i * SEGMENT, PUT, turn);
        shmem_free(block);
        CHECK(resident(start, 2 * SEGMENT) <= EDGES);
        CHECK_EQ(resident(start + 2 * SEGMENT, 24 * MIB), is_near(left) ? 0 : 24 * MIB);
        shmem_free(stays);
        CHECK_EQ(resident(start + 2 * SEGMENT, SEGMENT), 0);
    }
}

static uintptr_t kept;

/* On one node a pause of seconds ends a loop, so a starved PE may have to start again. */
static void a_loop_stops_faulting(void) {
    const size_t size = 7 * MIB;
    int quiet_turns = 0;
    for (int turn = 0; turn < 12; turn++) {
        const long before = faults();
        char *block = shmem_malloc(size);
        kept = touched(block, size);
        CHECK(all_equal(block, size, 1));
        shmem_free(block);
        quiet_turns += faults() - before < 50;
    }
    CHECK(quiet_turns >= 6);
}

static void an_ended_loop_is_released(void) {
    if (is_one_node()) {
        while (resident(kept, 7 * MIB) > EDGES) nap(50000);
    } else {
        void *first = shmem_malloc(8);
        shmem_free(shmem_align(256 * MIB, 8));
        shmem_free(first);
        CHECK(resident(kept, 7 * MIB) <= EDGES);
    }
}

/* The GPU would go on using the old pages. */
static void pinned_memory_stays(void) {
    CHECK(shmem_malloc_with_hints(8, SHMEMX_MALLOC_DEVICE));
    char *block = shmem_malloc(8 * MIB);
    const uintptr_t start = touched(block, 8 * MIB);
    shmem_free(block);
    CHECK_EQ(resident(start, 8 * MIB), 8 * MIB);
    CHECK(all_equal(symmetric(8 * MIB), 8 * MIB, 0));
}

int main(int argc, char **argv) {
    start();
    if (argc > 1 && !strcmp(argv[1], "pinned")) {
        RUN(pinned_memory_stays);
        return finish();
    }
    if (argc > 1 && !strcmp(argv[1], "holes")) {
        RUN(realloc_keeps_holes);
        RUN(calloc_keeps_holes_between_data);
        return finish();
    }
    RUN(a_free_spares_the_blocks_beside_it);
    RUN(small_blocks_add_up);
    RUN(realloc_releases_what_it_leaves);
    RUN(a_spaces_free_releases);
    RUN(a_registered_segment_goes_only_whole);
    RUN(calloc_touches_only_what_was_written);
    RUN(a_loop_stops_faulting);
    RUN(an_ended_loop_is_released);
    return finish();
}
