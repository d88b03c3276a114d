/* Random strided and block-strided copies, against a plain model of the next PE's memory. */
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { BYTES = 512 << 10, ROUNDS = 400 };

struct width {
    size_t bytes;
    void (*single[2])(void *, const void *, ptrdiff_t, ptrdiff_t, size_t, int);
    void (*blocks[2])(void *, const void *, ptrdiff_t, ptrdiff_t, size_t, size_t, int);
};

enum { PUT, GET };
#define WIDTH(n) {n / 8, {shmem_iput##n, shmem_iget##n}, {shmem_ibput##n, shmem_ibget##n}}
static const struct width widths[] = {WIDTH(8), WIDTH(16), WIDTH(32), WIDTH(64), WIDTH(128)};

struct side {
    size_t offset, stride;
};

/* Half of the strides leave no gap. */
static struct side random_side(uint64_t *seed, size_t width, size_t block, size_t count) {
    size_t stride = block + (below(seed, 2) ? 0 : below(seed, 9));
    stride += stride == 0;
    return (struct side){below(seed, BYTES - count * stride * width), stride};
}

static void copy_at_random(char *remote) {
    char *local = malloc(BYTES), *local_model = malloc(BYTES), *remote_model = malloc(BYTES);
    CHECK(local && local_model && remote_model);
    fill(remote, BYTES, me);
    fill(remote_model, BYTES, right);
    fill(local, BYTES, npes + me);
    memcpy(local_model, local, BYTES);
    shmem_barrier_all();

    uint64_t seed = mix(me + 1);
    shmemx_stats_t before = stats();
    for (int round = 0; round < ROUNDS; round++) {
        const struct width *width = &widths[below(&seed, COUNT(widths))];
        size_t bytes = width->bytes, direction = below(&seed, 2);
        bool single = below(&seed, 2), large = round % 8 == 0;
        size_t block = single ? 1 : below(&seed, large ? 5000 : 6);
        size_t count = below(&seed, !large ? 20 : single ? 3000 : 6);
        struct side near = random_side(&seed, bytes, block, count);
        struct side far = random_side(&seed, bytes, block, count);
        far.offset -= far.offset % bytes; /* The local side stays at any alignment. */

        struct side to = direction == PUT ? far : near, from = direction == PUT ? near : far;
        char *dest = (direction == PUT ? remote : local) + to.offset;
        char *source = (direction == PUT ? local : remote) + from.offset;
        if (single)
            width->single[direction](dest, source, to.stride, from.stride, count, right);
        else
            width->blocks[direction](dest, source, to.stride, from.stride, block, count, right);

        for (size_t i = 0; i < count; i++) {
            size_t here = near.offset + i * near.stride * bytes;
            char *there = remote_model + far.offset + i * far.stride * bytes;
            if (direction == PUT) {
                /* The source is free as soon as the call returns. */
                memcpy(there, local_model + here, block * bytes);
                fill(local + here, block * bytes, seed + i);
                memcpy(local_model + here, local + here, block * bytes);
            } else {
                memcpy(local_model + here, there, block * bytes);
            }
        }
        if (memcmp(local, local_model, BYTES) != 0) FAIL("round %d left wrong local bytes", round);
        shmem_quiet();
    }
    CHECK_ONLY_ROUTE(before, right);
    shmem_getmem(local, remote, BYTES, right);
    CHECK(memcmp(local, remote_model, BYTES) == 0);
    free(local);
    free(local_model);
    free(remote_model);
}

static void on_the_heap(void) { copy_at_random(symmetric(BYTES)); }

static void on_static_data(void) {
    static _Alignas(16) char array[BYTES];
    copy_at_random(array);
}

/* The gap after the last block is no part of the transfer, and may lie outside the heap. */
static void the_last_block_ends_the_heap(void) {
    long *array = symmetric(MIB), values[4] = {me, 1, 2, 3}, back[4];
    size_t stride = MIB / sizeof *array - 2;
    shmem_long_ibput(array, values, stride, 2, 2, 2, right);
    shmem_barrier_all();
    CHECK(array[0] == left && array[stride + 1] == 3);
    shmem_long_ibget(back, array, 2, stride, 2, 2, right);
    CHECK(memcmp(back, values, sizeof back) == 0);
}

int main(void) {
    start();
    RUN(on_the_heap);
    RUN(on_static_data);
    RUN(the_last_block_ends_the_heap);
    return finish();
}
