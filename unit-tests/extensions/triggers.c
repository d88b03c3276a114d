/* triggers [RACES AT_ONCE]: triggered operations, or the race between arming and arrival. */
#include <stdlib.h>
#include <string.h>

#include "../harness.h"

enum { COUNTER, SIGNAL, OTHER, WORDS = 8 };
static uint64_t words[WORDS];

static void reset(void) {
    shmem_barrier_all();
    memset(words, 0, sizeof words);
    shmem_barrier_all();
}

/* Watches a word from outside the library. */
static void sleep_until(const uint64_t *word, uint64_t value) {
    while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != value) nap(100);
}

static void move_counter(int how, int pe) {
    uint64_t *mapped = shmem_ptr(&words[COUNTER], pe);
    if (how == 0) shmem_uint64_p(&words[COUNTER], 5, pe);
    if (how == 1) shmem_signal_add(&words[COUNTER], 7, pe);
    if (how == 2) shmem_uint64_atomic_fetch_or(&words[COUNTER], UINT64_MAX, pe);
    if (how == 3 && mapped) __atomic_store_n(mapped, 5, __ATOMIC_RELEASE);
    if (how == 3 && !mapped) shmem_signal_set(&words[COUNTER], 5, pe);
}

static void it_fires_whoever_moves_the_counter_and_reads_the_source_then(void) {
    const size_t sizes[] = {0, 24, 16000, 2 * MIB};
    char *dest = symmetric(2 * MIB), *source = malloc(2 * MIB);
    for (int how = 0; how < 4; how++) {
        reset();
        memset(source, 0, sizes[how]);
        words[COUNTER] = 4;
        CHECK_EQ(shmemx_putmem_signal_when(&words[COUNTER], 5, dest, source, sizes[how],
                                           &words[SIGNAL], 1, SHMEM_SIGNAL_ADD, right), 0);
        shmem_barrier_all(); /* Its quiet does not wait for the trigger. */
        CHECK_EQ(words[SIGNAL], 0);
        fill(source, sizes[how], me + how);
        shmem_barrier_all();
        move_counter(how, left);
        sleep_until(&words[SIGNAL], 1);
        CHECK_FILLED(dest, sizes[how], left + how);
    }
    shmem_free(dest);
    free(source);
}

static void quiet_completes_one_whose_counter_has_arrived(void) {
    reset();
    shmemx_stats_t before = stats();
    for (uint64_t round = 1; round <= 200; round++) {
        if (round % 2) words[COUNTER] = round;
        CHECK(!shmemx_uint64_atomic_add_when(&words[COUNTER], round, &words[SIGNAL], 1, right));
        __atomic_store_n(&words[COUNTER], round, __ATOMIC_RELEASE);
        shmem_barrier_all();
        CHECK_EQ(words[SIGNAL], round);
        shmem_barrier_all();
    }
    CHECK_EQ(stats().fabric - before.fabric, is_near(right) ? 0 : 200);
}

static void a_counter_that_has_been_seen_may_be_set_back(void) {
    uint64_t *counter = &words[COUNTER];
    reset();
    for (int round = 0; round < 90; round++) {
        CHECK(!shmemx_uint64_atomic_add_when(counter, 1, &words[SIGNAL], 1, right));
        shmem_signal_set(counter, 1, left);
        if (round % 3 == 0) shmem_uint64_wait_until(counter, SHMEM_CMP_EQ, 1);
        while (round % 3 == 1 && !shmem_uint64_test(counter, SHMEM_CMP_EQ, 1)) continue;
        while (round % 3 == 2 && !shmem_signal_fetch(counter)) continue;
        __atomic_store_n(counter, 0, __ATOMIC_RELEASE);
        shmem_barrier_all();
        CHECK_EQ(words[SIGNAL], round + 1);
        shmem_sync_all();
    }
}

static void a_large_get_follows_an_earlier_put(void) {
    uint64_t *block = symmetric(MIB), *fetched = malloc(MIB);
    reset();
    for (uint64_t round = 1; round <= 20; round++) {
        CHECK(!shmemx_uint64_atomic_set_when(&words[COUNTER], 2 * round - 1, block, round, right));
        CHECK(!shmemx_getmem_signal_when(&words[COUNTER], 2 * round, fetched, block, MIB,
                                         &words[SIGNAL], round, SHMEM_SIGNAL_SET, right));
        __atomic_store_n(&words[COUNTER], 2 * round, __ATOMIC_RELEASE);
        shmem_signal_wait_until(&words[SIGNAL], SHMEM_CMP_EQ, round);
        CHECK_EQ(fetched[0], round);
    }
    shmem_free(block);
    free(fetched);
}

/* Trigger t writes t from element t to the end, so any other order leaves a wrong element. */
static void they_fire_in_threshold_order(void) {
    enum { TRIGGERS = 61, SPACING = 64, ELEMENTS = TRIGGERS * SPACING };
    long *dest = symmetric(ELEMENTS * sizeof *dest);
    long(*sources)[ELEMENTS] = malloc(TRIGGERS * sizeof *sources);
    reset();
    for (int i = 0; i < TRIGGERS; i++) {
        const int t = i * 17 % TRIGGERS, length = ELEMENTS - t * SPACING;
        for (int at = 0; at < length; at++) sources[t][at] = t;
        CHECK_EQ(shmemx_putmem_signal_when(&words[COUNTER], t + 1, dest + t * SPACING, sources[t],
                                           length * sizeof *dest, &words[SIGNAL], 1,
                                           SHMEM_SIGNAL_ADD, right), 0);
    }
    shmem_barrier_all();
    shmem_signal_set(&words[COUNTER], TRIGGERS, left);
    shmem_signal_wait_until(&words[SIGNAL], SHMEM_CMP_EQ, TRIGGERS);
    for (int at = 0; at < ELEMENTS; at++) CHECK_EQ(dest[at], at / SPACING);
    shmem_free(dest);
    free(sources);
}

/* A get's signal fires a put of what it fetched, whose signal fires an atomic. */
static void one_fires_another(void) {
    enum { BYTES = 100000 };
    char *source = symmetric(3 * BYTES), *middle = source + BYTES, *dest = middle + BYTES;
    fill(source, BYTES, me);
    reset();
    CHECK_EQ(shmemx_uint64_atomic_set_when(&words[SIGNAL], 1, &words[WORDS - 1], 9, me), 0);
    CHECK_EQ(shmemx_putmem_signal_when(&words[OTHER], 1, dest, middle, BYTES, &words[SIGNAL], 1,
                                       SHMEM_SIGNAL_SET, right), 0);
    CHECK_EQ(shmemx_getmem_signal_when(&words[COUNTER], 0, middle, source, BYTES, &words[OTHER], 1,
                                       SHMEM_SIGNAL_ADD, right), 0);
    sleep_until(&words[WORDS - 1], 9);
    CHECK_FILLED(dest, BYTES, me);
    shmem_free(source);
}

static void cancel_takes_only_what_has_not_been_reached(void) {
    enum { TRIGGERS = 100000 };
    reset();
    for (int t = TRIGGERS; t > 0; t--)
        CHECK_EQ(shmemx_uint64_atomic_add_when(&words[COUNTER], t, &words[SIGNAL], 1, right), 0);
    CHECK_EQ(shmemx_cancel_when(&words[OTHER], 0), 0);
    CHECK_EQ(shmemx_cancel_when(&words[COUNTER], TRIGGERS - 9), 10);
    __atomic_store_n(&words[COUNTER], TRIGGERS / 2, __ATOMIC_RELEASE);
    CHECK_EQ(shmemx_cancel_when(&words[COUNTER], 0), TRIGGERS / 2 - 10);
    words[COUNTER] = TRIGGERS;
    shmem_barrier_all();
    CHECK_EQ(words[SIGNAL], TRIGGERS / 2);
}

/* Triggers alone carry a token round the ring. The second half of its laps begins when most PEs
 * are in finalize, which must let it run to its end, and so have nothing to cancel. */
static void a_token_goes_round(void) {
    enum { LAPS = 2000 };
    reset();
    for (int lap = 1; lap <= 2 * LAPS; lap++) {
        if (me == 0 && lap == LAPS + 1) continue;
        uint64_t *token = &words[COUNTER];
        CHECK_EQ(shmemx_uint64_atomic_add_when(token, lap - (me == 0), token, 1, right), 0);
    }
    shmem_signal_wait_until(&words[COUNTER], SHMEM_CMP_GE, LAPS - 1);
}

enum { MOST_AT_ONCE = 64 };
static long races, at_once;

/* PE 1 says "ready" while PE 0 arms its reply. Each dawdles for a time that drifts. */
static void arming_races_with_arrival(void) {
    static uint64_t ready[MOST_AT_ONCE], replies, echoes[MOST_AT_ONCE], source;
    const uint64_t rounds = races / at_once;
    for (uint64_t round = 1; round <= rounds && me < 2; round++) {
        for (long i = 0; i < at_once; i++) {
            for (volatile int spin = (round + i) % (me ? 251 : 257); spin > 0; spin--) continue;
            if (me == 1) shmem_signal_set(&ready[i], round, 0);
            if (me == 0)
                CHECK_EQ(shmemx_putmem_signal_when(&ready[i], round, &echoes[i], &source, 8,
                                                   &replies, 1, SHMEM_SIGNAL_ADD, 1), 0);
        }
        if (me == 0) shmem_uint64_wait_until(&ready[at_once - 1], SHMEM_CMP_GE, round);
        const uint64_t due = round * at_once;
        if (me == 1) CHECK_EQ(shmem_signal_wait_until(&replies, SHMEM_CMP_GE, due), due);
    }
    shmem_barrier_all();
    shmem_barrier_all();
    if (me == 1) CHECK_EQ(replies, races);
}

int main(int argc, char **argv) {
    start();
    if (argc == 3) {
        races = atol(argv[1]), at_once = atol(argv[2]);
        RUN(arming_races_with_arrival);
        return finish();
    }
    RUN(it_fires_whoever_moves_the_counter_and_reads_the_source_then);
    RUN(quiet_completes_one_whose_counter_has_arrived);
    RUN(a_counter_that_has_been_seen_may_be_set_back);
    RUN(a_large_get_follows_an_earlier_put);
    RUN(they_fire_in_threshold_order);
    RUN(one_fires_another);
    RUN(cancel_takes_only_what_has_not_been_reached);
    RUN(a_token_goes_round);
    if (me == 0) shmem_signal_add(&words[COUNTER], 1, right);
    return finish();
}
