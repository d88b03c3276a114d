/*
 * The benchmarks in which every PE takes part.
 *
 * A program that lists COLLECTIVE_BENCHMARKS defines run_barrier, run_reduce and run_broadcast.
 */
#pragma once

#include "harness.h"

/* The barrier that starts each batch makes a pSync ready on every PE. */
static inline long *allocate_sync(size_t words)
{
    long *sync = (long *)allocate(words * sizeof(long));
    for (size_t i = 0; i < words; i++)
        sync[i] = SHMEM_SYNC_VALUE;
    return sync;
}

/* The pWrk of a sum of `words` longs. */
static inline long *allocate_work(long words)
{
    return (long *)allocate((words / 2 + 1 + SHMEM_REDUCE_MIN_WRKDATA_SIZE) * sizeof(long));
}

static bool check_reduce(long n, long words)
{
    (void)n;
    for (long i = 0; i < words; i++) {
        long sum = 0;
        for (int pe = 0; pe < npes; pe++)
            sum += pattern(pe, i);
        if (dest[i] != sum)
            return false;
    }
    return true;
}

static bool check_broadcast(long n, long words)
{
    (void)n;
    return me == ORIGIN || dest_holds_source_of(ORIGIN, words);
}

#define COLLECTIVE_BENCHMARKS \
    {"barrier_all",        run_barrier,   NULL,            0,         1, MICROSECONDS}, \
    {"sum_reduce_8B",      run_reduce,    check_reduce,    1,         1, MICROSECONDS}, \
    {"sum_reduce_1MiB",    run_reduce,    check_reduce,    MIB_WORDS, 1, MICROSECONDS}, \
    {"bcast_barrier_8B",   run_broadcast, check_broadcast, 1,         1, MICROSECONDS}, \
    {"bcast_barrier_1MiB", run_broadcast, check_broadcast, MIB_WORDS, 1, MICROSECONDS}
