/* The last PE is served while it is outside the library, and has been for so long that its proxy
 * sleeps. PE 0 is the origin. Of four PEs, those two have not met in a barrier, so the first case
 * also has to connect. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "../harness.h"

enum { AWAY_MICROSECONDS = 1200000, PATIENCE_SECONDS = 60 };

static int target;
static pid_t origin;
static sigset_t nudges;
static char *block, local[MIB];
static long *cell, *served;

/* Runs `access` on PE 0. The target comes back only once it sees that this has ended. */
static void with_the_target_away(void (*access)(void)) {
    static long round;
    round++;
    if (me == target) {
        nap(AWAY_MICROSECONDS);
        CHECK_EQ(kill(origin, SIGRTMIN), 0);
        /* Acquires what the library released with its store. */
        for (int naps = 0; __atomic_load_n(served, __ATOMIC_ACQUIRE) != round; naps++) {
            if (naps == 100 * PATIENCE_SECONDS) FAIL("this PE is not served while it is away");
            nap(10000);
        }
    } else if (me == 0) {
        int signal;
        CHECK_EQ(sigwait(&nudges, &signal), 0);
        shmemx_stats_t before = stats();
        access();
        shmem_quiet();
        CHECK_ROUTE(before, target, 1);
        shmem_long_p(served, round, target);
    }
}

static void get_block(void) {
    shmem_getmem(local, block, MIB, target);
    CHECK_FILLED(local, MIB, target);
}

static void put_block(void) {
    fill(local, MIB, npes);
    shmem_putmem(block, local, MIB, target);
}

static void get_cell(void) { CHECK_EQ(shmem_long_g(cell, target), target); }

static void put_cell(void) { shmem_long_p(cell, 100, target); }

static void add_to_cell(void) { CHECK_EQ(shmem_long_atomic_fetch_add(cell, 5, target), 100); }

static void a_large_get(void) { with_the_target_away(get_block); }

static void a_small_get(void) { with_the_target_away(get_cell); }

static void a_large_put(void) {
    with_the_target_away(put_block);
    if (me == target) CHECK_FILLED(block, MIB, npes);
}

static void a_small_put(void) {
    with_the_target_away(put_cell);
    if (me == target) CHECK_EQ(*cell, 100);
}

static void an_atomic(void) {
    with_the_target_away(add_to_cell);
    if (me == target) CHECK_EQ(*cell, 105);
}

/* The target tells PE 0 when to start by a Unix signal, which needs no library call. */
static void find_origin(void) {
    int *pids = symmetric(2 * sizeof *pids);
    pids[0] = me == 0 ? getpid() : 0;
    shmem_int_max_reduce(SHMEM_TEAM_WORLD, &pids[1], &pids[0], 1);
    origin = pids[1];
    CHECK(origin > 0);
}

int main(void) {
    sigemptyset(&nudges);
    sigaddset(&nudges, SIGRTMIN);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &nudges, NULL), 0);
    start();
    target = npes - 1;
    CHECK(target > 0);
    find_origin();
    block = symmetric(MIB);
    cell = symmetric(sizeof *cell);
    served = symmetric(sizeof *served);
    fill(block, MIB, me);
    *cell = me;
    RUN(a_large_get);
    RUN(a_small_get);
    RUN(a_large_put);
    RUN(a_small_put);
    RUN(an_atomic);
    return finish();
}
