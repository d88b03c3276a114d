/* Scenes of exits without finalize: with data still to deliver, and from signal handlers. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stage.h"

static long counter;

/* exit_behind STATUS: on cue PE 0 starts a put to the last PE, which the test has stopped, and exits. */
SCENE(exit_behind) {
    static uint64_t arrived;
    char *block = symmetric(16 * MIB);
    /* After this the put needs no answer to start. */
    if (me == 0) shmem_putmem(block, block, 16 * MIB, last);
    shmem_barrier_all();
    printf("PE %d is ready\n", me);
    if (me == 0) {
        fill(block, 16 * MIB, 7);
        await_cue();
        shmem_putmem_signal_nbi(block, block, 16 * MIB, &arrived, 1, SHMEM_SIGNAL_SET, last);
        exit(atoi(arguments[0]));
    }
    shmem_signal_wait_until(&arrived, SHMEM_CMP_EQ, 1);
    CHECK_FILLED(block, 16 * MIB, 7);
    puts("passed");
    exit(0);
}

static void leave(int signal) {
    (void)signal;
    if (is("global_exit")) shmem_global_exit(7);
    if (is("finalize")) shmem_finalize();
    exit(is("fail") ? 6 : 0);
}

static _Thread_local bool signals_at_the_gate;

/* Signals arrive as system calls return. The library makes this one under a lock that is neither a
 * lane's nor the driver's, and with no data, which sets it apart from libfabric's. */
int epoll_ctl(int epoll, int operation, int descriptor, struct epoll_event *event) {
    int result = (int)syscall(SYS_epoll_ctl, epoll, operation, descriptor, event);
    if (signals_at_the_gate && operation == EPOLL_CTL_MOD && event->data.u64 == 0) {
        signals_at_the_gate = false;
        raise(SIGTERM);
    }
    return result;
}

static void be_interrupted_at_the_gate(void) {
    signal(SIGTERM, leave);
    for (int round = 0; round < 1000; round++) {
        /* A tight loop would keep the gate closed. */
        usleep(2000);
        signals_at_the_gate = true;
        shmem_long_atomic_add(&counter, 1, right);
        shmem_quiet();
    }
    FAIL("the gate never moved");
}

/* The library copies a small put with its lane locked, so a fault there interrupts it every time. */
static void be_interrupted_in_a_lane(void) {
    signal(SIGSEGV, leave);
    shmem_putmem(&flag, mmap(NULL, 8, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 8, right);
    FAIL("the put returned");
}

/* interrupted HOW OTHERS LOCK: PE 0 leaves from a handler, with the lock of a `lane` or of the `gate`.
 * The others do the `same`, or `exit` with a put to it outstanding, or are `waiting` for it. */
SCENE(interrupted) {
    CHECK_EQ(shmem_long_g(&flag, right), 0);
    shmem_barrier_all();
    if (me == 0 || strcmp(arguments[1], "same") == 0) {
        if (strcmp(arguments[2], "gate") == 0) be_interrupted_at_the_gate();
        be_interrupted_in_a_lane();
    }
    await_cue();
    if (strcmp(arguments[1], "waiting") == 0) wait_for_flag(NULL);
    shmem_long_p(&flag, 1, 0);
    exit(0);
}

/* notice WHERE: the test signals every PE at some moment of its `traffic`, or of a `wait`. */
SCENE(notice) {
    signal(SIGTERM, leave);
    shmem_barrier_all();
    printf("PE %d is ready\n", me);
    if (is("wait")) wait_for_flag(NULL);
    for (;;) shmem_long_atomic_add(&counter, 1, right);
}
