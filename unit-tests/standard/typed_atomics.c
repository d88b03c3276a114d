/* Each PE works on one word of the next, and keeps in `model` what that word should hold. */
#include "typed.h"

#define EXTENDED_TYPES(X) AMO_TYPES(X) X(float, float) X(double, double)
#define BITWISE_TYPES(X)                                                           \
    X(uint, unsigned int) X(ulong, unsigned long) X(ulonglong, unsigned long long) \
    X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define OLD_TYPES(X) X(int, int) X(long, long) X(longlong, long long)
#define OLD_EXTENDED_TYPES(X) OLD_TYPES(X) X(float, float) X(double, double)

/* The word's neighbours show a carry, or an operation of the wrong width. */
#define CASE(function, T, steps)                         \
    static void function(void) {                         \
        T *word = (T *)scratch() + 1, model = 0, old, x; \
        uint64_t operations = 0;                         \
        shmemx_stats_t before = stats();                 \
        steps;                                           \
        CHECK_ROUTE(before, right, operations);          \
        shmem_getmem(&old, word, sizeof(T), right);      \
        CHECK(old == model);                             \
        shmem_barrier_all();                             \
        CHECK(word[-1] == 0 && word[1] == 0);            \
    }

/* Each step draws an operand `x`, makes a call, and changes the model to `result`. */
#define STEP(call, result)                                           \
    x = (__typeof__(x))((int64_t)mix(++operations + 100 * me) / 16); \
    call;                                                            \
    model = result;
#define UPDATES(call, result) STEP((call, quiet()), result)
#define RETURNS(call, result) STEP(CHECK(call == model), result)
#define DELIVERS(call, result) STEP((old = 1, call, quiet(), CHECK(old == model)), result)

#define EXTENDED(name, T)                                                 \
    CASE(extended_##name, T,                                              \
         UPDATES(CALL(name, atomic_set, word, x, to), x)                  \
         RETURNS(CALL(name, atomic_fetch, word, to), model)               \
         RETURNS(CALL(name, atomic_swap, word, x, to), x)                 \
         RETURNS(CALL(name, atomic_fetch, (const T *)word, to), model)    \
         DELIVERS(CALL(name, atomic_swap_nbi, &old, word, x, to), x)      \
         DELIVERS(CALL(name, atomic_fetch_nbi, &old, word, to), model))

#define STANDARD(name, T)                                                                      \
    CASE(standard_##name, T,                                                                   \
         UPDATES(CALL(name, atomic_add, word, (T)-1, to), (T)-1)                               \
         UPDATES(CALL(name, atomic_inc, word, to), 0)                                          \
         RETURNS(CALL(name, atomic_fetch_add, word, x, to), model + x)                         \
         RETURNS(CALL(name, atomic_fetch_inc, word, to), model + 1)                            \
         DELIVERS(CALL(name, atomic_fetch_add_nbi, &old, word, x, to), model + x)              \
         DELIVERS(CALL(name, atomic_fetch_inc_nbi, &old, word, to), model + 1)                 \
         RETURNS(CALL(name, atomic_compare_swap, word, model, x, to), x)                       \
         RETURNS(CALL(name, atomic_compare_swap, word, ~model, x, to), model)                  \
         DELIVERS(CALL(name, atomic_compare_swap_nbi, &old, word, model, x, to), x)            \
         DELIVERS(CALL(name, atomic_compare_swap_nbi, &old, word, ~model, x, to), model))

#define THREE_FORMS(name, suffix, result)                                     \
    UPDATES(CALL(name, atomic##suffix, word, x, to), result)                  \
    RETURNS(CALL(name, atomic_fetch##suffix, word, x, to), result)            \
    DELIVERS(CALL(name, atomic_fetch##suffix##_nbi, &old, word, x, to), result)
#define BITWISE(name, T)                    \
    CASE(bitwise_##name, T,                 \
         THREE_FORMS(name, _or, model | x)  \
         THREE_FORMS(name, _xor, model ^ x) \
         THREE_FORMS(name, _and, model & x))

#define OLD_EXTENDED(name, T)                              \
    CASE(old_extended_##name, T,                           \
         UPDATES(PLAIN(name, set)(word, x, to), x)         \
         RETURNS(PLAIN(name, swap)(word, x, to), x)        \
         RETURNS(PLAIN(name, fetch)(word, to), model))

#define OLD(name, T)                                                \
    CASE(old_##name, T,                                             \
         UPDATES(PLAIN(name, add)(word, x, to), x)                  \
         UPDATES(PLAIN(name, inc)(word, to), model + 1)             \
         RETURNS(PLAIN(name, fadd)(word, x, to), model + x)         \
         RETURNS(PLAIN(name, finc)(word, to), model + 1)            \
         RETURNS(PLAIN(name, cswap)(word, model, x, to), x)         \
         RETURNS(PLAIN(name, cswap)(word, ~model, x, to), model))

EXTENDED_TYPES(EXTENDED)
AMO_TYPES(STANDARD)
BITWISE_TYPES(BITWISE)
OLD_EXTENDED_TYPES(OLD_EXTENDED)
OLD_TYPES(OLD)

void typed_atomics(void) {
#define RUN_EXTENDED(name, T) extended_##name();
#define RUN_STANDARD(name, T) standard_##name();
#define RUN_BITWISE(name, T) bitwise_##name();
    EXTENDED_TYPES(RUN_EXTENDED)
    AMO_TYPES(RUN_STANDARD)
    BITWISE_TYPES(RUN_BITWISE)
}

void typed_old_atomics(void) {
#define RUN_OLD_EXTENDED(name, T) old_extended_##name();
#define RUN_OLD(name, T) old_##name();
    OLD_EXTENDED_TYPES(RUN_OLD_EXTENDED)
    OLD_TYPES(RUN_OLD)
}
