/* The GPU heap's pointers, growth and limit. */
#include "cases.h"

void pointers(void) {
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

void realloc_and_free(void) {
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
void large_transfers(void) {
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

void exhaustion(void) {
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
