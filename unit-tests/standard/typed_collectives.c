/* Every type of every collective. Sizes and teams are varied in collectives.c instead. */
#include "typed.h"

#define BITWISE_TYPES(X)                                                                      \
    X(uchar, unsigned char) X(ushort, unsigned short) X(uint, unsigned int)                   \
    X(ulong, unsigned long) X(ulonglong, unsigned long long) X(size, size_t) X(int8, int8_t)  \
    X(int16, int16_t) X(int32, int32_t) X(int64, int64_t) X(uint8, uint8_t)                   \
    X(uint16, uint16_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define COMPLEX_TYPES(X) X(complexf, float _Complex) X(complexd, double _Complex)
#define OLD_INTEGER_TYPES(X) X(short, short) X(int, int) X(long, long) X(longlong, long long)
#define OLD_REAL_TYPES(X) \
    OLD_INTEGER_TYPES(X) X(float, float) X(double, double) X(longdouble, long double)

/* One count fits a slot in every type, and the other in none. */
enum { FEW = 3, MANY = 600 };
static const int counts[] = {FEW, MANY};
static int rank;

/* Of either sign, and so small that floating-point sums and products are exact. */
static int small(int of, int i) { return (int)(mix(of * MANY + i + 1) % 11) - 5; }
static uint64_t bits(int of, int i) { return mix(of * MANY + i + 1) & mix(~i); }
static double _Complex gaussian(int of, int i) {
    double _Complex number = small(of, i);
    __imag__ number = small(of, i + 1);
    return number;
}

#define MOVES(name, T)                                                                    \
    static void moves_##name(void) {                                                      \
        const int n = FEW, all = npes * n;                                                \
        T *source = (T *)scratch(), *broadcast = source + 2 * all;                        \
        T *fcollect = broadcast + n + 1, *collect = fcollect + all + 1;                   \
        T *alltoall = collect + all + 1, *alltoalls = alltoall + all + 1;                 \
        for (int i = 0; i < 2 * all; i++) source[i] = (T)small(rank, i);                  \
        CHECK_EQ(PLAIN(name, broadcast)(reversed, broadcast, source, n, npes / 3), 0);    \
        CHECK_EQ(PLAIN(name, fcollect)(reversed, fcollect, source, n), 0);                \
        CHECK_EQ(PLAIN(name, collect)(reversed, collect, source, n), 0);                  \
        CHECK_EQ(PLAIN(name, alltoall)(reversed, alltoall, source, n), 0);                \
        CHECK_EQ(PLAIN(name, alltoalls)(reversed, alltoalls, source, 3, 2, n), 0);        \
        for (int i = 0; i < all; i++) {                                                   \
            CHECK(broadcast[i % n] == (T)small(npes / 3, i % n));                         \
            CHECK(fcollect[i] == (T)small(i / n, i % n) && collect[i] == fcollect[i]);    \
            CHECK(alltoall[i] == (T)small(i / n, rank * n + i % n));                      \
            CHECK(alltoalls[3 * i] == (T)small(i / n, 2 * (rank * n + i % n)));           \
            CHECK(alltoalls[3 * i + 1] == 0);                                             \
        }                                                                                 \
        CHECK(broadcast[n] == 0 && fcollect[all] == 0);                                   \
        CHECK(collect[all] == 0 && alltoall[all] == 0);                                   \
    }
RMA_TYPES(MOVES)

/* After `call`, dest holds `fold`, of `a` and `b`, over the first `members` ranks. */
#define FOLDS(T, value, call, members, fold)                                     \
    for (size_t size = 0; size < COUNT(counts); size++) {                        \
        int n = counts[size];                                                    \
        T *source = (T *)scratch(), *dest = source + MANY;                       \
        for (int i = 0; i < n; i++) source[i] = (T)value(rank, i), dest[i] = 77; \
        shmem_sync_all();                                                        \
        call;                                                                    \
        for (int i = 0; i < n; i++) {                                            \
            T a = 0;                                                             \
            for (int of = 0; of < (members); of++) {                             \
                T b = (T)value(of, i);                                           \
                a = of == 0 ? b : (T)(fold);                                     \
            }                                                                    \
            if (dest[i] != a) FAIL("element %d of %d of " #T " " #fold, i, n);   \
        }                                                                        \
        CHECK(all_equal(dest + n, sizeof(T), 0));                                \
    }

static long sync_words[SHMEM_REDUCE_SYNC_SIZE];
#define TEAM(name, routine) CHECK_EQ(PLAIN(name, routine)(reversed, dest, source, n), 0)
#define ON_TEAM(name, op) TEAM(name, op##reduce)
#define ON_SET(name, op) \
    shmem_##name##_##op##to_all(dest, source, n, 0, 0, npes, dest + 2 * MANY, sync_words)

#define BITWISE(name, T, ON)                     \
    FOLDS(T, bits, ON(name, and_), npes, a & b)  \
    FOLDS(T, bits, ON(name, or_), npes, a | b)   \
    FOLDS(T, bits, ON(name, xor_), npes, a ^ b)
#define ORDERED(name, T, ON)                             \
    FOLDS(T, small, ON(name, max_), npes, a > b ? a : b) \
    FOLDS(T, small, ON(name, min_), npes, a < b ? a : b)
#define ARITHMETIC(name, T, value, ON)            \
    FOLDS(T, value, ON(name, sum_), npes, a + b)  \
    FOLDS(T, value, ON(name, prod_), npes, a * b)
#define SCANS(name, T, value)                                \
    FOLDS(T, value, TEAM(name, sum_inscan), rank + 1, a + b) \
    FOLDS(T, value, TEAM(name, sum_exscan), rank, a + b)

void typed_collectives(void) {
    rank = npes - 1 - me;
#ifdef GENERIC
    CHECK_EQ(shmem_sync(reversed), 0);
    shmem_sync(0, 0, npes, sync_words);
#endif
#define RUN_MOVES(name, T) moves_##name();
#define INTEGER(name, T) BITWISE(name, T, ON_TEAM)
#define REAL(name, T) \
    ORDERED(name, T, ON_TEAM) ARITHMETIC(name, T, small, ON_TEAM) SCANS(name, T, small)
#define COMPLEX(name, T) ARITHMETIC(name, T, gaussian, ON_TEAM) SCANS(name, T, gaussian)
    RMA_TYPES(RUN_MOVES)
    BITWISE_TYPES(INTEGER)
    RMA_TYPES(REAL)
    COMPLEX_TYPES(COMPLEX)

#ifndef GENERIC
#define OLD_INTEGER(name, T) BITWISE(name, T, ON_SET)
#define OLD_REAL(name, T) ORDERED(name, T, ON_SET) ARITHMETIC(name, T, small, ON_SET)
#define OLD_COMPLEX(name, T) ARITHMETIC(name, T, gaussian, ON_SET)
    OLD_INTEGER_TYPES(OLD_INTEGER)
    OLD_REAL_TYPES(OLD_REAL)
    COMPLEX_TYPES(OLD_COMPLEX)
#endif
}
