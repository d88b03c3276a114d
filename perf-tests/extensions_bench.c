/* What spaces and triggers cost. pairs.h gives the usage. */
#include "pairs.h"

enum { SPACES = 64, EXCHANGES = 2000, FEW = 1000, MANY = 100000 };

static uint64_t ping, pong, payload, *on_heap, *in_space;

/* Each of these returns PE 0's seconds for one operation. */

static double puts_to(int in_a_space) {
    uint64_t *word = in_a_space ? in_space : on_heap;
    const uint64_t count = shmem_ptr(word, 1 - me) ? 1000000 : EXCHANGES;
    const double began = now();
    for (uint64_t i = 1; i <= count && me == 0; i++) {
        shmem_uint64_p(word, i, 1);
        shmem_quiet();
    }
    const double each = (now() - began) / count;
    shmem_barrier_all();
    require(me == 0 || *word == count);
    return each;
}

/* PE 1 replies by a trigger while it sleeps, or by waiting and then putting. */
static double exchanges(int triggered) {
    ping = pong = 0;
    for (uint64_t i = 1; i <= EXCHANGES && me == 1 && triggered; i++)
        require(!shmemx_putmem_signal_when(&ping, i, &payload, &payload, 8, &pong, i,
                                           SHMEM_SIGNAL_SET, 0));
    shmem_barrier_all();
    const double began = now();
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
    return (now() - began) / EXCHANGES;
}

/* Arms and fires FEW triggers, one at a time, on a counter that has `many` or FEW more armed. */
static double arm_and_fire(int many) {
    const uint64_t idle = many ? MANY : FEW;
    ping = pong = 0;
    if (me != 0) return 0;
    for (uint64_t i = 0; i < idle; i++)
        require(!shmemx_uint64_atomic_add_when(&ping, MANY + i, &pong, 1, 0));
    shmem_quiet();
    const double began = now();
    for (uint64_t i = 1; i <= FEW; i++) {
        require(!shmemx_uint64_atomic_add_when(&ping, i, &pong, 1, 0));
        shmem_signal_set(&ping, i, 0);
        shmem_signal_wait_until(&pong, SHMEM_CMP_EQ, i);
    }
    const double each = (now() - began) / FEW;
    require(shmemx_cancel_when(&ping, 0) == idle);
    return each;
}

int main(int argc, char **argv) {
    start(argc, argv);
    shmemx_space_t space;
    for (int i = 0; i < SPACES; i++)
        require(!shmemx_space_create(SHMEM_TEAM_WORLD, 8, SHMEMX_SPACE_HOST, &space));
    in_space = shmemx_space_malloc(space, 8);
    on_heap = shmem_malloc(8);
    compare("put_quiet_64th_space", "the heap", puts_to);
    compare("triggered_round_trip", "a thread that waits and puts", exchanges);
    compare("arm_and_fire_among_100000", "among 1000", arm_and_fire);
    shmem_finalize();
}
