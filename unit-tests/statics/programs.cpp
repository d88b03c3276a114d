// One job of two executables. Built twice, with FIRST 1 and 2; `launch.sh` gives the last PE the second.
//
// Usage: programs same | apart | CASE. Each case is an access that must be refused, by PE 0 unless it
// is collective.
#include <cstring>
#include <symheap/device.hpp>

#include "../harness.h"

// The two have the same code. Only the first value of a variable tells them apart.
long variable = FIRST;
static const long constant[2] = {5, 6};
static uint64_t word;
static long lock, array[4096], psync[SHMEM_SYNC_SIZE];
static long *cell;
static uint64_t *heap_word;
static int last;

static void the_heap_works() {
    shmem_long_put_signal(cell, &constant[1], 1, heap_word, 1, SHMEM_SIGNAL_ADD, right);
    shmem_signal_wait_until(heap_word, SHMEM_CMP_EQ, 1);
    CHECK_EQ(*cell, 6);
    shmem_barrier_all();
    // The local side of a transfer may be anywhere.
    shmem_long_get(array, cell, 1, right);
    CHECK_EQ(array[0], 6);
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, cell + 1, cell, 1);
    CHECK_EQ(cell[1], 6 * npes);
    shmem_set_lock(cell + 2);
    shmem_clear_lock(cell + 2);
}

static void check_reach(int pe, bool is_same) {
    CHECK_EQ(shmem_pe_accessible(pe), is_same);
    CHECK_EQ(shmem_addr_accessible(cell, pe), 1);
    CHECK_EQ(shmem_ptr(cell, pe) != nullptr, is_near(pe));
    for (const long *object : {static_cast<const long *>(&variable), constant}) {
        CHECK_EQ(shmem_addr_accessible(object, pe), is_same);
        // A PE reads its own copy of a constant.
        CHECK_EQ(shmem_ptr(object, pe) != nullptr, is_same && (is_near(pe) || object == constant));
        if (is_same) CHECK_EQ(shmem_long_g(object, pe), *object);
    }
    CHECK_EQ(symheap::ptr(&variable, pe) != nullptr, is_same && is_near(pe));
}

static void all_are_alike() {
    for (int pe = 0; pe < npes; pe++) check_reach(pe, true);
}

static void the_last_is_apart() {
    for (int pe = 0; pe < npes; pe++) check_reach(pe, (pe == last) == (me == last));
    shmem_team_t alike;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, last, nullptr, 0, &alike);
    if (me == last) return;
    shmem_long_sum_reduce(alike, array, &variable, 1);
    CHECK_EQ(array[0], last * variable);
    shmem_barrier(0, 0, last, psync);
}

static void refuse(const char *name) {
    const auto is = [&](const char *other) { return !strcmp(name, other); };
    if (is("reduce")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, array, cell, 1);
    if (is("broadcast")) shmem_long_broadcast(SHMEM_TEAM_WORLD, cell, array, 4096, 0);
    if (is("psync")) shmem_barrier(0, 0, npes, psync);
    if (is("kernel_reduce")) symheap::sum_reduce(SHMEM_TEAM_WORLD, array, array, 4096);
    if (is("kernel_broadcast")) symheap::broadcast(SHMEM_TEAM_WORLD, array, array, 512, 0);
    if (is("kernel_fcollect")) symheap::fcollect(SHMEM_TEAM_WORLD, array, cell, 512);
    if (me != 0) return;
    if (is("put")) shmem_long_p(&variable, 7, last);
    if (is("iget")) shmem_long_iget(cell, array, 1, 2, 3, last);
    if (is("constant")) shmem_long_g(constant, last);
    if (is("atomic")) shmem_long_atomic_inc(&variable, last);
    if (is("signal")) shmem_long_put_signal(cell, cell, 1, &word, 1, SHMEM_SIGNAL_SET, last);
    if (is("trigger")) shmemx_uint64_atomic_add_when(heap_word, 1, &word, 1, last);
    if (is("lock")) shmem_test_lock(&lock);
    if (is("kernel_put")) symheap::p(&variable, 7L, last), symheap::quiet();
    if (is("kernel_atomic")) symheap::atomic_fetch_add(&variable, 1L, last);
    if (is("kernel_signal")) symheap::put_signal(cell, cell, 1, &word, 1, SHMEM_SIGNAL_SET, last);
}

int main(int, char **argv) {
    start();
    last = npes - 1;
    cell = static_cast<long *>(symmetric(sizeof array));
    heap_word = static_cast<uint64_t *>(symmetric(sizeof *heap_word));
    if (!strcmp(argv[1], "same")) {
        RUN(all_are_alike);
    } else if (!strcmp(argv[1], "apart")) {
        RUN(the_heap_works);
        RUN(the_last_is_apart);
    } else {
        refuse(argv[1]);
    }
    return finish();
}
