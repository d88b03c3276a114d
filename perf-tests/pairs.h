/*
 * symheap beside itself. Compiles as C and as C++.
 *
 *   oshrun -np 2 PROGRAM [ROUNDS]
 *
 * Each line sets a figure beside its yardstick. The two alternate, and each is the median of its
 * rounds.
 */
#pragma once

#include <shmem.h>
#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_ROUNDS = 99 };

static int me, rounds = 9;

/* In microseconds. */
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void require(int ok) {
    if (ok) return;
    fprintf(stderr, "benchmark: PE %d: a wrong result\n", me);
    shmem_global_exit(1);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `measure(1)` gives the figure and `measure(0)` its yardstick. */
static void compare(const char *name, const char *yardstick, double (*measure)(int)) {
    double times[2][MOST_ROUNDS];
    for (int turn = 0; turn < 2 * rounds; turn++) {
        shmem_barrier_all();
        times[turn % 2][turn / 2] = measure(turn % 2);
    }
    for (int side = 0; side < 2; side++) qsort(times[side], rounds, sizeof(double), by_value);
    const double theirs = times[0][rounds / 2], ours = times[1][rounds / 2];
    if (me == 0) printf("%s %.3g us, %.2f times %s\n", name, ours, ours / theirs, yardstick);
}

static void start(int argc, char **argv) {
    int provided;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    me = shmem_my_pe();
    if (argc > 1) rounds = atoi(argv[1]);
    if (shmem_n_pes() == 2 && rounds >= 1 && rounds <= MOST_ROUNDS) return;
    if (me == 0) fprintf(stderr, "benchmark: run it on 2 PEs, for 1 to %d rounds\n", MOST_ROUNDS);
    shmem_global_exit(2);
}
