/*
 * The types that differ between x86-64 and aarch64: `char`, whose sign an option can change too, and
 * `long double`, which has 64 bits of precision or 113.
 */
#include <float.h>
#include <limits.h>

#include "../harness.h"

/* One count fits a slot, and the other does not. */
enum { MANY = 3000 };
static const int counts[] = {3, MANY};

static void chars_have_the_programs_sign(void) {
    static char source[MANY], dest[MANY];
    for (size_t size = 0; size < COUNT(counts); size++) {
        const int n = counts[size];
        for (int i = 0; i < n; i++) source[i] = (i + me) % 2 ? CHAR_MIN : CHAR_MAX;
        shmem_char_max_reduce(SHMEM_TEAM_WORLD, dest, source, n);
        for (int i = 0; i < n; i++) CHECK_EQ(dest[i], CHAR_MAX);
        shmem_barrier_all();
        shmem_min_reduce(SHMEM_TEAM_WORLD, dest, source, n);
        for (int i = 0; i < n; i++) CHECK_EQ(dest[i], CHAR_MIN);
        shmem_barrier_all();
    }
}

/* The PEs' values differ only in their last bits. */
static long double nearly_one(int pe) { return 1 + pe * LDBL_EPSILON; }

static void long_doubles_keep_every_bit(void) {
    static long double source[MANY], dest[MANY], cell;
    shmem_longdouble_p(&cell, nearly_one(me + 1), right);
    shmem_barrier_all();
    CHECK(cell == nearly_one(left + 1) && shmem_longdouble_g(&cell, right) == nearly_one(me + 1));
    for (size_t size = 0; size < COUNT(counts); size++) {
        const int n = counts[size];
        for (int i = 0; i < n; i++) source[i] = nearly_one((i + me) % npes + 1);
        shmem_longdouble_max_reduce(SHMEM_TEAM_WORLD, dest, source, n);
        for (int i = 0; i < n; i++) CHECK(dest[i] == nearly_one(npes));
        shmem_barrier_all();
        shmem_longdouble_prod_reduce(SHMEM_TEAM_WORLD, dest, source, n);
        for (int i = 0; i < n; i++) CHECK(dest[i] == nearly_one(npes * (npes + 1) / 2));
        for (int i = 0; i < n; i++) source[i] = me == 0 ? 1 : LDBL_EPSILON;
        shmem_barrier_all();
        shmem_longdouble_sum_inscan(SHMEM_TEAM_WORLD, dest, source, n);
        for (int i = 0; i < n; i++) CHECK(dest[i] == nearly_one(me));
        shmem_barrier_all();
    }
}

int main(void) {
    start();
    RUN(chars_have_the_programs_sign);
    RUN(long_doubles_keep_every_bit);
    return finish();
}
