/*
 * Timing, checking and reporting for the benchmarks. Compiles as C and as C++, and uses only
 * OpenSHMEM 1.4 calls, so that it also builds against other implementations.
 *
 *   oshrun -np 2 PROGRAM [name ...]
 *
 * PE 0 prints one `name value unit` line per benchmark. With no names every benchmark runs. The
 * name `none` runs nothing, for timing start-up and shutdown from outside, and `list` prints the
 * names.
 *
 * Each value is the median of REPETITIONS batches, sized so that together they take about
 * BUDGET_SECONDS. The data moved is checked after every batch, outside the timed region, and a
 * mismatch ends the job with status 1.
 */
#pragma once

#include <assert.h>
#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define BUDGET_SECONDS 0.3
#define REPETITIONS 9
#define MIB_WORDS ((1L << 20) / (long)sizeof(long))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static_assert(sizeof(long) == 8, "the 8-byte benchmarks move one long");

enum { ORIGIN = 0, TARGET = 1 };

enum unit { MICROSECONDS, MILLION_PER_SECOND, GIGABYTES_PER_SECOND };

struct benchmark {
    const char *name;
    void (*run)(long n, long words);    /* the timed loop: `n` iterations on `words` longs */
    bool (*check)(long n, long words);  /* run on every PE after it; NULL if no data moves */
    long words;
    int operations;                     /* per iteration */
    enum unit unit;
};

/* The program defines this to call `run_timed` from wherever its operations are issued. */
static void launch(const struct benchmark *b, long n);

static int me, npes;

/* All on the symmetric heap: some libraries reach static data by a slower path. */
static long *source, *dest;     /* MIB_WORDS each */
static double *elapsed;         /* PE 0's time for the latest batch */

static long batch_id;           /* makes each batch's data differ from the last */
static long wrong_results;      /* bad return values seen inside a timed loop */

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static void die(const char *what, const char *why)
{
    fprintf(stderr, "benchmark: PE %d: %s: %s\n", me, what, why);
    shmem_global_exit(1);
}

/* The value PE `pe` holds in source[i] during the current batch. */
static long pattern(int pe, long i)
{
    return batch_id * 1000003 + pe * 1009L + i;
}

static bool dest_holds_source_of(int pe, long words)
{
    for (long i = 0; i < words; i++)
        if (dest[i] != pattern(pe, i))
            return false;
    return true;
}

static void run_timed(const struct benchmark *b, long n)
{
    double start = now();
    b->run(n, b->words);
    *elapsed = now() - start;
}

/* Runs and checks one batch. Returns PE 0's time, in seconds, on every PE. */
static double time_batch(const struct benchmark *b, long n)
{
    batch_id++;
    for (long i = 0; i < b->words; i++) {
        source[i] = pattern(me, i);
        dest[i] = 0;
    }
    shmem_barrier_all();

    launch(b, n);
    shmem_barrier_all();

    if (wrong_results || (b->check && !b->check(n, b->words)))
        die(b->name, "wrong data");

    double seconds = shmem_double_g(elapsed, ORIGIN);
    shmem_barrier_all();
    return seconds;
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Finds the iteration count that makes a batch last about `goal` seconds. */
static long calibrate(const struct benchmark *b, double goal)
{
    time_batch(b, 1);           /* warm up: connections, page faults */
    for (long n = 1;; n *= 4) {
        double seconds = time_batch(b, n);
        if (seconds < goal / 8)
            continue;
        /* Confirm: the batch may have been slow only because it was descheduled. */
        seconds = time_batch(b, n);
        if (seconds >= goal / 8)
            return (long)((double)n * goal / seconds) + 1;
    }
}

static double median_seconds_per_iteration(const struct benchmark *b)
{
    long n = calibrate(b, BUDGET_SECONDS / REPETITIONS);
    double samples[REPETITIONS];
    for (int i = 0; i < REPETITIONS; i++)
        samples[i] = time_batch(b, n) / (double)n;
    qsort(samples, REPETITIONS, sizeof samples[0], compare_doubles);
    return samples[REPETITIONS / 2];
}

static void report(const struct benchmark *b, double seconds_per_iteration)
{
    double seconds = seconds_per_iteration / b->operations;
    switch (b->unit) {
    case MICROSECONDS:
        printf("%s %.4f us\n", b->name, seconds * 1e6);
        break;
    case MILLION_PER_SECOND:
        printf("%s %.4f Mmsg/s\n", b->name, 1e-6 / seconds);
        break;
    case GIGABYTES_PER_SECOND:
        printf("%s %.4f GB/s\n", b->name, 1e-9 * (double)(b->words * sizeof(long)) / seconds);
        break;
    }
    fflush(stdout);
}

static void measure(const struct benchmark *b)
{
    double seconds = median_seconds_per_iteration(b);
    if (me == ORIGIN)
        report(b, seconds);
}

static void *allocate(size_t bytes)
{
    void *p = shmem_align(128, bytes);
    if (!p)
        die("shmem_align", "symmetric heap exhausted");
    return p;
}

static const struct benchmark *find(const struct benchmark *table, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(table[i].name, name) == 0)
            return &table[i];
    die(name, "no such benchmark; `list` prints the names");
    return NULL;
}

static bool only_argument_is(const char *word, int argc, char **argv)
{
    return argc == 2 && strcmp(argv[1], word) == 0;
}

/* Does what the command line asks. Call it between shmem_init and shmem_finalize. */
static void run_benchmarks(const struct benchmark *table, size_t count, int argc, char **argv)
{
    me = shmem_my_pe();
    npes = shmem_n_pes();
    if (only_argument_is("none", argc, argv))
        return;
    if (only_argument_is("list", argc, argv)) {
        for (size_t i = 0; me == ORIGIN && i < count; i++)
            puts(table[i].name);
        return;
    }
    if (npes < 2)
        die("launch", "needs at least 2 PEs");

    source = (long *)allocate(MIB_WORDS * sizeof(long));
    dest = (long *)allocate(MIB_WORDS * sizeof(long));
    elapsed = (double *)allocate(sizeof *elapsed);
    for (size_t i = 0; argc == 1 && i < count; i++)
        measure(&table[i]);
    for (int i = 1; i < argc; i++)
        measure(find(table, count, argv[i]));
}
