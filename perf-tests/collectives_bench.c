/*
 * Every collective, at any size. harness.h gives the usage.
 *
 * A size counts the bytes that one call leaves in a PE's dest. An iteration is two calls, each with
 * its own source, dest, pSync and pWrk. No PE ends one of them before all have ended the other, so
 * each call finds its arrays free. Only a broadcast needs a barrier for that.
 */
#define _POSIX_C_SOURCE 200809L

#include "collectives.h"

enum { SETS = 2, DEFAULT_WORDS = 512 };

static long *sync_words[SETS], *work[SETS];

static void prepare(long words)
{
    for (int set = 0; set < SETS; set++) {
        sync_words[set] = allocate_sync(SHMEM_SYNC_SIZE);
        work[set] = allocate_work(words / SETS);
    }
}

/* A batch lasts until its slowest PE is done. */
static void launch(const struct benchmark *b, long n)
{
    run_timed(b, n);
    const double start = now();
    shmem_barrier_all();
    *elapsed += now() - start;
}

/* The longs that each PE adds to a dest of `words`. */
static long share(long words)
{
    if (words < npes)
        die("size", "this collective needs at least 8 bytes for each PE");
    return words / npes;
}

/* Where a PE's part of a collect starts. The parts grow with the PE's number. */
static long part_start(long words, long pe)
{
    return pe + (share(words) - 1) * pe * pe / npes;
}

static void run_barrier(long n, long words)
{
    (void)words;
    for (long i = 0; i < n; i++)
        shmem_barrier_all();
}

static void broadcast(int set, long words)
{
    const long at = set * words;
    shmem_broadcast64(dest + at, source + at, words, ORIGIN, 0, 0, npes, sync_words[set]);
    shmem_barrier_all();
}

static void fcollect(int set, long words)
{
    const long at = set * words;
    shmem_fcollect64(dest + at, source + at, share(words), 0, 0, npes, sync_words[set]);
}

static void collect(int set, long words)
{
    const long at = set * words, mine = part_start(words, me + 1) - part_start(words, me);
    shmem_collect64(dest + at, source + at, mine, 0, 0, npes, sync_words[set]);
}

static void alltoall(int set, long words)
{
    const long at = set * words;
    shmem_alltoall64(dest + at, source + at, share(words), 0, 0, npes, sync_words[set]);
}

/* One set has the even longs, and the other has the odd ones. */
static void alltoalls(int set, long words)
{
    shmem_alltoalls64(dest + set, source + set, SETS, SETS, share(words), 0, 0, npes,
                      sync_words[set]);
}

static void sum(int set, long words)
{
    const long at = set * words;
    shmem_long_sum_to_all(dest + at, source + at, (int)words, 0, 0, npes, work[set],
                          sync_words[set]);
}

#define DEFINE_RUN(call)                       \
    static void run_##call(long n, long words) \
    {                                          \
        for (long i = 0; i < n * SETS; i++)    \
            call((int)(i % SETS), words);      \
    }
DEFINE_RUN(broadcast)
DEFINE_RUN(fcollect)
DEFINE_RUN(collect)
DEFINE_RUN(alltoall)
DEFINE_RUN(alltoalls)
DEFINE_RUN(sum)

/* Whether dest, from `to`, holds `count` longs of the source of PE `pe`, from `from`. */
static bool arrived(long to, int pe, long from, long count)
{
    for (long i = 0; i < count; i++)
        if (dest[to + i] != pattern(pe, from + i))
            return false;
    return true;
}

/* Whether each set's dest holds the same share, counted from 0, of every PE's source. */
static bool shares_arrived(long span, int which)
{
    const long words = span / SETS, each = share(words);
    for (long at = 0; at < span; at += words)
        for (int pe = 0; pe < npes; pe++)
            if (!arrived(at + pe * each, pe, at + which * each, each))
                return false;
    return true;
}

static bool check_fcollect(long n, long span)
{
    (void)n;
    return shares_arrived(span, 0);
}

static bool check_alltoall(long n, long span)
{
    (void)n;
    return shares_arrived(span, me);
}

static bool check_collect(long n, long span)
{
    (void)n;
    const long words = span / SETS;
    for (long at = 0; at < span; at += words)
        for (int pe = 0; pe < npes; pe++) {
            const long start = part_start(words, pe);
            if (!arrived(at + start, pe, at, part_start(words, pe + 1) - start))
                return false;
        }
    return true;
}

static bool check_alltoalls(long n, long span)
{
    (void)n;
    const long both = SETS * share(span / SETS);
    for (int pe = 0; pe < npes; pe++)
        if (!arrived(pe * both, pe, me * both, both))
            return false;
    return true;
}

static const struct benchmark benchmarks[] = {
    {"barrier_all",    run_barrier,   NULL,            0,             1,    MICROSECONDS},
    {"broadcast_4KiB", run_broadcast, check_broadcast, DEFAULT_WORDS, SETS, MICROSECONDS},
    {"fcollect_4KiB",  run_fcollect,  check_fcollect,  DEFAULT_WORDS, SETS, MICROSECONDS},
    {"collect_4KiB",   run_collect,   check_collect,   DEFAULT_WORDS, SETS, MICROSECONDS},
    {"alltoall_4KiB",  run_alltoall,  check_alltoall,  DEFAULT_WORDS, SETS, MICROSECONDS},
    {"alltoalls_4KiB", run_alltoalls, check_alltoalls, DEFAULT_WORDS, SETS, MICROSECONDS},
    {"sum_4KiB",       run_sum,       check_reduce,    DEFAULT_WORDS, SETS, MICROSECONDS},
};

int main(int argc, char **argv)
{
    shmem_init();
    run_benchmarks(benchmarks, COUNT(benchmarks), argc, argv);
    shmem_finalize();
    return 0;
}
