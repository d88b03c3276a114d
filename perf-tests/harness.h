/*
 * Timing, checking and reporting for the benchmarks. Compiles as C and as C++, and uses only
 * OpenSHMEM 1.4 calls, so that it also builds against other implementations.
 *
 *   oshrun -np 2 PROGRAM [seconds=S] [longest=L] [name ...]
 *
 * PE 0 prints one `name value unit` line per benchmark. With no names every benchmark runs. A name
 * that ends in a size takes any other, as in `get_64KiB`, and one that starts with `static_` uses
 * static variables instead of the heap. The name `none` runs nothing, for timing start-up and
 * shutdown from outside, and `list` prints the names.
 *
 * Each value is the median of REPETITIONS batches, sized so that together they take about S
 * seconds, or of FEWEST_REPETITIONS if one iteration takes longer than that. The data moved is
 * checked after every batch, outside the timed region, and a mismatch ends the job with status 1.
 *
 * With `longest`, a size is left out if the size before it suggests over L seconds an operation.
 */
#pragma once

#include <assert.h>
#include <math.h>
#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "timing.h"

#define REPETITIONS 9
#define FEWEST_REPETITIONS 3
#define MIB_WORDS ((1L << 20) / (long)sizeof(long))
#define STATIC_WORDS 256
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static_assert(sizeof(long) == 8, "the 8-byte benchmarks move one long");

enum { ORIGIN = 0, TARGET = 1 };

enum unit { MICROSECONDS, MILLION_PER_SECOND, GIGABYTES_PER_SECOND };

struct benchmark {
    const char *name;
    void (*run)(long n, long words);    /* the timed loop: `n` iterations on `words` longs */
    bool (*check)(long n, long span);   /* run on every PE after it; NULL if no data moves */
    long words;                         /* in one operation */
    int operations;                     /* per iteration; each may have words of its own */
    enum unit unit;
};

/* The program defines this to call `run_timed` from wherever its operations are issued. */
static void launch(const struct benchmark *b, long n);

/* And this to allocate whatever else operations on up to `words` longs need. */
static void prepare(long words);

static int me, npes;
static double budget_seconds = 0.3;
static double longest_seconds = INFINITY;

static long *source, *dest;
static double *elapsed;         /* PE 0's time for the latest batch */

static long batch_id;           /* makes each batch's data differ from the last */
static long wrong_results;      /* bad return values seen inside a timed loop */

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

/* The longs of `source` and `dest` that a benchmark may use. */
static long span_of(const struct benchmark *b)
{
    return b->words * b->operations;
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
    for (long i = 0; i < span_of(b); i++) {
        source[i] = pattern(me, i);
        dest[i] = 0;
    }
    shmem_barrier_all();

    launch(b, n);
    shmem_barrier_all();

    if (wrong_results || (b->check && !b->check(n, span_of(b))))
        die(b->name, "wrong data");

    double seconds = shmem_double_g(elapsed, ORIGIN);
    shmem_barrier_all();
    return seconds;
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
    long n = calibrate(b, budget_seconds / REPETITIONS);
    double samples[REPETITIONS];
    int count = 0;
    bool all_slow = true;
    while (count < (all_slow ? FEWEST_REPETITIONS : REPETITIONS)) {
        samples[count] = time_batch(b, n) / (double)n;
        all_slow &= samples[count++] > budget_seconds;
    }
    return median(samples, count);
}

static void report(const struct benchmark *b, double seconds_per_iteration)
{
    double seconds = seconds_per_iteration / b->operations;
    switch (b->unit) {
    case MICROSECONDS:
        printf("%s %.5g us\n", b->name, seconds * 1e6);
        break;
    case MILLION_PER_SECOND:
        printf("%s %.5g Mmsg/s\n", b->name, 1e-6 / seconds);
        break;
    case GIGABYTES_PER_SECOND:
        printf("%s %.5g GB/s\n", b->name, 1e-9 * (double)(b->words * sizeof(long)) / seconds);
        break;
    }
    fflush(stdout);
}

static void *allocate(size_t bytes)
{
    void *p = shmem_align(128, bytes);
    if (!p)
        die("shmem_align", "symmetric heap exhausted");
    return p;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* The longs in a name's last part, such as `_4KiB`, or 0. */
static long words_in(const char *name)
{
    const char *size = strrchr(name, '_');
    char *unit;
    long number = strtol(size ? size + 1 : "", &unit, 10);
    int shift = !strcmp(unit, "B") ? 0 : !strcmp(unit, "KiB") ? 10 : !strcmp(unit, "MiB") ? 20 : -1;
    if (shift < 0 || number <= 0 || number > 1L << 20 || (number << shift) % 8 != 0)
        return 0;
    return (number << shift) / 8;
}

static struct benchmark find(const struct benchmark *table, size_t count, const char *name)
{
    const char *plain = starts_with(name, "static_") ? strchr(name, '_') + 1 : name;
    const long words = words_in(plain);
    const size_t stem = words ? (size_t)(strrchr(plain, '_') - plain) : strlen(plain);
    for (size_t i = 0; i < count; i++) {
        struct benchmark found = table[i];
        const char *end = words_in(found.name) ? strrchr(found.name, '_') : strchr(found.name, 0);
        if ((size_t)(end - found.name) != stem || strncmp(found.name, plain, stem) != 0 ||
            !words != !words_in(found.name))
            continue;
        found.name = name;
        found.words = words ? words : found.words;
        if (plain != name && span_of(&found) > STATIC_WORDS)
            die(name, "too large for the static variables");
        return found;
    }
    die(name, "no such benchmark; `list` prints the names, and sizes are multiples of 8 bytes");
    return table[0];
}

static void measure(const struct benchmark *chosen, size_t count)
{
    static long statics[2][STATIC_WORDS] __attribute__((aligned(128)));
    long most = 1;
    for (size_t i = 0; i < count; i++)
        most = span_of(&chosen[i]) > most ? span_of(&chosen[i]) : most;
    long *heap[2];
    for (int i = 0; i < 2; i++)
        heap[i] = (long *)allocate(most * sizeof(long));
    elapsed = (double *)allocate(sizeof *elapsed);
    prepare(most);
    const struct benchmark *last = NULL;
    double seconds = 0;
    for (const struct benchmark *b = chosen; b < chosen + count; b++) {
        if (last && last->run == b->run &&
            seconds * (double)b->words > longest_seconds * (double)span_of(last))
            continue;
        last = b;
        const bool is_static = starts_with(b->name, "static_");
        source = is_static ? statics[0] : heap[0];
        dest = is_static ? statics[1] : heap[1];
        seconds = median_seconds_per_iteration(b);
        if (me == ORIGIN)
            report(b, seconds);
    }
}

/* Does what the command line asks. Call it between shmem_init and shmem_finalize. */
static void run_benchmarks(const struct benchmark *table, size_t count, int argc, char **argv)
{
    me = shmem_my_pe();
    npes = shmem_n_pes();
    char **names = argv + 1;
    if (*names && starts_with(*names, "seconds="))
        budget_seconds = atof(strchr(*names++, '=') + 1);
    if (*names && starts_with(*names, "longest="))
        longest_seconds = atof(strchr(*names++, '=') + 1);
    const size_t named = (size_t)(argv + argc - names);
    if (named == 1 && strcmp(*names, "none") == 0)
        return;
    if (named == 1 && strcmp(*names, "list") == 0) {
        for (size_t i = 0; me == ORIGIN && i < count; i++)
            puts(table[i].name);
        return;
    }
    if (npes < 2)
        die("launch", "needs at least 2 PEs");

    struct benchmark *chosen = (struct benchmark *)calloc(named + 1, sizeof *chosen);
    assert(chosen);
    for (size_t i = 0; i < named; i++)
        chosen[i] = find(table, count, names[i]);
    measure(named ? chosen : table, named ? named : count);
    free(chosen);
}
