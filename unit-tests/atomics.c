/* Fetch-add and compare-swap: every type, then near and far PEs contending for one word. */
#include "harness.h"
#include "types.h"

/* The neighbouring cells show a carry, or an operation of the wrong width. */
#define SEMANTICS(name, T)                                                                    \
    static void semantics_##name(void) {                                                      \
        T *cells = symmetric(3 * sizeof(T)), *cell = &cells[1];                               \
        const T big = HIGHEST(T) - 100, top_bit = (T)((uint64_t)1 << (8 * sizeof(T) - 1));    \
        shmemx_stats_t before = stats();                                                      \
        CHECK_EQ(shmem_##name##_atomic_fetch_add(cell, big, right), 0);                       \
        CHECK_EQ(shmem_##name##_atomic_fetch_add(cell, (T) - 1, right), big);                 \
        CHECK_EQ(shmem_##name##_atomic_fetch_add(cell, 1, right), big - 1);                   \
        CHECK_EQ(shmem_##name##_atomic_compare_swap(cell, big ^ 1, 5, right), big);           \
        CHECK_EQ(shmem_##name##_atomic_compare_swap(cell, big ^ top_bit, 5, right), big);     \
        CHECK_EQ(shmem_##name##_atomic_compare_swap(cell, big, (T) - 2, right), big);         \
        CHECK_EQ(shmem_##name##_atomic_compare_swap(cell, (T) - 2, (T) - 1, right), (T) - 2); \
        CHECK_EQ(shmem_##name##_atomic_fetch_add(cell, me + 2, right), (T) - 1);              \
        CHECK_ROUTE(before, right, 8);                                                        \
        shmem_barrier_all();                                                                  \
        CHECK_EQ(*cell, left + 1);                                                            \
        CHECK(cells[0] == 0 && cells[2] == 0);                                                \
        shmem_free(cells);                                                                    \
    }
AMO_TYPES(SEMANTICS)

/* A near PE is a thousand times faster than a far one, so a fixed share each would never overlap.
 * Instead every PE repeats `step` on PE 0's word until all have done their share. Each step that
 * returns true adds one, so a lost or doubled update shows in the total. */
static void contend(bool (*step)(long *word)) {
    enum { SHARE = 300 };
    long *word = symmetric(sizeof *word), *total = symmetric(sizeof *total), added = 0;
    int *finished = symmetric(sizeof *finished);

    shmemx_stats_t before = stats();
    for (int i = 0; i < SHARE; i++) added += step(word);
    CHECK_ROUTE(before, 0, SHARE);
    for (int pe = 0; pe < npes; pe++) shmem_int_atomic_fetch_add(finished, 1, pe);
    for (int i = 1; __atomic_load_n(finished, __ATOMIC_RELAXED) < npes; i++) {
        added += step(word);
        if (i % 4096 == 0) nap(1); /* Leaves a core to the proxy when there are few. */
    }

    shmem_long_atomic_fetch_add(total, added, 0);
    shmem_barrier_all();
    if (me == 0) {
        CHECK(*total > 0);
        CHECK_EQ(*word, *total);
    }
    shmem_free(finished);
    shmem_free(total);
    shmem_free(word);
}

static bool add_one(long *word) {
    static long previous = -1;
    long old = shmem_long_atomic_fetch_add(word, 1, 0);
    CHECK(old > previous);
    previous = old;
    return true;
}

static bool swap_in_successor(long *word) {
    static long guess;
    long old = shmem_long_atomic_compare_swap(word, guess, guess + 1, 0);
    bool swapped = old == guess;
    guess = old + swapped;
    return swapped;
}

static void contended_fetch_add(void) { contend(add_one); }

static void contended_compare_swap(void) { contend(swap_in_successor); }

static void tickets_are_unique(void) {
    enum { EACH = 200 };
    int *dispenser = symmetric(sizeof *dispenser);
    char *drawn = symmetric(npes * EACH);
    for (int i = 0; i < EACH; i++) {
        int ticket = shmem_int_atomic_fetch_add(dispenser, 1, npes - 1);
        CHECK(ticket >= 0 && ticket < npes * EACH);
        shmem_char_p(&drawn[ticket], 1, 0);
    }
    shmem_barrier_all();
    if (me == 0) CHECK(all_equal(drawn, npes * EACH, 1));
    shmem_free(drawn);
    shmem_free(dispenser);
}

/* The lock and the counter that it guards live on different PEs. */
static void compare_swap_makes_a_lock(void) {
    enum { EACH = 50 };
    int *lock = symmetric(sizeof *lock), *counter = symmetric(sizeof *counter);
    for (int i = 0; i < EACH; i++) {
        while (shmem_int_atomic_compare_swap(lock, 0, me + 1, 0) != 0) nap(20);
        shmem_int_p(counter, shmem_int_g(counter, npes - 1) + 1, npes - 1);
        shmem_quiet();
        CHECK_EQ(shmem_int_atomic_compare_swap(lock, me + 1, 0, 0), me + 1);
    }
    shmem_barrier_all();
    CHECK_EQ(shmem_int_g(counter, npes - 1), npes * EACH);
    shmem_free(counter);
    shmem_free(lock);
}

int main(void) {
    start();
#define RUN_SEMANTICS(name, T) RUN(semantics_##name);
    AMO_TYPES(RUN_SEMANTICS)
    RUN(contended_fetch_add);
    RUN(contended_compare_swap);
    RUN(tickets_are_unique);
    RUN(compare_swap_makes_a_lock);
    return finish();
}
