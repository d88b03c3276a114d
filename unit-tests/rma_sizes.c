/* Puts and gets of every size and alignment, with the local side in every kind of memory. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"

enum { MARGIN = 64, UNTOUCHED = 0xa5 };

static void check_margins(const unsigned char *bytes, size_t size) {
    if (!all_equal(bytes - MARGIN, MARGIN, UNTOUCHED) ||
        !all_equal(bytes + size, MARGIN, UNTOUCHED))
        FAIL("a transfer of %zu bytes wrote outside its range", size);
}

static void wipe(unsigned char *bytes, size_t size) {
    memset(bytes - MARGIN, UNTOUCHED, size + 2 * MARGIN);
}

/* Puts `size` bytes to the right and gets them back. Both buffers have a margin either side. */
static void round_trip(unsigned char *remote, unsigned char *local, size_t size, bool blocking) {
    static uint64_t trip;
    uint64_t seed = ++trip * npes;
    wipe(remote, size);
    fill(local, size, seed + me);
    shmem_barrier_all();

    shmemx_stats_t before = stats();
    (blocking ? shmem_putmem : shmem_putmem_nbi)(remote, local, size, right);
    if (!blocking) shmem_quiet();
    wipe(local, size); /* The source is ours again, so this must not reach the target. */
    shmem_barrier_all();
    CHECK_FILLED(remote, size, seed + left);
    check_margins(remote, size);

    (blocking ? shmem_getmem : shmem_getmem_nbi)(local, remote, size, right);
    if (!blocking) shmem_quiet();
    CHECK_FILLED(local, size, seed + me);
    check_margins(local, size);
    if (size > 0) CHECK_ROUTE(before, right, 2);
    shmem_barrier_all();
}

static void round_trips(unsigned char *remote, unsigned char *local, size_t size) {
    static size_t turn;
    for (int blocking = 0; blocking < 2; blocking++, turn++)
        round_trip(remote + MARGIN + turn % 9, local + MARGIN + turn % 7, size, blocking);
}

static size_t with_margins(size_t size) { return size + 4 * MARGIN; }

static void every_small_size(void) {
    unsigned char local[KIB], *remote = symmetric(sizeof local);
    for (size_t size = 0; size <= 130; size++) round_trips(remote, local, size);
    shmem_free(remote);
}

/* Packing gives way to RMA a few headers short of 16 KiB, at a size that is the library's secret.
 */
static void around_the_pack_limit(void) {
    unsigned char local[20 * KIB], *remote = symmetric(sizeof local);
    for (size_t size = 16 * KIB - 256; size <= 16 * KIB + 32; size += 8) {
        round_trips(remote, local, size);
        round_trips(remote, local, size + 1);
    }
    shmem_free(remote);
}

static void powers_of_two(unsigned char *local, size_t largest) {
    unsigned char *remote = symmetric(with_margins(largest));
    for (size_t size = 256; size <= largest; size *= 2)
        for (size_t near = size - 1; near <= size + 1; near++) round_trips(remote, local, near);
    shmem_free(remote);
}

static void local_side_on_the_stack(void) {
    unsigned char local[with_margins(256 * KIB)];
    powers_of_two(local, 256 * KIB);
}

static void local_side_from_malloc(void) {
    unsigned char *local = malloc(with_margins(MIB));
    CHECK(local);
    powers_of_two(local, MIB);
    free(local);
}

static void local_side_on_the_heap(void) {
    unsigned char *local = symmetric(with_margins(MIB));
    powers_of_two(local, MIB);
    shmem_free(local);
}

static void read_only_source(void) {
    static const char text[64 * KIB] = "constant data cannot be registered for writing";
    char *remote = symmetric(sizeof text);
    shmem_putmem(remote, text, sizeof text, right);
    shmem_barrier_all();
    CHECK(memcmp(remote, text, sizeof text) == 0);
    shmem_free(remote);
}

/* The specification lets a transfer of nothing name null pointers. */
static void nothing_at_null(void) {
    uint64_t *signal = symmetric(sizeof *signal);
    shmem_putmem(NULL, NULL, 0, right);
    shmem_getmem(NULL, NULL, 0, right);
    shmem_long_put_nbi(NULL, NULL, 0, right);
    shmem_long_get_nbi(NULL, NULL, 0, right);
    shmem_putmem_signal(NULL, NULL, 0, signal, 7, SHMEM_SIGNAL_SET, right);
    CHECK_EQ(shmem_signal_wait_until(signal, SHMEM_CMP_NE, 0), 7);
    shmem_free(signal);
}

/* More transfers in flight than any queue holds, small and large mixed, under one quiet. */
static void many_outstanding(void) {
    enum { TRANSFERS = 3000 };
    size_t starts[TRANSFERS + 1] = {0};
    for (int i = 0; i < TRANSFERS; i++) starts[i + 1] = starts[i] + (i % 10 ? 1 + i % 200 : 20000);
    size_t total = starts[TRANSFERS];
    unsigned char *remote = symmetric(total), *local = malloc(total);
    CHECK(local);
    fill(local, total, me);

    shmemx_stats_t before = stats();
    for (int i = 0; i < TRANSFERS; i++)
        shmem_putmem_nbi(remote + starts[i], local + starts[i], starts[i + 1] - starts[i], right);
    shmem_quiet();
    memset(local, 0, total);
    for (int i = 0; i < TRANSFERS; i++)
        shmem_getmem_nbi(local + starts[i], remote + starts[i], starts[i + 1] - starts[i], right);
    shmem_quiet();
    CHECK_FILLED(local, total, me);
    CHECK_ROUTE(before, right, 2 * TRANSFERS);
    free(local);
    shmem_free(remote);
}

/* The heap is registered in segments of 32 MiB, so each of these spans at least three. */
static void across_segments(void) {
    size_t size = 65 * MIB + 3;
    unsigned char *remote = symmetric(with_margins(size));
    unsigned char *heap = symmetric(with_margins(size)), *private = malloc(with_margins(size));
    CHECK(private);
    round_trip(remote + MARGIN + 1, private + MARGIN, size, true);
    round_trip(remote + MARGIN, heap + MARGIN + 5, size, false);
    free(private);
    shmem_free(heap);
    shmem_free(remote);
}

int main(int argc, char **argv) {
    start();
    if (argc > 1 && strcmp(argv[1], "huge") == 0) {
        RUN(across_segments);
        return finish();
    }
    RUN(every_small_size);
    RUN(around_the_pack_limit);
    RUN(local_side_on_the_stack);
    RUN(local_side_from_malloc);
    RUN(local_side_on_the_heap);
    RUN(read_only_source);
    RUN(nothing_at_null);
    RUN(many_outstanding);
    return finish();
}
