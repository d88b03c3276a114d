/* Puts and gets, and what orders them. */
#include "cases.h"

void transfer(int form, char *remote, char *own, size_t size, int step) {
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

void puts_and_gets(void) {
    const size_t sizes[] = {1, 8, 101, 4097, 70001, MIB + 13};
    EACH(remote, HEAPS) EACH(own, KINDS) EACH(form, FORMS) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            char *far = (char *)target(remote) + i % 3, *near = (char *)local(own) + i % 2 * 5;
            transfer(form, far, near, sizes[i], 1);
        }
        transfer(form, target(remote), local(own), 24, 0);
    }
}

/* A put between GPU heaps is staged in messages between nodes, and is never the driver's copy. */
void the_route_of_a_put(void) {
    const shmemx_stats_t before = stats();
    const uint64_t copied = gpu_driver_bytes();
    shmem_barrier_all();
    shmem_putmem(target(GPU_HEAP), local(GPU_HEAP), MIB, right);
    shmem_barrier_all();
    CHECK_ROUTE(before, right, 1);
    CHECK_EQ(gpu_driver_bytes(), copied);
    if (!is_near(right)) CHECK(stats().messages - before.messages >= MIB / (64 * KIB));
}

void single_elements(void) {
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

void strided(void) {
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

/* The word that follows the data in a target buffer. */
static void *flag(int kind) { return (char *)target(kind) + ROOM - 8; }

void signals_follow_their_data(void) {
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

void a_fence_orders_puts(void) {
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
void a_quiet_completes_puts(void) {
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
