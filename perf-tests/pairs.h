/*
 * symheap beside itself. Compiles as C and as C++.
 *
 *   oshrun -np 2 PROGRAM [ROUNDS]
 *
 * Each line sets a figure beside its yardstick. A round measures both, and they take turns to go
 * first. The ratio is the median of the rounds' own, with their range.
 */
#pragma once

#include <shmem.h>
#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>

#include "timing.h"

enum { MOST_ROUNDS = 99 };

static int me, rounds = 9;

static void require(int ok) {
    if (ok) return;
    fprintf(stderr, "benchmark: PE %d: a wrong result\n", me);
    shmem_global_exit(1);
}

/* `measure(1)` gives the figure and `measure(0)` its yardstick, in seconds. */
static void compare(const char *name, const char *yardstick, double (*measure)(int)) {
    double times[2][MOST_ROUNDS], ratios[MOST_ROUNDS];
    for (int round = 0; round < rounds; round++) {
        for (int turn = round; turn < round + 2; turn++) {
            shmem_barrier_all();
            times[turn % 2][round] = measure(turn % 2);
        }
        ratios[round] = times[1][round] / times[0][round];
    }
    if (me != 0) return;
    const double time = median(times[1], rounds), ratio = median(ratios, rounds);
    printf("%s %.3g us, %.2f (%.2f to %.2f) times %s\n", name, time * 1e6, ratio, ratios[0],
           ratios[rounds - 1], yardstick);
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
