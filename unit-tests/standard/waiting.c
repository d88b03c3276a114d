/* Waits that block until other PEs act, atomics under contention, and locks. */
#include <string.h>

#include "support.h"

enum { MOST_PES = 16 };

/* Every PE raises its own flag on every PE, the last PE late. */
static int *raise_flags(void) {
    int *flags = symmetric(npes * sizeof *flags);
    if (me == npes - 1) nap(5000);
    shmemx_stats_t before = stats();
    for (int pe = 0; pe < npes; pe++) shmem_int_atomic_set(&flags[me], me + 1, pe);
    CHECK_ROUTE(before, EVERY_PE, 1);
    return flags;
}

enum form { ALL, ANY, SOME };

/* One call of one of the twelve routines. Returns how many flags it found, with their indices. */
static size_t look(enum form form, bool blocks, const int *values, int *flags, const int *mask,
                   size_t *indices) {
#define SCALAR(routine, ...) shmem_int_##routine(flags, npes, __VA_ARGS__, SHMEM_CMP_NE, 0)
#define VECTOR(routine, ...) \
    shmem_int_##routine##_vector(flags, npes, __VA_ARGS__, SHMEM_CMP_EQ, values)
#define LOOK(...) (values ? VECTOR(__VA_ARGS__) : SCALAR(__VA_ARGS__))
    if (form == SOME)
        return blocks ? LOOK(wait_until_some, indices, mask) : LOOK(test_some, indices, mask);
    if (form == ANY) {
        *indices = blocks ? LOOK(wait_until_any, mask) : LOOK(test_any, mask);
        return *indices != SIZE_MAX;
    }
    for (int pe = 0; pe < npes; pe++) indices[pe] = pe;
    return (blocks ? LOOK(wait_until_all, mask), 1 : LOOK(test_all, mask)) ? npes : 0;
}

static void each_flag_is_found_once(void) {
    int values[MOST_PES];
    for (int pe = 0; pe < npes; pe++) values[pe] = pe + 1;
    for (int routine = 0; routine < 12; routine++) {
        bool blocks = routine & 1, vector = routine & 2;
        int *flags = raise_flags(), seen[MOST_PES] = {0};
        for (int remaining = npes; remaining > 0;) {
            size_t indices[MOST_PES];
            size_t found = look(routine / 4, blocks, vector ? values : NULL, flags, seen, indices);
            CHECK(found > 0 || !blocks);
            for (size_t i = 0; i < found; i++, remaining--) {
                CHECK(indices[i] < (size_t)npes && !seen[indices[i]]++);
                CHECK_EQ(flags[indices[i]], indices[i] + 1);
            }
        }
        shmem_free(flags);
    }
}

/* Calls on several arrays in turn must not fall into step and starve an index. */
static void any_returns_each_index_eventually(void) {
    enum { LENGTH = 12 };
    static long arrays[4][LENGTH];
    const long zeros[LENGTH] = {0};
    unsigned seen[4] = {0};
    for (int call = 0; call < 1000; call++) {
        seen[0] |= 1u << shmem_long_wait_until_any(arrays[0], LENGTH, NULL, SHMEM_CMP_EQ, 0);
        seen[1] |= 1u << shmem_long_test_any(arrays[1], LENGTH, NULL, SHMEM_CMP_EQ, 0);
        seen[2] |= 1u
                   << shmem_long_wait_until_any_vector(arrays[2], LENGTH, NULL, SHMEM_CMP_EQ, zeros);
        seen[3] |= 1u << shmem_long_test_any_vector(arrays[3], LENGTH, NULL, SHMEM_CMP_EQ, zeros);
    }
    for (int i = 0; i < 4; i++) CHECK_EQ(seen[i], (1u << LENGTH) - 1);
}

/* Near and far PEs flip their own bits of one word, and pass tokens through another. */
static void atomics_on_one_word_do_not_interfere(void) {
    enum { ROUNDS = 200 };
    static uint64_t bits, token, held, held_by_all;
    const uint64_t mine = UINT64_C(1) << me;
    held = mine;
    shmemx_stats_t before = stats();
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(!(shmem_uint64_atomic_fetch_or(&bits, mine, 0) & mine));
        CHECK(shmem_uint64_atomic_fetch_xor(&bits, mine, 0) & mine);
        CHECK(!(shmem_uint64_atomic_fetch_xor(&bits, mine, 0) & mine));
        CHECK(shmem_uint64_atomic_fetch_and(&bits, ~mine, 0) & mine);
        held = shmem_uint64_atomic_swap(&token, held, 0);
    }
    CHECK_ROUTE(before, 0, 5 * ROUNDS);
    shmem_barrier_all();
    held += token;
    shmem_uint64_sum_reduce(SHMEM_TEAM_WORLD, &held_by_all, &held, 1);
    CHECK_EQ(held_by_all, (1 << npes) - 1);
}

/* The put is not completed here: clearing the lock must do that. */
static void locks_exclude(void) {
    enum { ROUNDS = 60, LOCKS = 3 };
    static long locks[LOCKS], counts[LOCKS];
    for (int round = 0; round < ROUNDS; round++) {
        int i = round % LOCKS, owner = npes - 1;
        if (round % 5 != 0 || shmem_test_lock(&locks[i]) != 0) shmem_set_lock(&locks[i]);
        shmem_long_p(&counts[i], shmem_long_g(&counts[i], owner) + 1, owner);
        shmem_clear_lock(&locks[i]);
    }
    shmem_barrier_all();
    for (int i = 0; i < LOCKS; i++)
        CHECK_EQ(shmem_long_g(&counts[i], npes - 1), npes * ROUNDS / LOCKS);
}

static void test_lock_does_not_wait(void) {
    long *lock = symmetric(sizeof *lock);
    for (int holder = 0; holder < npes; holder++) {
        if (me == holder) CHECK_EQ(shmem_test_lock(lock), 0);
        shmem_barrier_all();
        if (me != holder) CHECK_EQ(shmem_test_lock(lock), 1);
        shmem_barrier_all();
        if (me == holder) shmem_clear_lock(lock);
        shmem_barrier_all();
    }
    shmem_free(lock);
}

/* No routine tells that a PE has joined the queue, so this reads the second half of the lock on the
 * PE ahead of it, where core/runtime/src/lock.rs writes the successor's number plus one. */
static void await_successor(long *lock, int ahead, int pe) {
    while ((uint16_t)shmem_uint32_atomic_fetch((uint32_t *)lock + 1, ahead) != pe + 1) nap(200);
}

static void first_come_first_served(void) {
    static long lock, turn, go;
    if (me == 0) {
        shmem_set_lock(&lock);
        for (int pe = npes - 1; pe > 0; pe--) {
            shmem_long_atomic_set(&go, 1, pe);
            await_successor(&lock, (pe + 1) % npes, pe);
        }
    } else {
        shmem_long_wait_until(&go, SHMEM_CMP_EQ, 1);
        shmem_set_lock(&lock);
    }
    CHECK_EQ(shmem_long_atomic_fetch_inc(&turn, 0), (npes - me) % npes);
    shmem_clear_lock(&lock);
}

/* However long the wait, it costs the few messages that join the queue and answer others. */
static void waiting_for_a_lock_sends_nothing(void) {
    static long lock;
    if (me == 0) shmem_set_lock(&lock);
    shmem_barrier_all();
    shmemx_stats_t before = stats();
    me == 0 ? nap(200000) : shmem_set_lock(&lock);
    shmemx_stats_t after = stats();
    CHECK(after.direct + after.fabric - before.direct - before.fabric <= 2);
    CHECK(after.messages - before.messages <= 4 * (uint64_t)npes);
    shmem_clear_lock(&lock);
}

int main(void) {
    start();
    CHECK(npes <= MOST_PES);
    RUN(each_flag_is_found_once);
    RUN(any_returns_each_index_eventually);
    RUN(atomics_on_one_word_do_not_interfere);
    RUN(locks_exclude);
    RUN(test_lock_does_not_wait);
    RUN(first_come_first_served);
    RUN(waiting_for_a_lock_sends_nothing);
    return finish();
}
