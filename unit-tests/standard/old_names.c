/* old_names [STATUS]: the routines of SGI's and Cray's libraries, as C and as C++. */
#include <mpp/shmem.h>
#include <stdlib.h>

#include "../harness.h"

static void queries_answer(void) {
    CHECK_EQ(my_pe(), me);
    CHECK_EQ(num_pes(), npes);
}

static void a_flag_is_seen_after_a_flush(void) {
    static long flag;
    shmem_set_cache_inv();
    shmem_set_cache_line_inv(&flag);
    shmem_long_p(&flag, 1, right);
    shmem_quiet();
    /* Without the call the compiler would load the flag only once. */
    while (!flag) shmem_udcflush_line(&flag);
    shmem_udcflush();
    shmem_clear_cache_line_inv(&flag);
    shmem_clear_cache_inv();
    CHECK_EQ((shmem_swap)(&flag, 2, me), 1);
    CHECK_EQ(flag, 2);
}

static void non_blocking_transfers_complete_at_a_quiet(void) {
    static long there[4];
    long mine[4] = {me, -1, -2, -3}, back[4] = {0};
    void *handle = &handle;
    const shmemx_stats_t before = stats();
    shmem_long_put_nb(there, mine, 2, right, NULL);
    shmem_put64_nb(there + 2, mine + 2, 1, right, &handle);
    shmem_quiet();
    shmem_getmem_nb(back, there, sizeof back, right, NULL);
    shmem_quiet();
    CHECK_ROUTE(before, right, 3);
    CHECK(handle == NULL);
    CHECK(back[0] == me && back[1] == -1 && back[2] == -2 && back[3] == 0);
}

#define CHECK_BITWISE(name, type)                                                           \
    do {                                                                                    \
        static type words[2] = {-1, 7};                                                     \
        type old;                                                                           \
        CHECK_EQ(shmem_##name##_atomic_fetch_and(words, -8, right), -1);                    \
        CHECK_EQ(shmem_ctx_##name##_atomic_fetch_or(SHMEM_CTX_DEFAULT, words, 9, right), -8); \
        shmem_##name##_atomic_xor(words, -1, right);                                        \
        shmem_fence();                                                                      \
        shmem_##name##_atomic_fetch_xor_nbi(&old, words, 3, right);                         \
        shmem_barrier_all();                                                                \
        CHECK(old == 6 && words[0] == 5 && words[1] == 7);                                  \
    } while (0)

static void bitwise_atomics_take_signed_types(void) {
    CHECK_BITWISE(int, int);
    CHECK_BITWISE(long, long);
    CHECK_BITWISE(longlong, long long);
}

int main(int argc, char **argv) {
    start();
    if (argc > 1) {
        const int status = atoi(argv[1]);
        if (me == 1) globalexit(status);
        shmem_barrier_all();
    }
    RUN(queries_answer);
    RUN(a_flag_is_seen_after_a_flush);
    RUN(non_blocking_transfers_complete_at_a_quiet);
    RUN(bitwise_atomics_take_signed_types);
    return finish();
}
