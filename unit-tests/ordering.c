/* What fence, quiet, signals and barriers promise, between packed and RMA transfers alike. */
#include <string.h>

#include "harness.h"

enum { ROUNDS = 10, LARGEST = 1 << 20 };
static const size_t sizes[] = {8, 4 * KIB, 40 * KIB, LARGEST};

static unsigned char *inbox, first[LARGEST], second[LARGEST];

/* Counts up through all the cases, alike on every PE, so that no flag needs a reset. */
static uint64_t turn, *flag;

static uint64_t seed(int pe) { return turn * npes + pe; }

/* Every pair of sizes: the later put must win, and the flag must follow both. */
static void fence_orders_puts_to_the_same_bytes(void) {
    for (size_t pair = 0; pair < ROUNDS * COUNT(sizes) * COUNT(sizes); pair++) {
        size_t early = sizes[pair % COUNT(sizes)], late = sizes[pair / COUNT(sizes) % COUNT(sizes)];
        bool blocking = pair / (COUNT(sizes) * COUNT(sizes)) % 2;
        unsigned char stale = (unsigned char)++turn;
        memset(first, stale, early);
        fill(second, late, seed(me));

        /* The ends coincide, because the end of a large put is what lands last. */
        unsigned char *end = inbox + LARGEST;
        shmemx_stats_t before = stats();
        (blocking ? shmem_putmem : shmem_putmem_nbi)(end - early, first, early, right);
        shmem_fence();
        (blocking ? shmem_putmem : shmem_putmem_nbi)(end - late, second, late, right);
        shmem_fence();
        shmem_uint64_p(flag, turn, right);
        CHECK_ROUTE(before, right, 3);

        shmem_uint64_wait_until(flag, SHMEM_CMP_EQ, turn);
        CHECK_FILLED(end - late, late, seed(left));
        if (early > late) CHECK(all_equal(end - early, early - late, stale));
        shmem_barrier_all();
        CHECK_FILLED(end - late, late, seed(left));
        shmem_barrier_all();
    }
}

static void fence_orders_an_atomic_after_a_put(void) {
    for (size_t round = 0; round < ROUNDS * COUNT(sizes); round++) {
        size_t size = sizes[round % COUNT(sizes)];
        uint64_t *last = (uint64_t *)(inbox + size) - 1, value = ++turn;
        memcpy(first + size - sizeof value, &value, sizeof value);
        shmem_putmem_nbi(inbox, first, size, right);
        shmem_fence();
        CHECK_EQ(shmem_uint64_atomic_fetch_add(last, 1, right), value);
        shmem_barrier_all();
        CHECK_EQ(*last, value + 1);
        shmem_barrier_all();
    }
}

static void signal_follows_its_data(void) {
    uint64_t *signal = symmetric(sizeof *signal);
    for (size_t round = 0; round < 4 * ROUNDS * COUNT(sizes); round++) {
        size_t size = sizes[round / 4 % COUNT(sizes)];
        bool blocking = round & 1, add = round & 2;
        turn++;
        fill(first, size, seed(me));
        inbox[size - 1] = 0;
        shmem_barrier_all();

        shmemx_stats_t before = stats();
        (blocking ? shmem_putmem_signal : shmem_putmem_signal_nbi)(
            inbox, first, size, signal, add ? 1 : round + 1,
            add ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET, right);
        if (blocking) memset(first, 0, size);
        CHECK_EQ(shmem_signal_wait_until(signal, SHMEM_CMP_NE, round), round + 1);
        /* Read at once, before a late tail could catch up with a scan from the front. */
        unsigned char tail = inbox[size - 1];
        CHECK_FILLED(inbox, size, seed(left));
        CHECK_EQ(tail, inbox[size - 1]);
        CHECK_ROUTE(before, right, 2);
        shmem_barrier_all();
    }
    shmem_free(signal);
}

/* After a quiet the data is there for any PE: the left neighbour, once told, gets it. */
static void quiet_completes_for_a_third_pe(void) {
    int target = (right + 1) % npes;
    for (size_t round = 0; round < ROUNDS * COUNT(sizes); round++) {
        size_t size = sizes[round % COUNT(sizes)];
        turn++;
        fill(first, size, seed(me));
        shmem_putmem_nbi(inbox, first, size, right);
        shmem_quiet();
        shmem_uint64_p(flag, turn, left);
        shmem_uint64_wait_until(flag, SHMEM_CMP_EQ, turn);
        shmem_getmem(second, inbox, size, target);
        CHECK_FILLED(second, size, seed(right));
        shmem_barrier_all();
    }
}

/* With one barrier a round, a PE may be one round ahead, and neither more nor behind. */
static void barriers_back_to_back(void) {
    long *rounds = symmetric(npes * sizeof *rounds);
    shmemx_stats_t before = stats();
    for (long round = 1; round <= 500; round++) {
        if (round % 100 == me) nap(2000);
        for (int pe = 0; pe < npes; pe++) shmem_long_p(&rounds[me], round, pe);
        shmem_barrier_all();
        for (int pe = 0; pe < npes; pe++) {
            long seen = __atomic_load_n(&rounds[pe], __ATOMIC_RELAXED);
            if (seen != round && seen != round + 1)
                FAIL("PE %d is in round %ld after barrier %ld", pe, seen, round);
        }
    }
    for (int round = 0; round < 500; round++) shmem_barrier_all();
    CHECK_ROUTE(before, EVERY_PE, 500);
    shmem_free(rounds);
}

int main(void) {
    start();
    inbox = symmetric(LARGEST);
    flag = symmetric(sizeof *flag);
    RUN(fence_orders_puts_to_the_same_bytes);
    RUN(fence_orders_an_atomic_after_a_put);
    RUN(signal_follows_its_data);
    RUN(quiet_completes_for_a_third_pe);
    RUN(barriers_back_to_back);
    return finish();
}
