/* Latency and bandwidth of operations issued by the host. harness.h gives the usage. */
#define _POSIX_C_SOURCE 200809L

#define OP(name) shmem_long_##name
#define QUIET shmem_quiet
#include "collectives.h"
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

static void prepare(long words)
{
    for (int i = 0; i < 2; i++) {
        reduce_work[i] = allocate_work(words);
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

/* A broadcast need not hold its root back, so a barrier must come before pSync is reused. */
static void run_broadcast(long n, long words)
{
    for (long i = 0; i < n; i++) {
        shmem_broadcast64(dest, source, words, ORIGIN, 0, 0, npes, broadcast_sync[i & 1]);
        shmem_barrier_all();
    }
}

/* Every PE adds 1 to random words of a table that is spread over all of them. */
enum { TABLE_WORDS = 8 * MIB_WORDS, UPDATES = 1024 };

static unsigned long next_random(unsigned long *state)
{
    *state = *state * 6364136223846793005UL + 1442695040888963407UL;
    return *state >> 24;
}

static void run_updates(long n, long words)
{
    (void)words;
    unsigned long state = (unsigned long)pattern(me, 0);
    for (long i = 0; i < n * UPDATES; i++) {
        const unsigned long at = next_random(&state);
        shmem_long_atomic_add(&dest[at % TABLE_WORDS], 1, (int)(at / TABLE_WORDS % npes));
    }
    shmem_barrier_all();
}

/* Replays every PE's updates, and takes back those that came here. */
static bool check_updates(long n, long span)
{
    for (int pe = 0; pe < npes; pe++) {
        unsigned long state = (unsigned long)pattern(pe, 0);
        for (long i = 0; i < n * UPDATES; i++) {
            const unsigned long at = next_random(&state);
            dest[at % TABLE_WORDS] -= (int)(at / TABLE_WORDS % npes) == me;
        }
    }
    while (span > 0 && dest[span - 1] == 0)
        span--;
    return span == 0;
}

static const struct benchmark benchmarks[] = {
    POINT_TO_POINT_BENCHMARKS,
    COLLECTIVE_BENCHMARKS,
    {"gups", run_updates, check_updates, TABLE_WORDS / UPDATES, UPDATES, MILLION_PER_SECOND},
};

/* For growth.py: this PE's share of the pages that it has touched. */
static void print_memory(void)
{
    char line[256];
    FILE *totals = fopen("/proc/self/smaps_rollup", "r");
    while (totals && fgets(line, sizeof line, totals))
        if (starts_with(line, "Pss_Anon:") || starts_with(line, "Pss_Shmem:"))
            printf("memory %d %ld\n", me, atol(strchr(line, ':') + 1));
    shmem_barrier_all();
}

int main(int argc, char **argv)
{
    shmem_init();
    run_benchmarks(benchmarks, COUNT(benchmarks), argc, argv);
    if (getenv("BENCH_MEMORY"))
        print_memory();
    shmem_finalize();
    return 0;
}
