/* Scenes of departures, deadlocks, mismatches, long waits and stuck transfers. */
#include <linux/filter.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "stage.h"

static long turnstile, cells[4], source[4], dest[4];

/* departure HOW PE OTHERS: that PE goes, while the rest are in a `barrier`, a `wait`, a loop
 * that makes a `poll` or a `fetch`, or `busy`. */
SCENE(departure) {
    if (me != atoi(arguments[1])) {
        if (strcmp(arguments[2], "barrier") == 0) shmem_barrier_all();
        if (strcmp(arguments[2], "wait") == 0) wait_for_flag(NULL);
        const bool polls = strcmp(arguments[2], "poll") == 0;
        const bool fetches = strcmp(arguments[2], "fetch") == 0;
        /* One is enough, and leaves the cores to other jobs. */
        if ((polls || fetches) && me != 1) wait_for_flag(NULL);
        while (polls) shmem_long_test(&flag, SHMEM_CMP_EQ, 1);
        while (fetches) shmem_long_atomic_fetch(&flag, right);
        for (;;) pause();
    }
    await_cue();
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (is("crash")) raise(SIGSEGV);
    if (is("kill")) raise(SIGKILL);
    if (is("vanish")) _exit(0);
    if (is("bail")) _exit(7);
    exit(is("fail") ? 6 : 0);
}

SCENE(second_init) {
    shmem_finalize();
    if (me == last) exit(0);
    start();
}

/* With one thread, the second call would be refused at once. */
SCENE(lock_twice) {
    int provided;
    shmem_finalize();
    CHECK_EQ(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided), 0);
    for (int i = 0; i < 2; i++) shmem_set_lock(&turnstile);
}

SCENE(tangle) {
    int *block = shmem_calloc(10, sizeof *block); /* [allocation] */
    block[3] = -7;
    if (me == 0) shmem_set_lock(&turnstile);
    shmem_barrier_all();
    if (me == 0) wait_for_flag(NULL);
    if (me == 1) shmem_int_wait_until(&block[3], SHMEM_CMP_GE, 5); /* [block] */
    if (me == 2 || me == 3) shmem_set_lock(&turnstile);            /* [lock] */
    shmem_barrier_all();                                           /* [barrier] */
    FAIL("the barrier ended");
}

SCENE(sets) {
    static uint64_t arrivals = 2;
    const int skipped[4] = {1, 0, 0, 0};
    size_t indices[4];
    if (me == 0) cells[0] = cells[1] = 9;
    if (me == 0) shmem_long_wait_until_all(cells, 4, NULL, SHMEM_CMP_EQ, 9);
    if (me == 1) shmem_long_wait_until_any(cells, 4, skipped, SHMEM_CMP_GT, 3);
    if (me == 2)
        shmem_long_wait_until_some_vector(cells, 2, indices, NULL, SHMEM_CMP_EQ, (long[]){4, 5});
    if (me == 3) shmem_signal_wait_until(&arrivals, SHMEM_CMP_EQ, UINT64_MAX);
    FAIL("the wait ended");
}

static void *join_a_waiter(void *unused) {
    pthread_join(spawn(wait_for_flag), NULL);
    return unused;
}

SCENE(joiners) {
    pthread_t joiner = spawn(join_a_waiter);
    if (me == last) pthread_exit(NULL);
    pthread_join(joiner, NULL);
}

SCENE(threadless) {
    if (me == last) pthread_exit(NULL);
    wait_for_flag(NULL);
}

/* Every connection is open, so the provider has started whatever threads it will. */
SCENE(wait_after_traffic) {
    char *block = symmetric(2 * MIB);
    for (int pe = 0; pe < npes; pe++) shmem_putmem(block, block + MIB, MIB, pe);
    shmem_barrier_all();
    wait_for_flag(NULL);
}

/* Between nodes the others return from the broadcast, which the last PE leaves out. */
SCENE(skipped_broadcast) {
    if (me != last) shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, 1, 0);
    wait_for_flag(NULL);
}

/* The last PE is the odd one out. */
SCENE(mismatch) {
    static long sync[SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    const bool odd = me == last;
    shmem_team_t world = SHMEM_TEAM_WORLD, twin;
    CHECK_EQ(shmem_team_split_strided(world, 0, 1, npes, NULL, 0, &twin), 0);
    if (is("routine") && odd) shmem_long_sum_reduce(world, dest, source, 1);
    if (is("routine")) shmem_barrier_all();
    if (is("size")) shmem_long_fcollect(world, symmetric(KIB), source, odd ? 2 : 3);
    if (is("root")) shmem_long_broadcast(world, dest, source, 1, odd);
    if (is("allocation")) shmem_malloc(odd ? 200 : 100);
    if (is("type") && odd) shmem_double_sum_reduce(world, (double *)dest, (double *)source, 1);
    if (is("type")) shmem_long_sum_reduce(world, dest, source, 1);
    if (is("set_size") && me > 0)
        shmem_long_sum_to_all(dest, source, 1 + odd, 1, 0, last, work, sync);
    if (is("split")) shmem_team_split_strided(world, 3, -1, 2 + odd, NULL, 0, &twin);
    if (is("set_members")) shmem_barrier(odd, 0, npes - odd, sync);
    if (is("teams")) shmem_team_sync(odd ? twin : world);
    if (is("finalize") && !odd) shmem_barrier_all();
    if (is("team_finalize") && !odd) shmem_team_sync(twin);
}

static void *set_on_cue(void *unused) {
    await_cue();
    set_every_flag();
    return unused;
}

static void *set_own_on_cue(void *unused) {
    await_cue();
    __atomic_store_n(&flag, 1, __ATOMIC_RELEASE);
    return unused;
}

/* late HOW: all wait for a flag, which the last PE sets on cue. */
SCENE(late) {
    long *shared = symmetric(sizeof *shared);
    if (me == last) {
        if (is("sleeper")) await_cue();
        if (is("computer")) {
            /* Only time that nobody else wants. */
            CHECK_EQ(setpriority(PRIO_PROCESS, 0, 19), 0);
            while (!has_cue()) {}
        }
        if (is("helper")) pthread_detach(spawn(set_own_on_cue));
        if (is("joined_helper")) pthread_join(spawn(set_on_cue), NULL);
        if (is("child") || is("daemon")) {
            if (is("child") ? fork() == 0 : fork_a_daemon())
                await_cue(), __atomic_store_n(shared, 1, __ATOMIC_RELEASE), _exit(0);
            shmem_long_wait_until(shared, SHMEM_CMP_EQ, 1);
            flag = 1;
        }
        if (!is("sleeper") && !is("computer")) wait_for_flag(NULL);
        set_every_flag();
    }
    wait_for_flag(NULL);
}

/* one_absent PE: all are blocked but that one, which the test may stop, and releases. */
SCENE(one_absent) {
    if (me == atoi(arguments[0])) set_on_cue(NULL);
    wait_for_flag(NULL);
}

/* At any moment all PEs but one are in a lasting wait, and the one changes. */
SCENE(turns) {
    for (long turn = 0; turn < 16; turn++) {
        if (turn % npes == me) {
            nap(350000);
            for (int pe = 0; pe < npes; pe++) shmem_long_atomic_inc(&flag, pe);
        }
        shmem_long_wait_until(&flag, SHMEM_CMP_GT, turn);
    }
}

/* On cue PE 0 sends to the last PE, which by then cannot take it. */
static void send_on_cue(void) {
    await_cue();
    for (int i = 0; i < 3; i++) shmem_putmem(dest, source, sizeof source, last);
    shmem_quiet(); /* [quiet] */
}

SCENE(transfer) {
    if (me == 0) CHECK_EQ(shmem_long_g(&flag, last), 0);
    shmem_barrier_all();
    printf("PE %d is ready\n", me);
    if (me == 0) send_on_cue();
}

/* cut HOW: the last PE, which leads no node and so has TCP only for libfabric, makes its own
 * connections `deaf`, and on cue may leave them `broken`. */
SCENE(cut) {
    char *block = symmetric(MIB);
    if (me == 0) {
        shmem_getmem(block, block, MIB, last);
        shmem_long_atomic_set(&flag, 1, last);
    }
    if (me == last) wait_for_flag(NULL);
    int sockets[64], count = 0;
    for (int fd = 3; me == last && fd < 1024 && count < 64; fd++) {
        struct sockaddr_in peer;
        socklen_t size = sizeof peer;
        if (getpeername(fd, (struct sockaddr *)&peer, &size) == 0 && peer.sin_family == AF_INET)
            sockets[count++] = fd;
    }
    CHECK(me != last || count > 0);
    for (int i = 0; i < count; i++) {
        struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
        struct sock_fprog filter = {1, &drop};
        CHECK_EQ(setsockopt(sockets[i], SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
    }
    printf("PE %d is ready\n", me);
    if (me == 0 && is("deaf")) send_on_cue();
    if (me == 0 && is("broken")) {
        await_cue();
        shmem_getmem(block, block, MIB, last);
    }
    while (me == last && is("broken") && access("break", F_OK) != 0) nap(20000);
    /* Connecting to no address resets a connection, and keeps its descriptor. */
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    for (int i = 0; i < count && is("broken"); i++)
        CHECK_EQ(connect(sockets[i], &nowhere, sizeof nowhere), 0);
}

SCENE(nothing) {}

/* Every kind of traffic, from init to finalize and again, until something ends the job. */
SCENE(churn) {
    for (;;) {
        char *block = symmetric(2 * MIB);
        for (int round = 0; round < 200; round++) {
            shmem_putmem_nbi(block, block + MIB, round % 8 ? KIB : MIB, right);
            shmem_set_lock(&turnstile);
            shmem_long_atomic_fetch_inc(&flag, left);
            shmem_clear_lock(&turnstile);
            shmem_long_sum_reduce(SHMEM_TEAM_WORLD, dest, source, 4);
        }
        shmem_finalize();
        start();
    }
}
