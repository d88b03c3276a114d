/* Latency and bandwidth of operations issued by the host. harness.h gives the usage. */
#define _POSIX_C_SOURCE 200809L

#define OP(name) shmem_long_##name
#define QUIET shmem_quiet
#include "point_to_point.h"

static void launch(const struct benchmark *b, long n)
{
    run_timed(b, n);
}

static void run_barrier(long n, long words)
{
    (void)words;
    for (long i = 0; i < n; i++)
        shmem_barrier_all();
}

/* Back-to-back collectives alternate between two sets of work arrays. */
static long *reduce_sync[2], *reduce_work[2], *broadcast_sync[2];

static long *allocate_sync(size_t words)
{
    long *sync = allocate(words * sizeof(long));
    for (size_t i = 0; i < words; i++)
        sync[i] = SHMEM_SYNC_VALUE;
    return sync;
}

/* The barrier that starts each batch makes them ready on every PE. */
static void allocate_work_arrays(void)
{
    size_t work_words = MIB_WORDS / 2 + 1 + SHMEM_REDUCE_MIN_WRKDATA_SIZE;
    for (int i = 0; i < 2; i++) {
        reduce_work[i] = allocate(work_words * sizeof(long));
        reduce_sync[i] = allocate_sync(SHMEM_REDUCE_SYNC_SIZE);
        broadcast_sync[i] = allocate_sync(SHMEM_BCAST_SYNC_SIZE);
    }
}

static void run_reduce(long n, long words)
{
    for (long i = 0; i < n; i++)
        shmem_long_sum_to_all(dest, source, (int)words, 0, 0, npes, reduce_work[i & 1],
                              reduce_sync[i & 1]);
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

/* A broadcast need not hold its root back, so a barrier must come before pSync is reused. */
static void run_broadcast(long n, long words)
{
    for (long i = 0; i < n; i++) {
        shmem_broadcast64(dest, source, words, ORIGIN, 0, 0, npes, broadcast_sync[i & 1]);
        shmem_barrier_all();
    }
}

static bool check_broadcast(long n, long words)
{
    (void)n;
    return me == ORIGIN || dest_holds_source_of(ORIGIN, words);
}

static const struct benchmark benchmarks[] = {
    POINT_TO_POINT_BENCHMARKS,
    {"barrier_all", run_barrier, NULL, 0, 1, MICROSECONDS},
    {"sum_reduce_8B", run_reduce, check_reduce, 1, 1, MICROSECONDS},
    {"sum_reduce_1MiB", run_reduce, check_reduce, MIB_WORDS, 1, MICROSECONDS},
    {"bcast_barrier_8B", run_broadcast, check_broadcast, 1, 1, MICROSECONDS},
    {"bcast_barrier_1MiB", run_broadcast, check_broadcast, MIB_WORDS, 1, MICROSECONDS},
};

int main(int argc, char **argv)
{
    shmem_init();
    if (!only_argument_is("none", argc, argv))
        allocate_work_arrays();
    run_benchmarks(benchmarks, COUNT(benchmarks), argc, argv);
    shmem_finalize();
    return 0;
}
