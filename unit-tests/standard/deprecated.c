/* deprecated [threaded]: active sets and old names. With one thread, a set of all PEs borrows the
 * world team; at SHMEM_THREAD_MULTIPLE it goes through pSync as other sets do. */
#include <mpp/shmem.h>
#include <mpp/shmemx.h>
#include <string.h>

#include "model.h"

#define SAME(name) _Static_assert(_SHMEM_##name == SHMEM_##name, #name);
SAME(SYNC_VALUE) SAME(BARRIER_SYNC_SIZE) SAME(BCAST_SYNC_SIZE) SAME(COLLECT_SYNC_SIZE)
SAME(REDUCE_SYNC_SIZE) SAME(REDUCE_MIN_WRKDATA_SIZE) SAME(MAJOR_VERSION) SAME(MINOR_VERSION)
SAME(MAX_NAME_LEN) SAME(CMP_EQ) SAME(CMP_NE) SAME(CMP_GT) SAME(CMP_GE) SAME(CMP_LT) SAME(CMP_LE)

#define FITS(name) _Static_assert(SHMEM_##name##_SYNC_SIZE <= SHMEM_SYNC_SIZE, #name);
FITS(BARRIER) FITS(BCAST) FITS(COLLECT) FITS(REDUCE) FITS(ALLTOALL) FITS(ALLTOALLS)

static struct workspace *workspace, *workspaces[THREADS];

static struct group active_set(int start, int log_stride, int size) {
    return (struct group){SHMEM_TEAM_INVALID, (me - start) >> log_stride, size, start, log_stride};
}

static void on_all_pes(void) {
    shmemx_stats_t before = stats();
    check_edges(active_set(0, 0, npes), workspace, 600 * KIB);
    CHECK_ROUTE(before, EVERY_PE, 0);
    if (me == 0) CHECK_EQ(stats().messages > before.messages, !is_one_node());
}

static void on_odd_and_even_pes_at_once(void) {
    check_edges(active_set(me % 2, 1, (npes - me % 2 + 1) / 2), workspace, 70 * KIB);
}

static void on_random_sets(void) {
    uint64_t seed = 1;
    for (int round = 0; round < 30; round++) {
        int log_stride = below(&seed, 3), size = 1 + below(&seed, ((npes - 1) >> log_stride) + 1);
        int start = below(&seed, npes - ((size - 1) << log_stride));
        size_t bytes = random_size(&seed, 128 * KIB);
        struct group set = active_set(start, log_stride, size);
        if (me >= start && set.rank < size && me == start + (set.rank << log_stride))
            check_batch(set, workspace, seed, bytes);
        shmem_barrier_all();
    }
}

/* One pSync serves a run of barriers on one set. Only shmem_barrier completes puts. */
static void barrier_and_sync(void) {
    enum { ROUNDS = 40 };
    static long sync[SHMEM_BARRIER_SYNC_SIZE], cells[ROUNDS];
    int start = me % 2, size = (npes - start + 1) / 2;
    int next = me + 2 < npes ? me + 2 : start, last = start + 2 * (size - 1);
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 10 < 2 && me == last) nap(2000);
        shmem_long_p(&cells[round], next + 1, next);
        if (round % 2) shmem_quiet();
        round % 2 ? shmem_sync(start, 1, size, sync) : shmem_barrier(start, 1, size, sync);
        CHECK_EQ(cells[round], me + 1);
    }
    for (size_t i = 0; i < COUNT(sync); i++) CHECK_EQ(sync[i], SHMEM_SYNC_VALUE);
}

static void old_names(void) {
    CHECK(_my_pe() == me && _num_pes() == npes);
    CHECK(strcmp(_SHMEM_VENDOR_STRING, SHMEM_VENDOR_STRING) == 0);
    long *block = shmalloc(sizeof *block), *aligned = shmemalign(4096, sizeof *block);
    CHECK(block && aligned && (uintptr_t)aligned % 4096 == 0);
    shmem_long_p(block, me, right);
    CHECK((block = shrealloc(block, MIB)));
    CHECK_EQ(*block, left);
    shfree(block);
    shfree(aligned);
}

#define WAITS_FOR_A_CHANGE(T, wait)        \
    {                                      \
        static T word;                     \
        nap(me % 2 * 3000);                \
        shmem_p(&word, -1, right);         \
        wait;                              \
        CHECK_EQ(*(volatile T *)&word, -1); \
    }

static void old_waits(void) {
    WAITS_FOR_A_CHANGE(short, shmem_short_wait(&word, 0))
    WAITS_FOR_A_CHANGE(int, shmem_int_wait(&word, 0))
    WAITS_FOR_A_CHANGE(long, shmem_long_wait(&word, 0))
    WAITS_FOR_A_CHANGE(long long, shmem_longlong_wait(&word, 0))
    WAITS_FOR_A_CHANGE(long, shmem_wait(&word, 0))
    WAITS_FOR_A_CHANGE(long, (shmem_wait_until)(&word, _SHMEM_CMP_LT, 0))
    WAITS_FOR_A_CHANGE(short, while (!shmem_short_test(&word, SHMEM_CMP_LT, 0)) continue)
    static unsigned short high = 40000;
    CHECK(shmem_ushort_test(&high, SHMEM_CMP_GT, 1) && !shmem_test(&high, SHMEM_CMP_LT, 1));
}

static void batches_of_one_thread(int thread) {
    nap((thread + me) % THREADS * 3000);
    for (size_t bytes = 8; bytes < 32 * KIB; bytes *= 7)
        check_batch(active_set(0, 0, npes), workspaces[thread], thread + bytes, bytes);
}

static void on_all_pes_from_several_threads(void) {
    for (int thread = 0; thread < THREADS; thread++) workspaces[thread] = new_workspace(32 * KIB);
    in_threads(batches_of_one_thread);
}

int main(int argc, char **argv) {
    bool threaded = argc == 2 && strcmp(argv[1], "threaded") == 0;
    threaded ? start_threaded() : start();
    workspace = new_workspace(600 * KIB);
    RUN(on_all_pes);
    if (threaded) {
        RUN(on_all_pes_from_several_threads);
    } else {
        RUN(on_odd_and_even_pes_at_once);
        RUN(on_random_sets);
        RUN(barrier_and_sync);
        RUN(old_names);
        RUN(old_waits);
    }
    return finish();
}
