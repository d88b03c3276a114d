/* The wait and test families on random arrays, masks and comparisons, against a plain model. A
 * wait is called only when it must return at once; waiting.c has the ones that block. */
#include "typed.h"

enum { MOST = 6, TRIALS = 300 };

static const int comparisons[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT,
                                  SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};

#define HOLDS(a, cmp, b)                                                                      \
    (cmp == SHMEM_CMP_EQ ? a == b : cmp == SHMEM_CMP_NE ? a != b : cmp == SHMEM_CMP_GT ? a > b \
     : cmp == SHMEM_CMP_GE ? a >= b : cmp == SHMEM_CMP_LT ? a < b : a <= b)

/* Sets of indices are bit masks. */
static unsigned as_set(const size_t *indices, size_t count) {
    unsigned set = 0;
    for (size_t i = 0; i < count; i++) {
        CHECK(indices[i] < MOST && !(set >> indices[i] & 1));
        set |= 1u << indices[i];
    }
    return set;
}

static bool is_any_of(size_t index, unsigned set) {
    return set ? index < MOST && set >> index & 1 : index == SIZE_MAX;
}

#define CHECK_FAMILY(name, suffix, argument, operand)                                           \
    {                                                                                           \
        unsigned included = 0, satisfied = 0;                                                   \
        for (size_t i = 0; i < n; i++) {                                                        \
            included |= (!status || !status[i]) << i;                                           \
            satisfied |= included & HOLDS(words[i], cmp, operand) << i;                         \
        }                                                                                       \
        CHECK_EQ(PLAIN(name, test_all##suffix)(words, n, status, cmp, argument),                \
                 satisfied == included);                                                        \
        found = PLAIN(name, test_any##suffix)(words, n, status, cmp, argument);                 \
        CHECK(is_any_of(found, satisfied));                                                     \
        found = PLAIN(name, test_some##suffix)(words, n, indices, status, cmp, argument);       \
        CHECK_EQ(as_set(indices, found), satisfied);                                            \
        if (satisfied == included)                                                              \
            PLAIN(name, wait_until_all##suffix)(words, n, status, cmp, argument);               \
        if (satisfied || !included) {                                                           \
            found = PLAIN(name, wait_until_any##suffix)(words, n, status, cmp, argument);       \
            CHECK(is_any_of(found, satisfied));                                                 \
            found = PLAIN(name, wait_until_some##suffix)(words, n, indices, status, cmp,       \
                                                         argument);                             \
            CHECK_EQ(as_set(indices, found), satisfied);                                        \
        }                                                                                       \
    }

#define WAITS(name, T)                                                                      \
    static void waits_##name(void) {                                                        \
        const T choices[] = {LOWEST(T), (T)-1, 0, 1, HIGHEST(T)};                           \
        T *words = (T *)scratch(), values[MOST];                                            \
        uint64_t seed = me;                                                                 \
        for (int trial = 0; trial < TRIALS; trial++) {                                      \
            int mask[MOST], cmp = comparisons[below(&seed, COUNT(comparisons))];            \
            const int *status = below(&seed, 3) ? mask : NULL;                              \
            size_t n = below(&seed, MOST + 1), indices[MOST], found;                        \
            for (int i = 0; i < MOST; i++) {                                                \
                words[i] = choices[below(&seed, COUNT(choices))];                           \
                values[i] = choices[below(&seed, COUNT(choices))];                          \
                mask[i] = below(&seed, 2) ? 0 : i % 2 ? -1 : 256;                           \
            }                                                                               \
            bool holds = HOLDS(words[0], cmp, values[0]);                                   \
            CHECK_EQ(PLAIN(name, test)(words, cmp, values[0]), holds);                      \
            if (holds) PLAIN(name, wait_until)(words, cmp, values[0]);                      \
            CHECK_FAMILY(name, , values[0], values[0])                                      \
            CHECK_FAMILY(name, _vector, values, values[i])                                  \
        }                                                                                   \
    }
AMO_TYPES(WAITS)

void typed_waits(void) {
#define RUN_WAITS(name, T) waits_##name();
    AMO_TYPES(RUN_WAITS)
}
