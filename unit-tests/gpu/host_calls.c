/*
 * Host calls on device addresses. It links with one implementation of gpu.h, and looks at device
 * memory only through that. The argument `large` runs the cases that grow the heap, and needs
 * SHMEM_SYMMETRIC_SIZE=192M.
 */
#include <stdlib.h>
#include <string.h>

#include "../harness.h"
#include "gpu.h"

/* The kinds of memory. The first two are symmetric. */
enum { HOST_HEAP, GPU_HEAP, HOST_OWN, GPU_OWN, KINDS, HEAPS = HOST_OWN };
#define EACH(kind, end) for (int kind = 0; kind < (end); kind++)

/* Each kind has two buffers: one for what peers address, and one for a call's local side. */
#define ROOM (MIB + 64 * KIB)
static char *arenas[KINDS];
static void *target(int kind) { return arenas[kind]; }
static void *local(int kind) { return arenas[kind] + ROOM; }

#define GUARD 16
/* The collectives' data must fit in ROOM. */
#define MAX_PES 8
static char *noise, *scratch, zeros[GUARD];

/* Bytes that differ by PE and from one round to the next. */
static unsigned round_number;
static const char *data(int pe) { return noise + 1 + pe * 131 + round_number % 509 * 7; }

static bool on_host(const void *address) {
    return (size_t)((const char *)address - arenas[HOST_HEAP]) < 2 * ROOM ||
           (size_t)((const char *)address - arenas[HOST_OWN]) < 2 * ROOM;
}

static void store(void *dest, const void *source, size_t size) {
    on_host(dest) ? (void)memcpy(dest, source, size) : gpu_copy(dest, source, size);
}

/* Valid until the next call. */
static const void *load(const void *source, size_t size) {
    return on_host(source) ? source : (gpu_copy(scratch, source, size), scratch);
}

static void clear(void *dest, size_t size) { store(dest, memset(scratch, 0, size), size); }
static long load_long(const long *word) { return *(const long *)load(word, sizeof *word); }
static void store_long(long *word, long value) { store(word, &value, sizeof value); }

#define CHECK_HOLDS(address, expected, size) \
    CHECK(memcmp(load(address, size), expected, size) == 0)

static void *on_gpu_heap(size_t size) {
    void *block = shmem_malloc_with_hints(size, SHMEMX_MALLOC_DEVICE);
    CHECK(block);
    return block;
}

enum { PUT, PUT_NBI, GET, GET_NBI, FORMS };

/* One transfer with the PE `step` on, to a destination that has guards on both sides. */
static void transfer(int form, char *remote, char *own, size_t size, int step) {
    const int pe = (me + step) % npes, from = form >= GET ? pe : (me + npes - step) % npes;
    char *dest = (form >= GET ? own : remote) + GUARD, *source = form >= GET ? remote : own;
    round_number++;
    store(source, data(me), size);
    store(dest - GUARD, zeros, GUARD);
    store(dest + size, zeros, GUARD);
    shmem_barrier_all();

    const shmemx_stats_t before = stats();
    if (form == PUT) shmem_putmem(dest, source, size, pe);
    if (form == PUT_NBI) shmem_putmem_nbi(dest, source, size, pe);
    if (form == GET) shmem_getmem(dest, source, size, pe);
    if (form == GET_NBI) shmem_getmem_nbi(dest, source, size, pe);
    if (form == PUT_NBI || form == GET_NBI) shmem_quiet();
    CHECK_ROUTE(before, pe, 1);

    if (form < GET) {
        /* The source is ours again. */
        store(source + size - 1, zeros, 1);
        shmem_barrier_all();
    }
    CHECK_HOLDS(dest, data(from), size);
    CHECK_HOLDS(dest - GUARD, zeros, GUARD);
    CHECK_HOLDS(dest + size, zeros, GUARD);
    if (form >= GET) shmem_barrier_all();
}

static void puts_and_gets(void) {
    const size_t sizes[] = {1, 8, 101, 4097, 70001, MIB + 13};
    EACH(remote, HEAPS) EACH(own, KINDS) EACH(form, FORMS) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            char *far = (char *)target(remote) + i % 3, *near = (char *)local(own) + i % 2 * 5;
            transfer(form, far, near, sizes[i], 1);
        }
        transfer(form, target(remote), local(own), 24, 0);
    }
}

/* A put between GPU heaps is one copy on a node, and is staged at both ends between nodes. */
static void the_route_of_a_put(void) {
    gpu_traffic_t before, after;
    const uint64_t messages = stats().messages;
    if (!gpu_traffic(&before)) return;
    shmem_barrier_all();
    shmem_putmem(target(GPU_HEAP), local(GPU_HEAP), MIB, right);
    shmem_barrier_all();
    gpu_traffic(&after);
    CHECK_EQ(after.within - before.within, is_near(right) ? MIB : 0);
    CHECK_EQ(after.to_host - before.to_host, is_near(right) ? 0 : MIB);
    CHECK_EQ(after.to_gpu - before.to_gpu, is_near(left) ? 0 : MIB);
    if (!is_near(right)) CHECK(stats().messages > messages);
}

static void single_elements(void) {
    struct {
        long double wide;
        double real;
        int whole;
        short half;
        char byte;
    } *at = target(GPU_HEAP);
    shmem_ctx_t ctx;
    CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx), 0);
    shmem_p(&at->wide, me + 0.25L, right);
    shmem_p(&at->real, me + 0.5, right);
    shmem_p(ctx, &at->whole, -me, right);
    shmem_p(ctx, &at->half, (short)(me + 300), right);
    shmem_p(&at->byte, (char)(me + 1), right);
    shmem_ctx_quiet(ctx);
    shmem_barrier_all();
    const __typeof__(*at) *seen = load(at, sizeof *at);
    CHECK(seen->wide == left + 0.25L && seen->real == left + 0.5 && seen->whole == -left);
    CHECK(seen->half == left + 300 && seen->byte == left + 1);
    CHECK(shmem_g(&at->wide, right) == me + 0.25L && shmem_g(ctx, &at->real, right) == me + 0.5);
    CHECK(shmem_g(&at->whole, right) == -me && shmem_g(&at->half, right) == me + 300);
    CHECK_EQ(shmem_g(&at->byte, right), me + 1);
    shmem_ctx_destroy(ctx);
}

static void strided(void) {
    enum { BLOCKS = 70, TO = 5, FROM = 3, SPAN = BLOCKS * TO * sizeof(int) };
    EACH(remote, HEAPS) EACH(own, KINDS) EACH(is_get, 2) EACH(in_blocks, 2) {
        int *dest = is_get ? local(own) : target(remote);
        int *source = is_get ? target(remote) : local(own);
        round_number++;
        store(source, data(me), SPAN);
        clear(dest, SPAN);
        shmem_barrier_all();
        if (in_blocks) {
            (is_get ? shmem_int_ibget : shmem_int_ibput)(dest, source, TO, FROM, 2, BLOCKS, right);
        } else {
            (is_get ? shmem_int_iget : shmem_int_iput)(dest, source, TO, FROM, BLOCKS, right);
        }
        if (!is_get) shmem_barrier_all();
        int expected[BLOCKS][TO] = {{0}};
        EACH(i, BLOCKS) {
            const char *block = data(is_get ? right : left) + i * FROM * sizeof(int);
            memcpy(expected[i], block, (1 + in_blocks) * sizeof(int));
        }
        CHECK_HOLDS(dest, expected, SPAN);
        shmem_barrier_all();
    }
}

/* Every PE works on PE 0's words at once, from near and far. */
#define CONTENDED_ATOMICS(name, T)                                                            \
    static void name(void) {                                                                  \
        enum { TIMES = 12 };                                                                  \
        struct { T count, swapped, compared, anded, ored, xored, after; } *at, start = {0};   \
        static T totals[2];                                                                   \
        start.anded = (T)~(T)0;                                                               \
        store(at = target(GPU_HEAP), &start, sizeof start);                                   \
        totals[0] = totals[1] = 0;                                                            \
        shmem_barrier_all();                                                                  \
        const shmemx_stats_t before = stats();                                                \
        EACH(i, TIMES) {                                                                      \
            totals[0] += i % 2 ? shmem_atomic_fetch_inc(&at->count, 0)                        \
                               : shmem_atomic_fetch_add(&at->count, (T)1, 0);                 \
            totals[1] += shmem_atomic_swap(&at->swapped, (T)(me * TIMES + i + 1), 0);         \
        }                                                                                     \
        CHECK_ROUTE(before, 0, 2 * TIMES);                                                    \
        for (T seen = 0, found, wins = 0; wins < 3; wins += found == seen, seen = found)      \
            found = shmem_atomic_compare_swap(&at->compared, seen, (T)(seen + 1), 0);         \
        const T low = (T)1 << me, high = (T)1 << (8 * sizeof(T) - 1 - me);                    \
        CHECK(shmem_atomic_fetch_and(&at->anded, (T)~low, 0) & low);                          \
        CHECK(!(shmem_atomic_fetch_or(&at->ored, low, 0) & low));                             \
        CHECK(!(shmem_atomic_fetch_xor(&at->xored, low | high, 0) & low));                    \
        shmem_atomic_and(&at->anded, (T)~high, 0);                                            \
        shmem_atomic_or(&at->ored, high, 0);                                                  \
        shmem_atomic_xor(&at->xored, low, 0);                                                 \
        shmem_barrier_all();                                                                  \
        /* More than the inbox holds. */                                                      \
        EACH(i, 300) i % 2 ? shmem_atomic_inc(&at->count, 0)                                  \
                           : shmem_atomic_add(&at->count, (T)3, 0);                           \
        shmem_barrier_all();                                                                  \
        shmem_sum_reduce(SHMEM_TEAM_WORLD, totals, totals, 2);                                \
        const T all = npes * TIMES, lows = ((T)1 << npes) - 1;                                \
        const T highs = lows << (8 * sizeof(T) - npes);                                       \
        CHECK_EQ(totals[0], all * (all - 1) / 2);                                             \
        CHECK_EQ(totals[1] + shmem_atomic_fetch(&at->swapped, 0), all * (all + 1) / 2);       \
        CHECK_EQ(shmem_atomic_fetch(&at->count, 0), all + npes * 600);                        \
        CHECK_EQ(shmem_atomic_fetch(&at->compared, 0), npes * 3);                             \
        CHECK_EQ(shmem_atomic_fetch(&at->anded, 0), (T) ~(lows | highs));                     \
        CHECK_EQ(shmem_atomic_fetch(&at->ored, 0), lows | highs);                             \
        CHECK_EQ(shmem_atomic_fetch(&at->xored, 0), highs);                                   \
        CHECK_EQ(shmem_atomic_fetch(&at->after, 0), 0);                                       \
    }
CONTENDED_ATOMICS(narrow_atomics, unsigned)
CONTENDED_ATOMICS(wide_atomics, unsigned long)

static void atomics_that_fetch_later(void) {
    EACH(remote, HEAPS) EACH(own, KINDS) {
        unsigned long *word = target(remote), *old = local(own);
        const unsigned long expected[] = {5, 5, 6, 16, 12, 15, 6, 7};
        clear(old, sizeof expected);
        shmem_atomic_set(word, 5ul, right);
        EACH(step, 8) {
            shmem_fence();
            if (step == 0) shmem_atomic_fetch_nbi(old + step, word, right);
            if (step == 1) shmem_atomic_fetch_inc_nbi(old + step, word, right);
            if (step == 2) shmem_atomic_fetch_add_nbi(old + step, word, 10ul, right);
            if (step == 3) shmem_atomic_swap_nbi(old + step, word, 12ul, right);
            if (step == 4) shmem_atomic_compare_swap_nbi(old + step, word, 12ul, 15ul, right);
            if (step == 5) shmem_atomic_fetch_and_nbi(old + step, word, 6ul, right);
            if (step == 6) shmem_atomic_fetch_or_nbi(old + step, word, 3ul, right);
            if (step == 7) shmem_atomic_fetch_xor_nbi(old + step, word, 9ul, right);
            /* A fence does not order fetches. */
            shmem_quiet();
        }
        CHECK_HOLDS(old, expected, sizeof expected);
        shmem_barrier_all();
        CHECK_EQ(load_long((long *)word), 14);
        shmem_barrier_all();
    }
    double *real = target(GPU_HEAP);
    shmem_atomic_set(real, me + 0.5, right);
    shmem_quiet();
    CHECK(shmem_atomic_swap(real, 2.0, right) == me + 0.5 && shmem_atomic_fetch(real, right) == 2);
}

/* The word that follows the data in a target buffer. */
static void *flag(int kind) { return (char *)target(kind) + ROOM - 8; }

static void signals_follow_their_data(void) {
    const size_t sizes[] = {8, 3000, 300 * KIB};
    EACH(remote, HEAPS) EACH(word, HEAPS) EACH(own, KINDS) EACH(i, 3) EACH(add, 2) {
        const bool blocking = (i + add + own) % 2;
        round_number++;
        store(local(own), data(me), sizes[i]);
        store_long(flag(word), 2);
        shmem_barrier_all();
        (blocking ? shmem_putmem_signal : shmem_putmem_signal_nbi)(
            target(remote), local(own), sizes[i], flag(word), 5,
            add ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET, right);
        CHECK_EQ(shmem_signal_wait_until(flag(word), SHMEM_CMP_NE, 2), add ? 7 : 5);
        CHECK_HOLDS(target(remote), data(left), sizes[i]);
        shmem_quiet();
    }
    uint64_t *word = flag(GPU_HEAP);
    shmem_barrier_all();
    shmem_signal_set(word, 100, right);
    shmem_barrier_all();
    EACH(pe, npes) shmem_signal_add(word, 2, pe);
    shmem_signal_wait_until(word, SHMEM_CMP_EQ, 100 + 2 * npes);
    CHECK_EQ(shmem_signal_fetch(word), 100 + 2 * npes);
}

static void a_fence_orders_puts(void) {
    const size_t sizes[] = {16, 200 * KIB};
    EACH(remote, HEAPS) EACH(word, HEAPS) EACH(own, KINDS) EACH(i, 2) {
        round_number++;
        store(local(own), data(me), sizes[i]);
        store_long(flag(word), 0);
        shmem_barrier_all();
        shmem_putmem_nbi(target(remote), local(own), sizes[i], right);
        shmem_fence();
        /* This overwrites the start of the first. */
        shmem_putmem(target(remote), zeros, 8, right);
        shmem_fence();
        if ((own + i) % 2) {
            shmem_long_p(flag(word), 1, right);
        } else {
            shmem_long_atomic_inc(flag(word), right);
        }
        shmem_long_wait_until(flag(word), SHMEM_CMP_EQ, 1);
        CHECK_HOLDS(target(remote), zeros, 8);
        CHECK_HOLDS((char *)target(remote) + 8, data(left) + 8, sizes[i] - 8);
        shmem_quiet();
    }
}

/* The news travels through a sync, which completes nothing itself. */
static void a_quiet_completes_puts(void) {
    enum { PUTS = 500 };
    EACH(own, KINDS) {
        long *dest = target(GPU_HEAP), *source = local(own);
        round_number++;
        store(source, data(me), PUTS * sizeof(long));
        shmem_barrier_all();
        EACH(i, PUTS) shmem_long_put_nbi(dest + i, source + i, 1, right);
        shmem_quiet();
        shmem_sync_all();
        CHECK_HOLDS(dest, data(left), PUTS * sizeof(long));
    }
}

static void waits_and_tests(void) {
    int *words = target(GPU_HEAP), values[] = {1, 2, 3, 4};
    const int skip_first[] = {1, 0, 0, 0};
    size_t at[4];
    clear(words, sizeof values);
    CHECK(!shmem_test(words, SHMEM_CMP_NE, 0) && shmem_test(words, SHMEM_CMP_LE, 0));
    CHECK(shmem_test_any(words, 4, NULL, SHMEM_CMP_GT, 0) == SIZE_MAX);
    CHECK(shmem_test_any_vector(words, 4, NULL, SHMEM_CMP_EQ, values) == SIZE_MAX);
    CHECK_EQ(shmem_test_some(words, 4, at, NULL, SHMEM_CMP_GT, 0), 0);
    shmem_barrier_all();

    nap(1000 * me);
    shmem_p(words + 2, 3, right);
    CHECK_EQ(shmem_wait_until_any(words, 4, NULL, SHMEM_CMP_GT, 0), 2);
    CHECK_EQ(shmem_wait_until_any_vector(words, 4, NULL, SHMEM_CMP_EQ, values), 2);
    CHECK(shmem_wait_until_some(words, 4, at, NULL, SHMEM_CMP_NE, 0) == 1 && at[0] == 2);
    CHECK_EQ(shmem_test_any(words, 4, NULL, SHMEM_CMP_EQ, 3), 2);
    CHECK(!shmem_test_all(words, 4, NULL, SHMEM_CMP_GT, 0));
    CHECK(!shmem_test_all_vector(words, 4, skip_first, SHMEM_CMP_EQ, values));
    shmem_barrier_all();

    shmem_atomic_add(words + 1, 2, right);
    shmem_atomic_set(words + 3, 4, right);
    shmem_wait_until_all(words, 4, skip_first, SHMEM_CMP_GE, 2);
    CHECK(shmem_test_all_vector(words, 4, skip_first, SHMEM_CMP_EQ, values));
    CHECK_EQ(shmem_test_some_vector(words, 4, at, NULL, SHMEM_CMP_EQ, values), 3);
    CHECK_EQ(shmem_wait_until_some_vector(words, 4, at, NULL, SHMEM_CMP_LT, values), 1);
    CHECK_EQ(at[0], 0);
    shmem_barrier_all();

    shmem_atomic_inc(words, right);
    while (!shmem_test(words, SHMEM_CMP_EQ, 1)) continue;
    shmem_wait_until_all_vector(words, 4, NULL, SHMEM_CMP_EQ, values);
    CHECK(shmem_test_all(words, 4, NULL, SHMEM_CMP_GT, 0));
    shmem_barrier_all();

    short *half = target(GPU_HEAP);
    shmem_p(half + 1, (short)-7, right);
    shmem_wait_until(half + 1, SHMEM_CMP_LT, (short)0);
}

static void locks(void) {
    long *lock = target(GPU_HEAP), *count = lock + 1;
    clear(lock, 2 * sizeof(long));
    shmem_barrier_all();
    EACH(i, 10) {
        if (i % 2 || shmem_test_lock(lock)) shmem_set_lock(lock);
        shmem_p(count, shmem_g(count, 0) + 1, 0);
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK_EQ(shmem_g(count, 0), 10 * npes);
}

static int element(int pe, size_t i) { return (int)((i * 7 + pe * 13 + round_number) % 5 + 1); }

enum { BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS, SUM, MAX, XOR, IN_PLACE, INSCAN, EXSCAN };

/* Each collective once, with `count` ints from each member. */
static void collectives_on(shmem_team_t team, int *dest, int *source, size_t count) {
    const size_t size = shmem_team_n_pes(team), rank = shmem_team_my_pe(team);
    const size_t span = 2 * size * count;
    int *expected = malloc(span * sizeof(int));
    for (int call = BROADCAST; call <= EXSCAN; call++) {
        round_number += 1;
        for (size_t i = 0; i < span; i++) expected[i] = element(rank, i);
        store(source, expected, span * sizeof(int));
        clear(dest, span * sizeof(int));
        if (call != IN_PLACE) memset(expected, 0, span * sizeof(int));
        shmem_team_sync(team);

        if (call == BROADCAST) shmem_broadcast(team, dest, source, count, size - 1);
        if (call == COLLECT) shmem_collect(team, dest, source, count - rank % 2);
        if (call == FCOLLECT) shmem_fcollect(team, dest, source, count);
        if (call == ALLTOALL) shmem_alltoall(team, dest, source, count);
        if (call == ALLTOALLS) shmem_alltoalls(team, dest, source, 2, 1, count % 256);
        if (call == SUM) shmem_sum_reduce(team, dest, source, count);
        if (call == MAX) shmem_max_reduce(team, dest, source, count);
        if (call == XOR) shmem_int32_xor_reduce(team, dest, source, count);
        if (call == IN_PLACE) shmem_prod_reduce(team, source, source, count);
        if (call == INSCAN) shmem_sum_inscan(team, dest, source, count);
        if (call == EXSCAN) shmem_sum_exscan(team, dest, source, count);

        for (size_t from = 0, end = 0, few = count % 256; from < size; from++) {
            for (size_t i = 0; i < count; i++) {
                const int value = element(from, i);
                if (call == BROADCAST) expected[i] = value;
                if (call == FCOLLECT || (call == COLLECT && i < count - from % 2))
                    expected[end++] = value;
                if (call == ALLTOALL) expected[end++] = element(from, rank * count + i);
                if (call == ALLTOALLS && i < few)
                    expected[2 * end++] = element(from, rank * few + i);
                if (call == MAX && value > expected[i]) expected[i] = value;
                if (call == XOR) expected[i] ^= value;
                if (call == IN_PLACE && from != rank) expected[i] *= value;
                if (call == SUM || (call == INSCAN && from <= rank) ||
                    (call == EXSCAN && from < rank))
                    expected[i] += value;
            }
        }
        const int *result = load(call == IN_PLACE ? source : dest, span * sizeof(int));
        if (memcmp(result, expected, span * sizeof(int)) != 0)
            FAIL("collective %d of %zu elements is wrong", call, count);
        shmem_team_sync(team);
    }
    free(expected);
}

static void collectives(void) {
    EACH(to, HEAPS) EACH(from, HEAPS) {
        if (to == HOST_HEAP && from == HOST_HEAP) continue;
        collectives_on(SHMEM_TEAM_WORLD, target(to), local(from), 3);
        collectives_on(SHMEM_TEAM_WORLD, target(to), local(from), 9001);
    }
    const unsigned resume = round_number;
    shmem_team_t evens;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 2, (npes + 1) / 2, NULL, 0, &evens);
    if (evens != SHMEM_TEAM_INVALID) collectives_on(evens, target(GPU_HEAP), local(GPU_HEAP), 700);
    shmem_team_destroy(evens);
    round_number = resume;
}

static void pointers(void) {
    long *word = target(GPU_HEAP);
    store_long(word, 40 + me);
    shmem_barrier_all();
    CHECK(shmem_ptr(word, me) == word);
    EACH(pe, npes) {
        const long *mapped = shmem_ptr(word, pe);
        CHECK_EQ(mapped != NULL, is_near(pe));
        if (mapped) CHECK_EQ(load_long(mapped), 40 + pe);
        CHECK(shmem_addr_accessible(word, pe) && !shmem_addr_accessible(local(GPU_OWN), pe));
    }
}

static void realloc_and_free(void) {
    round_number++;
    char *block = on_gpu_heap(5000), *in_the_way = on_gpu_heap(8);
    store(block, data(me), 5000);
    char *moved = shmem_realloc(block, 200 * KIB);
    CHECK(moved && moved != block);
    CHECK_HOLDS(moved, data(me), 5000);
    shmem_getmem(local(HOST_OWN), moved, 5000, right);
    CHECK_HOLDS(local(HOST_OWN), data(right), 5000);
    CHECK((moved = shmem_realloc(moved, 100)));
    CHECK_HOLDS(moved, data(me), 100);
    shmem_free(in_the_way);
    shmem_free(moved);
    CHECK(on_gpu_heap(5000) == block);
    shmem_free(block);
}

/* The heap grows in pieces of 32 MiB, and both blocks lie across a seam. */
static void large_transfers(void) {
    const size_t size = 33 * MIB + 5;
    char *first = on_gpu_heap(size + 2 * GUARD), *second = on_gpu_heap(size + 2 * GUARD);
    char *own = gpu_allocate(size + 2 * GUARD), *host = malloc(size + 2 * GUARD);
    transfer(PUT_NBI, first, second, size, 1);
    transfer(GET, second, own, size, 1);
    shmem_putmem(first, data(me + 1), size, right);
    shmem_quiet();
    shmem_getmem(host, first, size, right);
    CHECK(memcmp(host, data(me + 1), size) == 0);
    free(host);
    gpu_free(own);
    shmem_free(second);
    shmem_free(first);
}

static void exhaustion(void) {
    long *blocks[4];
    const size_t last = 60 * MIB / sizeof(long) - 1;
    CHECK(!shmem_malloc_with_hints((size_t)1 << 50, SHMEMX_MALLOC_DEVICE));
    EACH(i, 4) blocks[i] = shmem_malloc_with_hints(60 * MIB, SHMEMX_MALLOC_DEVICE);
    CHECK(blocks[0] && blocks[1] && blocks[2] && !blocks[3]);
    EACH(i, 3) shmem_p(blocks[i] + last, (long)me + i, right);
    CHECK(!shmem_realloc(blocks[0], 100 * MIB));
    EACH(i, 3) CHECK_EQ(load_long(blocks[i] + last), left + i);
    EACH(i, 3) shmem_free(blocks[i]);
}

static void *in_gpu_space(size_t size, shmemx_space_t *space) {
    CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, size, SHMEMX_SPACE_DEVICE, space), 0);
    return shmemx_space_malloc(*space, size);
}

/* B is used while A comes and goes. It is left for finalize. */
static void spaces(void) {
    const size_t size = 70001, room = size + 2 * GUARD;
    shmemx_space_t a, b;
    char *in_b = in_gpu_space(room, &b);
    EACH(form, FORMS) {
        char *in_a = in_gpu_space(room, &a);
        CHECK_EQ(load_long((long *)in_a), 0);
        shmem_barrier_all();
        CHECK_EQ(shmem_long_atomic_fetch_add((long *)in_a, 5, right), 0);
        shmem_barrier_all();
        CHECK_EQ(load_long((long *)in_a), 5);
        transfer(form, in_a, in_b, size, 1);

        store(in_b, data(me), size);
        shmem_barrier_all();
        shmem_getmem_nbi(local(HOST_OWN), in_b, size, right);
        shmemx_space_destroy(a);
        shmem_barrier_all();
        CHECK_HOLDS(local(HOST_OWN), data(right), size);
    }
}

/* More than the GPU holds at once, so a leak would show. */
static void spaces_give_their_memory_back(void) {
    shmemx_space_t space;
    CHECK(shmemx_space_create(SHMEM_TEAM_WORLD, (size_t)1 << 50, SHMEMX_SPACE_DEVICE, &space) != 0);
    EACH(i, 20) {
        uint64_t *word = in_gpu_space(120 * MIB, &space);
        /* The proxy is reading this counter when its memory goes. */
        CHECK_EQ(shmemx_uint64_atomic_add_when(word, 1, word, 1, right), 0);
        CHECK_EQ(shmemx_cancel_when(word, 1), 1);
        shmemx_space_destroy(space);
    }
}

/* Each word and each side is in turn on the host and on the GPU. A neighbour moves the counter, a
 * put's signal sets off a get, and the get's signal sets off an atomic. */
static void triggers(void) {
    enum { COUNTER, ARRIVED, FETCHED, DONE, WORDS };
    EACH(word_kind, HEAPS) EACH(dest_kind, HEAPS) EACH(local_kind, KINDS) {
        const size_t size = ++round_number % 2 ? 101 : 70001;
        uint64_t *words = target(word_kind);
        char *dest = (char *)target(dest_kind) + 64, *source = local(local_kind);
        clear(words, WORDS * sizeof *words);
        clear(source + size, size);
        shmem_barrier_all();
        CHECK_EQ(shmemx_putmem_signal_when(&words[COUNTER], 2, dest, source, size, &words[ARRIVED],
                                           1, SHMEM_SIGNAL_ADD, right), 0);
        CHECK_EQ(shmemx_getmem_signal_when(&words[ARRIVED], 1, source + size, dest, size,
                                           &words[FETCHED], 1, SHMEM_SIGNAL_ADD, me), 0);
        CHECK_EQ(shmemx_uint64_atomic_add_when(&words[FETCHED], 1, &words[DONE], 1, me), 0);
        shmem_signal_add(&words[COUNTER], 1, left);
        shmem_barrier_all();
        CHECK_EQ(load_long((long *)&words[ARRIVED]), 0);
        /* The source is read only when the trigger fires. */
        store(source, data(me), size);
        shmem_barrier_all();
        shmem_signal_add(&words[COUNTER], 1, left);
        /* This PE stays out of the library. */
        while (load_long((long *)&words[DONE]) == 0) nap(100);
        CHECK_HOLDS(source + size, data(left), size);

        shmem_barrier_all();
        shmemx_getmem_signal_nbi(source + size, dest, size, &words[FETCHED], 1, SHMEM_SIGNAL_ADD,
                                 right);
        while (load_long((long *)&words[FETCHED]) != 2) nap(100);
        CHECK_HOLDS(source + size, data(me), size);
        shmem_barrier_all();
        CHECK_EQ(load_long((long *)&words[ARRIVED]) + load_long((long *)&words[DONE]), 2);
    }
}

static void begin(void) {
    start();
    CHECK(npes <= MAX_PES);
    gpu_start();
    arenas[HOST_HEAP] = symmetric(2 * ROOM);
    arenas[GPU_HEAP] = on_gpu_heap(2 * ROOM);
    arenas[HOST_OWN] = malloc(2 * ROOM);
    arenas[GPU_OWN] = gpu_allocate(2 * ROOM);
}

static void end(void) {
    gpu_free(arenas[GPU_OWN]);
    free(arenas[HOST_OWN]);
}

int main(int argc, char **argv) {
    const bool large = argc > 1 && strcmp(argv[1], "large") == 0;
    const size_t noise_size = large ? 34 * MIB : 2 * MIB;
    fill(noise = malloc(noise_size), noise_size, 1);
    scratch = malloc(noise_size);
    begin();
    if (large) {
        RUN(spaces_give_their_memory_back);
        RUN(large_transfers);
        RUN(exhaustion);
        /* The library starts again with nothing left over. */
        end();
        shmem_finalize();
        begin();
        RUN(wide_atomics);
        RUN(pointers);
    } else {
        RUN(narrow_atomics);
        RUN(wide_atomics);
        RUN(atomics_that_fetch_later);
        RUN(locks);
        RUN(waits_and_tests);
        RUN(single_elements);
        RUN(the_route_of_a_put);
        RUN(puts_and_gets);
        RUN(strided);
        RUN(signals_follow_their_data);
        RUN(a_fence_orders_puts);
        RUN(a_quiet_completes_puts);
        RUN(collectives);
        RUN(pointers);
        RUN(realloc_and_free);
        RUN(triggers);
        RUN(spaces);
    }
    end();
    return finish();
}
