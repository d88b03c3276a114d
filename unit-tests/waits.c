/* Every comparison of wait_until and signal_wait_until, on signed and unsigned types. */
#include "harness.h"
#include "types.h"

/* A wait for `cmp value` must hold at `blocks` and return at `releases`. Rows with the type's
 * extremes come out wrong if the comparison has the wrong signedness or width. */
#define COMPARISONS(T)                                                                       \
    const struct {                                                                           \
        int cmp;                                                                             \
        T value, blocks, releases;                                                           \
    } rows[] = {                                                                             \
        {SHMEM_CMP_EQ, 5, 4, 5},                                                             \
        {SHMEM_CMP_EQ, (T) - 1, (T) - 1 ^ (T)((uint64_t)1 << (8 * sizeof(T) - 1)), (T) - 1}, \
        {SHMEM_CMP_NE, 5, 5, 4},                                                             \
        {SHMEM_CMP_NE, (T) - 1, (T) - 1, 0},                                                 \
        {SHMEM_CMP_GT, 5, 5, 6},                                                             \
        {SHMEM_CMP_GT, 5, LOWEST(T), HIGHEST(T)},                                            \
        {SHMEM_CMP_GE, 5, 4, 5},                                                             \
        {SHMEM_CMP_GE, 5, LOWEST(T), HIGHEST(T)},                                            \
        {SHMEM_CMP_LT, 5, 5, 4},                                                             \
        {SHMEM_CMP_LT, 5, HIGHEST(T), LOWEST(T)},                                            \
        {SHMEM_CMP_LE, 5, 6, 5},                                                             \
        {SHMEM_CMP_LE, 5, HIGHEST(T), LOWEST(T)},                                            \
    }

/* Even PEs release late, so that their odd neighbours are waiting by then; the roles alternate. */
static void dawdle(size_t pass) {
    if ((me + pass) % 2 == 0) nap(500);
}

/* The cells either side are all ones, to mislead a load that is too wide. */
#define WAITS(name, T)                                                            \
    static void wait_until_##name(void) {                                         \
        COMPARISONS(T);                                                           \
        T *cells = symmetric(3 * sizeof(T)), *cell = &cells[1];                   \
        cells[0] = cells[2] = (T) - 1;                                            \
        shmemx_stats_t before = stats();                                          \
        for (size_t pass = 0; pass < 2 * COUNT(rows); pass++) {                   \
            size_t row = pass / 2;                                                \
            *cell = rows[row].blocks;                                             \
            shmem_barrier_all();                                                  \
            dawdle(pass);                                                         \
            shmem_##name##_p(cell, rows[row].releases, right);                    \
            shmem_##name##_wait_until(cell, rows[row].cmp, rows[row].value);      \
            if (*cell != rows[row].releases) FAIL("row %zu returned early", row); \
        }                                                                         \
        CHECK_ROUTE(before, right, 2 * COUNT(rows));                              \
        shmem_free(cells);                                                        \
    }
WAIT_TYPES(WAITS)

static void signal_wait_returns_the_signal(void) {
    COMPARISONS(uint64_t);
    uint64_t *signal = symmetric(sizeof *signal);
    size_t *payload = symmetric(sizeof *payload);
    shmemx_stats_t before = stats();
    for (size_t pass = 0; pass < 2 * COUNT(rows); pass++) {
        size_t row = pass / 2;
        *signal = rows[row].blocks;
        shmem_barrier_all();
        dawdle(pass);
        shmem_size_put_signal(payload, &pass, 1, signal, rows[row].releases, SHMEM_SIGNAL_SET,
                              right);
        CHECK_EQ(shmem_signal_wait_until(signal, rows[row].cmp, rows[row].value),
                 rows[row].releases);
        CHECK_EQ(*payload, pass);
    }
    CHECK_ROUTE(before, right, 4 * COUNT(rows));
    shmem_free(payload);
    shmem_free(signal);
}

/* Long enough for the wait to have backed off from spinning to sleeping. */
static void an_atomic_ends_a_long_wait(void) {
    long *cell = symmetric(sizeof *cell);
    if (me == 0) {
        nap(100000);
        for (int pe = 0; pe < npes; pe++) shmem_long_atomic_fetch_add(cell, 3, pe);
    }
    shmem_long_wait_until(cell, SHMEM_CMP_GT, 0);
    CHECK_EQ(*cell, 3);
    shmem_free(cell);
}

int main(void) {
    start();
#define RUN_WAITS(name, T) RUN(wait_until_##name);
    WAIT_TYPES(RUN_WAITS)
    RUN(signal_wait_returns_the_signal);
    RUN(an_atomic_ends_a_long_wait);
    return finish();
}
