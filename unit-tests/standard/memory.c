/* memory pie|fixed: static data, fork, realloc, hints and pointers to other PEs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

long initialised = 42, zeroed;
static long written_before_init;
static char large_data[MIB] = {[0] = 1, [MIB - 1] = 2}, large_bss[24 * MIB];

static void statics_keep_their_values(void) {
    shmemx_stats_t before = stats();
    for (int pe = 0; pe < npes; pe++) {
        CHECK_EQ(shmem_long_g(&initialised, pe), 42);
        CHECK_EQ(shmem_long_g(&zeroed, pe), 0);
        CHECK_EQ(shmem_long_g(&written_before_init, pe), 7);
        CHECK_EQ(shmem_char_g(&large_data[MIB - 1], pe), 2);
        CHECK_EQ(shmem_char_g(&large_bss[9 * MIB], pe), 3);
        CHECK_EQ(shmem_char_g(&large_bss[sizeof large_bss - 1], pe), 0);
    }
    CHECK_ROUTE(before, EVERY_PE, 6);
}

/* Proves that `size` bytes are symmetric, by a put and a get. */
static void check_reachable(char *block, size_t size) {
    char *local = malloc(size);
    CHECK(block && local);
    fill(local, size, me);
    shmem_barrier_all();
    shmemx_stats_t before = stats();
    shmem_putmem(block, local, size, right);
    shmem_barrier_all();
    CHECK_FILLED(block, size, left);
    memset(local, 0, size);
    shmem_getmem(local, block, size, right);
    CHECK_FILLED(local, size, me);
    CHECK_ROUTE(before, right, 2);
    shmem_barrier_all();
    free(local);
}

static void statics_take_rma_and_atomics(void) {
    static long in_a_function = 5;
    check_reachable(large_data, sizeof large_data);
    check_reachable(large_bss + sizeof large_bss - 5 * MIB, 5 * MIB);
    shmemx_stats_t before = stats();
    for (int pe = 0; pe < npes; pe++) shmem_long_atomic_inc(&in_a_function, pe);
    CHECK_ROUTE(before, EVERY_PE, 1);
    shmem_long_wait_until(&in_a_function, SHMEM_CMP_EQ, 5 + npes);
}

static void constants_are_sources(void) {
    enum { COUNT = 20000 };
    static const long table[COUNT] = {7, 8, 9, [COUNT - 1] = 10};
    static long dest[COUNT];
    CHECK(shmem_addr_accessible(table, right));
    CHECK(shmem_ptr(table, me) == table);
    CHECK_EQ(shmem_long_g(&table[1], right), 8);
    shmem_long_iget(dest, table, 1, 2, 2, right);
    CHECK_EQ(dest[1], 9);
    shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, table, COUNT, npes - 1);
    CHECK_EQ(dest[COUNT - 1], 10);
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, dest, table, COUNT);
    CHECK_EQ(dest[COUNT - 1], 10 * npes);
    shmem_long_sum_inscan(SHMEM_TEAM_WORLD, dest, table, COUNT);
    CHECK_EQ(dest[0], 7 * (me + 1));
}

static void check_status(int status, int expected) {
    CHECK(WIFEXITED(status));
    CHECK_EQ(WEXITSTATUS(status), expected);
}

/* The parent writes as soon as fork returns, and the child looks only when told to. */
static void fork_copies_static_data(void) {
    volatile long *data = &initialised, *bss = &zeroed;
    for (long round = 0; round < 10; round++) {
        int go[2], status;
        CHECK_EQ(pipe(go), 0);
        *data = *bss = round;
        pid_t child = fork();
        if (child == 0) {
            char byte;
            CHECK_EQ(read(go[0], &byte, 1), 1);
            CHECK(*data == round && *bss == round && large_bss[9 * MIB] == 3);
            CHECK(shmem_my_pe() == me);
            *data = *bss = large_bss[MIB] = 99;
            exit(5); /* The library's exit handler must leave the job alone. */
        }
        *data = *bss = -1;
        CHECK(child > 0 && write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child);
        check_status(status, 5);
        CHECK(*data == -1 && *bss == -1 && large_bss[MIB] == 0);
        close(go[0]);
        close(go[1]);
    }
    check_reachable(large_data, sizeof large_data);
}

static void system_and_popen(void) {
    check_status(system("exit 3"), 3);
    char line[16];
    FILE *output = popen("echo hello", "r");
    CHECK(output && fgets(line, sizeof line, output) && strcmp(line, "hello\n") == 0);
    check_status(pclose(output), 0);
    check_reachable(large_data, KIB);
}

static void realloc_keeps_contents(void) {
    enum { BLOCKS = 5 };
    char *blocks[BLOCKS] = {0};
    size_t sizes[BLOCKS] = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 60; round++) {
        size_t i = below(&seed, BLOCKS), limit = 200 * KIB >> below(&seed, 12);
        size_t size = below(&seed, 6) ? below(&seed, limit) : 0;
        blocks[i] = shmem_realloc(blocks[i], size);
        CHECK_EQ(blocks[i] != NULL, size > 0);
        CHECK_FILLED(blocks[i], size < sizes[i] ? size : sizes[i], left);
        if ((sizes[i] = size)) check_reachable(blocks[i], size);
    }
    for (int i = 0; i < BLOCKS; i++) {
        CHECK_FILLED(blocks[i], sizes[i], left);
        CHECK(shmem_realloc(blocks[i], 0) == NULL);
    }
}

static void a_failed_allocation_changes_nothing(void) {
    char *block = shmem_malloc(KIB);
    check_reachable(block, KIB);
    CHECK(shmem_malloc((size_t)64 << 40) == NULL);
    CHECK(shmem_realloc(block, (size_t)64 << 40) == NULL);
    CHECK(shmem_realloc(block, SIZE_MAX) == NULL);
    CHECK_FILLED(block, KIB, left);
    shmem_free(block);
}

/* Real programs overrun their last block a little. This runs first, while the heap is untouched. */
static void a_small_overrun_is_tolerated(void) {
    char *block = shmem_malloc(KIB);
    CHECK(block);
    check_reachable(block, KIB + 100);
    char *next = symmetric(KIB);
    CHECK(next >= block + KIB && next < block + KIB + 100);
    CHECK(all_equal(next, KIB, 0));
    shmem_free(next);
    shmem_free(block);
}

/* SHMEM_SYMMETRIC_SIZE is unset here, or far smaller. */
static void the_heap_grows_unasked(void) {
    char *block = shmem_malloc(300 * MIB);
    CHECK(block);
    check_reachable(block + 300 * MIB - KIB, KIB);
    shmem_free(block);
}

static void any_hint_gives_ordinary_memory(void) {
    const long both = SHMEM_MALLOC_ATOMICS_REMOTE | SHMEM_MALLOC_SIGNAL_REMOTE;
    const long hints[] = {0, SHMEM_MALLOC_ATOMICS_REMOTE, SHMEM_MALLOC_SIGNAL_REMOTE, both, ~both};
    for (size_t i = 0; i < COUNT(hints); i++) {
        char *block = shmem_malloc_with_hints(KIB, hints[i]);
        check_reachable(block, KIB);
        CHECK(shmem_malloc_with_hints(0, hints[i]) == NULL);
        shmem_free(block);
    }
}

static void check_pointers(int *cells) {
    shmem_team_t reversed = reversed_world();
    CHECK(shmem_ptr(cells, me) == cells);
    for (int pe = 0; pe < npes; pe++) {
        int *theirs = shmem_ptr(cells + me, pe);
        CHECK_EQ(theirs != NULL, is_near(pe));
        CHECK(shmem_team_ptr(SHMEM_TEAM_WORLD, cells + me, pe) == theirs);
        CHECK(shmem_team_ptr(reversed, cells + me, npes - 1 - pe) == theirs);
        CHECK(shmem_pe_accessible(pe) == 1 && shmem_addr_accessible(cells, pe) == 1);
        if (theirs) *theirs = me + 1;
    }
    shmem_barrier_all();
    for (int pe = 0; pe < npes; pe++) CHECK_EQ(cells[pe], is_near(pe) ? pe + 1 : 0);
    CHECK(!shmem_ptr(cells, -1) && !shmem_ptr(cells, npes));
    CHECK(!shmem_team_ptr(SHMEM_TEAM_INVALID, cells, 0));
    CHECK(!shmem_addr_accessible(cells, -1) && !shmem_addr_accessible(cells, npes));
    shmem_team_destroy(reversed);
}

static void pointers_and_accessibility(void) {
    static int cells[64];
    static _Thread_local int of_a_thread;
    int on_the_stack = 0, *from_malloc = calloc(1, sizeof(int));
    check_pointers(cells);
    check_pointers(symmetric(sizeof cells));
    const int *private[] = {NULL, &on_the_stack, from_malloc, &of_a_thread};
    for (size_t i = 0; i < COUNT(private); i++)
        CHECK(!shmem_addr_accessible(private[i], right) && !shmem_ptr(private[i], right));
    CHECK(!shmem_pe_accessible(-1) && !shmem_pe_accessible(npes));
    free(from_malloc);
}

int main(int argc, char **argv) {
    /* The loader puts a PIE program high, and any other in the lowest 4 GiB. */
    CHECK(argc == 2 && (strcmp(argv[1], "pie") == 0) == ((uintptr_t)&zeroed > UINT32_MAX));
    written_before_init = 7;
    large_bss[9 * MIB] = 3;
    start();
    RUN(a_small_overrun_is_tolerated);
    RUN(statics_keep_their_values);
    RUN(statics_take_rma_and_atomics);
    RUN(constants_are_sources);
    RUN(fork_copies_static_data);
    RUN(system_and_popen);
    RUN(realloc_keeps_contents);
    RUN(a_failed_allocation_changes_nothing);
    RUN(the_heap_grows_unasked);
    RUN(any_hint_gives_ordinary_memory);
    RUN(pointers_and_accessibility);
    return finish();
}
