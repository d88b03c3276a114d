/* Atomics, waits and locks. */
#include "cases.h"

/* Every PE works on PE 0's words at once, from near and far. */
#define CONTENDED_ATOMICS(name, T)                                                            \
    void name(void) {                                                                         \
        enum { TIMES = 12 };                                                                  \
        struct { T count, swapped, compared, anded, ored, xored, after; } *at, start = {0};   \
        static T totals[2];                                                                   \
        start.anded = (T)~(T)0;                                                               \
        store(at = target(GPU_HEAP), &start, sizeof start);                                   \
        totals[0] = totals[1] = 0;                                                            \
        shmem_barrier_all();                                                                  \
        const shmemx_stats_t before = stats();                                                \
        EACH(i, TIMES) {                                                                      \
            totals[0] += i % 2 ? shmem_atomic_fetch_inc(&at->count, 0)                        \
                               : shmem_atomic_fetch_add(&at->count, (T)1, 0);                 \
            totals[1] += shmem_atomic_swap(&at->swapped, (T)(me * TIMES + i + 1), 0);         \
        }                                                                                     \
        CHECK_ROUTE(before, 0, 2 * TIMES);                                                    \
        for (T seen = 0, found, wins = 0; wins < 3; wins += found == seen, seen = found)      \
            found = shmem_atomic_compare_swap(&at->compared, seen, (T)(seen + 1), 0);         \
        const T low = (T)1 << me, high = (T)1 << (8 * sizeof(T) - 1 - me);                    \
        CHECK(shmem_atomic_fetch_and(&at->anded, (T)~low, 0) & low);                          \
        CHECK(!(shmem_atomic_fetch_or(&at->ored, low, 0) & low));                             \
        CHECK(!(shmem_atomic_fetch_xor(&at->xored, low | high, 0) & low));                    \
        shmem_atomic_and(&at->anded, (T)~high, 0);                                            \
        shmem_atomic_or(&at->ored, high, 0);                                                  \
        shmem_atomic_xor(&at->xored, low, 0);                                                 \
        shmem_barrier_all();                                                                  \
        /* More than the inbox holds. */                                                      \
        EACH(i, 300) i % 2 ? shmem_atomic_inc(&at->count, 0)                                  \
                           : shmem_atomic_add(&at->count, (T)3, 0);                           \
        shmem_barrier_all();                                                                  \
        shmem_sum_reduce(SHMEM_TEAM_WORLD, totals, totals, 2);                                \
        const T all = npes * TIMES, lows = ((T)1 << npes) - 1;                                \
        const T highs = lows << (8 * sizeof(T) - npes);                                       \
        CHECK_EQ(totals[0], all * (all - 1) / 2);                                             \
        CHECK_EQ(totals[1] + shmem_atomic_fetch(&at->swapped, 0), all * (all + 1) / 2);       \
        CHECK_EQ(shmem_atomic_fetch(&at->count, 0), all + npes * 600);                        \
        CHECK_EQ(shmem_atomic_fetch(&at->compared, 0), npes * 3);                             \
        CHECK_EQ(shmem_atomic_fetch(&at->anded, 0), (T) ~(lows | highs));                     \
        CHECK_EQ(shmem_atomic_fetch(&at->ored, 0), lows | highs);                             \
        CHECK_EQ(shmem_atomic_fetch(&at->xored, 0), highs);                                   \
        CHECK_EQ(shmem_atomic_fetch(&at->after, 0), 0);                                       \
    }
CONTENDED_ATOMICS(narrow_atomics, unsigned)
CONTENDED_ATOMICS(wide_atomics, unsigned long)

void atomics_that_fetch_later(void) {
    EACH(remote, HEAPS) EACH(own, KINDS) {
        unsigned long *word = target(remote), *old = local(own);
        const unsigned long expected[] = {5, 5, 6, 16, 12, 15, 6, 7};
        clear(old, sizeof expected);
        shmem_atomic_set(word, 5ul, right);
        EACH(step, 8) {
            shmem_fence();
            if (step == 0) shmem_atomic_fetch_nbi(old + step, word, right);
            if (step == 1) shmem_atomic_fetch_inc_nbi(old + step, word, right);
            if (step == 2) shmem_atomic_fetch_add_nbi(old + step, word, 10ul, right);
            if (step == 3) shmem_atomic_swap_nbi(old + step, word, 12ul, right);
            if (step == 4) shmem_atomic_compare_swap_nbi(old + step, word, 12ul, 15ul, right);
            if (step == 5) shmem_atomic_fetch_and_nbi(old + step, word, 6ul, right);
            if (step == 6) shmem_atomic_fetch_or_nbi(old + step, word, 3ul, right);
            if (step == 7) shmem_atomic_fetch_xor_nbi(old + step, word, 9ul, right);
            /* A fence does not order fetches. */
            shmem_quiet();
        }
        CHECK_HOLDS(old, expected, sizeof expected);
        shmem_barrier_all();
        CHECK_EQ(load_long((long *)word), 14);
        shmem_barrier_all();
    }
    double *real = target(GPU_HEAP);
    shmem_atomic_set(real, me + 0.5, right);
    shmem_quiet();
    CHECK(shmem_atomic_swap(real, 2.0, right) == me + 0.5 && shmem_atomic_fetch(real, right) == 2);
}

void waits_and_tests(void) {
    int *words = target(GPU_HEAP), values[] = {1, 2, 3, 4};
    const int skip_first[] = {1, 0, 0, 0};
    size_t at[4];
    clear(words, sizeof values);
    CHECK(!shmem_test(words, SHMEM_CMP_NE, 0) && shmem_test(words, SHMEM_CMP_LE, 0));
    CHECK(shmem_test_any(words, 4, NULL, SHMEM_CMP_GT, 0) == SIZE_MAX);
    CHECK(shmem_test_any_vector(words, 4, NULL, SHMEM_CMP_EQ, values) == SIZE_MAX);
    CHECK_EQ(shmem_test_some(words, 4, at, NULL, SHMEM_CMP_GT, 0), 0);
    shmem_barrier_all();

    nap(1000 * me);
    shmem_p(words + 2, 3, right);
    CHECK_EQ(shmem_wait_until_any(words, 4, NULL, SHMEM_CMP_GT, 0), 2);
    CHECK_EQ(shmem_wait_until_any_vector(words, 4, NULL, SHMEM_CMP_EQ, values), 2);
    CHECK(shmem_wait_until_some(words, 4, at, NULL, SHMEM_CMP_NE, 0) == 1 && at[0] == 2);
    CHECK_EQ(shmem_test_any(words, 4, NULL, SHMEM_CMP_EQ, 3), 2);
    CHECK(!shmem_test_all(words, 4, NULL, SHMEM_CMP_GT, 0));
    CHECK(!shmem_test_all_vector(words, 4, skip_first, SHMEM_CMP_EQ, values));
    shmem_barrier_all();

    shmem_atomic_add(words + 1, 2, right);
    shmem_atomic_set(words + 3, 4, right);
    shmem_wait_until_all(words, 4, skip_first, SHMEM_CMP_GE, 2);
    CHECK(shmem_test_all_vector(words, 4, skip_first, SHMEM_CMP_EQ, values));
    CHECK_EQ(shmem_test_some_vector(words, 4, at, NULL, SHMEM_CMP_EQ, values), 3);
    CHECK_EQ(shmem_wait_until_some_vector(words, 4, at, NULL, SHMEM_CMP_LT, values), 1);
    CHECK_EQ(at[0], 0);
    shmem_barrier_all();

    shmem_atomic_inc(words, right);
    while (!shmem_test(words, SHMEM_CMP_EQ, 1)) continue;
    shmem_wait_until_all_vector(words, 4, NULL, SHMEM_CMP_EQ, values);
    CHECK(shmem_test_all(words, 4, NULL, SHMEM_CMP_GT, 0));
    shmem_barrier_all();

    short *half = target(GPU_HEAP);
    shmem_p(half + 1, (short)-7, right);
    shmem_wait_until(half + 1, SHMEM_CMP_LT, (short)0);
}

void locks(void) {
    long *lock = target(GPU_HEAP), *count = lock + 1;
    clear(lock, 2 * sizeof(long));
    shmem_barrier_all();
    EACH(i, 10) {
        if (i % 2 || shmem_test_lock(lock)) shmem_set_lock(lock);
        shmem_p(count, shmem_g(count, 0) + 1, 0);
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK_EQ(shmem_g(count, 0), 10 * npes);
}
