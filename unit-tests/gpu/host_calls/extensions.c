/* Spaces and triggers. */
#include "cases.h"

static void *in_gpu_space(size_t size, shmemx_space_t *space) {
    CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, size, SHMEMX_SPACE_DEVICE, space), 0);
    return shmemx_space_malloc(*space, size);
}

/* B is used while A comes and goes. It is left for finalize. */
void spaces(void) {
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
void spaces_give_their_memory_back(void) {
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
void triggers(void) {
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
