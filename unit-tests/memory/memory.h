/* What the tests of memory share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../harness.h"

/* How many bytes of a range are in memory. What is not mapped is not. */
static inline size_t resident(uintptr_t start, size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = 0;
    for (uintptr_t at = start / page * page; at < start + size; at += page) {
        unsigned char flags;
        if (mincore((void *)at, page, &flags) == 0 && flags & 1) bytes += page;
    }
    return bytes;
}

/* A word in each MiB of the block, and its last, must reach the right neighbour. */
static inline void check_reachable(void *block, size_t size) {
    static long round;
    long *words = block;
    const size_t last = size / sizeof(long) - 1, step = MIB / sizeof(long);
    CHECK(block);
    round++;
    shmem_barrier_all();
    for (size_t at = last % step; at <= last; at += step)
        shmem_long_p(&words[at], (long)at + round * npes + me, right);
    shmem_barrier_all();
    for (size_t at = last % step; at <= last; at += step)
        CHECK_EQ(words[at], (long)at + round * npes + left);
    shmem_barrier_all();
}

static inline shmemx_space_t host_space(size_t size) {
    shmemx_space_t space;
    CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, size, SHMEMX_SPACE_HOST, &space), 0);
    return space;
}
