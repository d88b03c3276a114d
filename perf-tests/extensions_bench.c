/*
 * oshrun -np 2 extensions_bench [ROUNDS]: what spaces and triggers cost. Each line sets a figure
 * beside its yardstick; the two alternate, and each is the median of its rounds.
 */
#include <shmem.h>
#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_ROUNDS = 99, SPACES = 64, EXCHANGES = 2000, FEW = 1000, MANY = 100000 };

static int me, rounds = 9;
static uint64_t ping, pong, payload, *on_heap, *in_space;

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

/* Each of these returns PE 0's microseconds for one operation. */

static double puts_to(int in_a_space) {
    uint64_t *word = in_a_space ? in_space : on_heap;
    const uint64_t count = shmem_ptr(word, 1 - me) ? 1000000 : EXCHANGES;
    const double start = now();
    for (uint64_t i = 1; i <= count && me == 0; i++) {
        shmem_uint64_p(word, i, 1);
        shmem_quiet();
    }
    const double each = (now() - start) / count;
    shmem_barrier_all();
    require(me == 0 || *word == count);
    return each;
}

/* PE 1 replies by a trigger while it sleeps, or by waiting and then putting. */
static double exchanges(int triggered) {
    ping = pong = 0;
    for (uint64_t i = 1; i <= EXCHANGES && me == 1 && triggered; i++)
        require(!shmemx_putmem_signal_when(&ping, i, &payload, &payload, 8, &pong, i, SHMEM_SIGNAL_SET, 0));
    shmem_barrier_all();
    const double start = now();
    for (uint64_t i = 1; i <= EXCHANGES && me == 0; i++) {
        shmem_signal_set(&ping, i, 1);
        require(shmem_signal_wait_until(&pong, SHMEM_CMP_GE, i) == i);
    }
    for (uint64_t i = 1; i <= EXCHANGES && me == 1 && !triggered; i++) {
        shmem_signal_wait_until(&ping, SHMEM_CMP_GE, i);
        shmem_putmem_signal(&payload, &payload, 8, &pong, i, SHMEM_SIGNAL_SET, 0);
    }
    while (me == 1 && __atomic_load_n(&ping, __ATOMIC_ACQUIRE) < EXCHANGES)
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    return (now() - start) / EXCHANGES;
}

/* Arms and fires FEW triggers, one at a time, on a counter that has `many` or FEW more armed. */
static double arm_and_fire(int many) {
    const uint64_t idle = many ? MANY : FEW;
    ping = pong = 0;
    if (me != 0) return 0;
    for (uint64_t i = 0; i < idle; i++) require(!shmemx_uint64_atomic_add_when(&ping, MANY + i, &pong, 1, 0));
    shmem_quiet();
    const double start = now();
    for (uint64_t i = 1; i <= FEW; i++) {
        require(!shmemx_uint64_atomic_add_when(&ping, i, &pong, 1, 0));
        shmem_signal_set(&ping, i, 0);
        shmem_signal_wait_until(&pong, SHMEM_CMP_EQ, i);
    }
    const double each = (now() - start) / FEW;
    require(shmemx_cancel_when(&ping, 0) == idle);
    return each;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(const char *name, const char *yardstick, double (*measure)(int)) {
    double times[2][MOST_ROUNDS];
    for (int turn = 0; turn < 2 * rounds; turn++) {
        shmem_barrier_all();
        times[turn % 2][turn / 2] = measure(turn % 2);
    }
    for (int side = 0; side < 2; side++) qsort(times[side], rounds, sizeof(double), by_value);
    const double theirs = times[0][rounds / 2], ours = times[1][rounds / 2];
    if (me == 0) printf("%s %.4f us, %.2f times %s\n", name, ours, ours / theirs, yardstick);
}

int main(int argc, char **argv) {
    shmem_init();
    me = shmem_my_pe();
    if (argc > 1) rounds = atoi(argv[1]);
    if (shmem_n_pes() != 2 || rounds < 1 || rounds > MOST_ROUNDS) {
        if (me == 0) fprintf(stderr, "benchmark: run it on 2 PEs, for 1 to %d rounds\n", MOST_ROUNDS);
        shmem_global_exit(2);
    }
    shmemx_space_t space;
    for (int i = 0; i < SPACES; i++) require(!shmemx_space_create(SHMEM_TEAM_WORLD, 8, SHMEMX_SPACE_HOST, &space));
    in_space = shmemx_space_malloc(space, 8);
    on_heap = shmem_malloc(8);
    compare("put_quiet_64th_space", "the heap", puts_to);
    compare("triggered_round_trip", "a thread that waits and puts", exchanges);
    compare("arm_and_fire_among_100000", "among 1000", arm_and_fire);
    shmem_finalize();
}
