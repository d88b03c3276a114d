/* A job with two faults for a profile to find. One PE has far more work than the others, and most
 * updates go to one PE's bins.
 *
 *     oshcc -O2 -g lopsided.c -o lopsided && oshrun -np 4 --profile ./lopsided
 */
#include <shmem.h>
#include <stdio.h>
#include <time.h>

enum { STEPS = 10, UPDATES = 500, BINS = 64, HALO = 8 };

static long bins[BINS], counted;
static double halo[HALO], edge[HALO];

/* Stands in for real work. */
static void work(long milliseconds) {
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000 * 1000}, NULL);
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), npes = shmem_n_pes();
    int straggler = npes / 2, hot_spot = 1 % npes;

    for (int step = 0; step < STEPS; step++) {
        work(me == straggler ? 50 : 5);
        shmem_double_put(halo, edge, HALO, (me + 1) % npes);
        for (int i = 0; i < UPDATES; i++) {
            int owner = i % 4 == 0 ? i / 4 % npes : hot_spot; /* A poor hash. */
            shmem_long_atomic_inc(&bins[i % BINS], owner);
        }
        shmem_barrier_all();
    }

    for (int bin = 0; bin < BINS; bin++) counted += bins[bin];
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &counted, &counted, 1);
    int wrong = counted != (long)npes * STEPS * UPDATES;
    if (me == 0) printf("%ld updates: %s\n", counted, wrong ? "WRONG" : "correct");
    shmem_finalize();
    return wrong;
}
