/*
 * The benchmarks that go from PE 0 to PE 1, while any other PEs wait in a barrier.
 *
 * The including program defines OP(name), its routine `name` for longs, and QUIET.
 */
#pragma once

#include "harness.h"

#define WINDOW 256      /* puts per quiet in the rate test */

static void run_put(long n, long words)
{
    if (me != ORIGIN)
        return;
    for (long i = 0; i < n; i++) {
        OP(put)(dest, source, words, TARGET);
        QUIET();
    }
}

static void run_put_window(long n, long words)
{
    if (me != ORIGIN)
        return;
    for (long i = 0; i < n; i++) {
        for (long at = 0; at < WINDOW * words; at += words)
            OP(put_nbi)(&dest[at], &source[at], words, TARGET);
        QUIET();
    }
}

static void run_get(long n, long words)
{
    if (me != ORIGIN)
        return;
    for (long i = 0; i < n; i++)
        OP(get)(dest, source, words, TARGET);
}

static void run_pingpong(long n, long words)
{
    (void)words;
    for (long i = 1; i <= n; i++) {
        if (me == ORIGIN) {
            OP(p)(dest, i, TARGET);
            OP(wait_until)(dest, SHMEM_CMP_EQ, i);
        } else if (me == TARGET) {
            OP(wait_until)(dest, SHMEM_CMP_EQ, i);
            OP(p)(dest, i, ORIGIN);
        }
    }
}

static void run_fetch_add(long n, long words)
{
    (void)words;
    if (me != ORIGIN)
        return;
    for (long i = 0; i < n; i++)
        wrong_results += OP(atomic_fetch_add)(dest, 1, TARGET) != i;
}

static bool check_put(long n, long words)
{
    (void)n;
    return me != TARGET || dest_holds_source_of(ORIGIN, words);
}

static bool check_get(long n, long words)
{
    (void)n;
    return me != ORIGIN || dest_holds_source_of(TARGET, words);
}

static bool check_counter(long n, long words)
{
    (void)words;
    return me != TARGET || dest[0] == n;
}

#define POINT_TO_POINT_BENCHMARKS \
    {"put_quiet_8B",      run_put,        check_put,     1,         1,      MICROSECONDS}, \
    {"get_8B",            run_get,        check_get,     1,         1,      MICROSECONDS}, \
    {"pingpong_half_rtt", run_pingpong,   check_counter, 1,         2,      MICROSECONDS}, \
    {"fetch_add",         run_fetch_add,  check_counter, 1,         1,      MICROSECONDS}, \
    {"put_rate_8B",       run_put_window, check_put,     1,         WINDOW, MILLION_PER_SECOND}, \
    {"put_bw_1MiB",       run_put,        check_put,     MIB_WORDS, 1,      GIGABYTES_PER_SECOND}, \
    {"get_bw_1MiB",       run_get,        check_get,     MIB_WORDS, 1,      GIGABYTES_PER_SECOND}
