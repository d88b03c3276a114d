/* Scenes of loops that poll. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stage.h"

static long lock, words[40], beats;
static uint64_t arrivals = 2;

static bool has(const char *word) {
    for (char **argument = arguments; *argument; argument++)
        if (strcmp(*argument, word) == 0) return true;
    return false;
}

static long fetch_later(void) {
    static long fetched;
    shmem_long_atomic_fetch_nbi(&fetched, &flag, last);
    shmem_quiet();
    return fetched;
}

static bool is_any_set(size_t count, size_t at_once) {
    long copy[COUNT(words)];
    for (size_t i = 0; i < count; i += at_once) shmem_long_get(&copy[i], &words[i], at_once, last);
    return memchr(copy, 1, count * sizeof(long));
}

static long get_under_a_lock(void) {
    static long turn;
    shmem_set_lock(&turn);
    const long value = shmem_long_g(&flag, last);
    shmem_clear_lock(&turn);
    return value;
}

#define POLL(name, is_done) \
    if (is(name))           \
        while (!(is_done)) pause_between()

/* everyone_polls CALL [sleeping|yielding]: for what never comes. */
SCENE(everyone_polls) {
    const bool sleeps = has("sleeping"), yields = has("yielding");
#define pause_between() (sleeps ? nap(1000) : yields ? (void)sched_yield() : (void)0)
    if (me == 0) shmem_set_lock(&lock);
    shmem_barrier_all();
    POLL("test", shmem_long_test(&flag, SHMEM_CMP_EQ, 1)); /* [test] */
    POLL("holds", !shmem_long_test(&flag, SHMEM_CMP_EQ, 0));
    POLL("any", shmem_long_test_any(words, 40, NULL, SHMEM_CMP_NE, 0) != SIZE_MAX);
    POLL("signal", shmem_signal_fetch(&arrivals) == 3);
    POLL("fetch", shmem_long_atomic_fetch(&flag, last)); /* [fetch] */
    POLL("add", shmem_long_atomic_fetch_add(&flag, 0, last));
    POLL("swap", shmem_long_atomic_compare_swap(&flag, 1, 2, last));
    POLL("get", shmem_long_g(&flag, last));
    POLL("nbi", fetch_later());
    POLL("pair", is_any_set(2, 2));
    POLL("six", is_any_set(6, 1));
    POLL("locked", get_under_a_lock());
    POLL("lock", shmem_test_lock(&lock) == 0); /* [lock] */
    for (size_t i = 0;; i++) CHECK(!shmem_long_test(&words[i % COUNT(words)], SHMEM_CMP_EQ, 1));
}

/* amid_traffic HOW: PE 0 polls until the cue, while the last PE keeps the job moving. */
SCENE(amid_traffic) {
    if (me == last) {
        while (!has_cue()) shmem_long_atomic_inc(&beats, 0), nap(20000);
        set_every_flag();
    }
    const bool is_tight = is("tight");
    for (long turn = 0; !shmem_long_test(&flag, SHMEM_CMP_EQ, 1); turn++) {
        if (is_tight) continue;
        if (is("sleeping")) nap(1000);
        if (is("busy")) compute(5);
        if (is("bursts") && turn % 1000 == 0) compute(5000);
    }
}

static bool is_cued(long turn) { return turn % 100000 == 0 && has_cue(); }

/* not_waiting HOW: loops that look like a wait, and end on cue. */
SCENE(not_waiting) {
    const bool puts = is("rare_puts"), counts = is("counting"), reads = is("reading");
    for (long turn = 1; (puts || counts || reads) && !is_cued(turn); turn++) {
        if (puts) CHECK(!shmem_long_test(&flag, SHMEM_CMP_EQ, 1));
        if (puts && turn % 100000 == 1) shmem_long_p(&beats, 1, me);
        if (counts) shmem_long_atomic_fetch_inc(&beats, me);
        if (reads) CHECK_EQ(shmem_long_g(&words[turn % COUNT(words)], me), 0);
    }
    for (long turn = 1; is("locking") && !is_cued(turn); turn++)
        shmem_set_lock(&lock), beats++, shmem_clear_lock(&lock);
    while (is("working") && !has_cue())
        CHECK(!shmem_long_test(&flag, SHMEM_CMP_EQ, 1)), compute(5000);
    for (long done = 0; is("collectives") && !done; nap(1000)) {
        CHECK(!shmem_long_test(&flag, SHMEM_CMP_EQ, 1));
        beats = has_cue();
        shmem_long_max_reduce(SHMEM_TEAM_SHARED, words, &beats, 1);
        done = words[0];
    }
    for (int turn = 0; is("giving_up") && turn < 100; turn++)
        CHECK(!shmem_long_test(&flag, SHMEM_CMP_EQ, 1)), nap(10000);
    await_cue();
}

/* outliving: the last PE exits without finalize, and PE 0 polls between naps until the cue. */
SCENE(outliving) {
    if (me == last) exit(0);
    while (!has_cue()) CHECK(!shmem_long_test(&flag, SHMEM_CMP_EQ, 1)), nap(20000);
    puts("passed");
    exit(0);
}
