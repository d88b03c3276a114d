/* Scenes of idle threads, of signal handlers, and of cancelled threads. */
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "stage.h"

static sem_t never, turns[2];
static long counter, *lock;

static void *park(void *unused) {
    while (sem_wait(&never) != 0) {}
    set_every_flag();
    return unused;
}

static void on_signal(int signal) {
    (void)signal;
    if (!has_cue()) return;
    if (is("parked")) sem_post(&never);
    if (!is("parked")) __atomic_store_n(&flag, 1, __ATOMIC_RELEASE);
}

static void start_openmp(void) {
#pragma omp parallel num_threads(3) reduction(+ : counter)
    counter++;
    CHECK_EQ(counter, 3);
}

/* idle HOW: a deadlock, with threads that cannot end it. */
SCENE(idle) {
    sem_init(&never, 0, 0);
    if (is("openmp")) start_openmp();
    if (is("pool") || is("main")) spawn(park);
    if (is("main") && me == last) park(NULL);
    wait_for_flag(NULL);
}

static void *wake_every_second(void *unused) {
    while (!has_cue()) sem_timedwait(&never, &(struct timespec){time(NULL) + 1, 0});
    set_every_flag();
    return unused;
}

static void *read_a_pipe(void *unused) {
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    CHECK_EQ(read(ends[0], ends, 1), 1);
    return unused;
}

static void *take_turns(void *is_second) {
    for (const bool own = is_second; !has_cue(); sem_post(&turns[!own])) sem_wait(&turns[own]);
    set_every_flag();
    return NULL;
}

static void *go_first(void *unused) { return take_turns(unused); }
static void *go_second(void *unused) { return take_turns(&unused); }

/* drowsy HOW: the last PE has threads that sleep, and yet may act. */
SCENE(drowsy) {
    sem_init(&never, 0, 0), sem_init(&turns[0], 0, 1), sem_init(&turns[1], 0, 0);
    if (me == last && is("timed")) spawn(wake_every_second);
    if (me == last && is("reader")) spawn(read_a_pipe);
    if (me == last && is("pair")) spawn(go_first), spawn(go_second);
    wait_for_flag(NULL);
}

/* signalled HOW: a handler of the last PE ends its wait, on cue. */
SCENE(signalled) {
    const struct itimerval often = {{0, 1000}, {0, 1000}};
    const pid_t pe = getpid();
    if (me == last && is("alarm")) {
        signal(SIGALRM, on_signal);
        setitimer(ITIMER_REAL, &(struct itimerval){{1, 0}, {1, 0}}, NULL);
    } else if (me == last && is("profile")) {
        signal(SIGPROF, on_signal);
        setitimer(ITIMER_PROF, &often, NULL);
    } else if (me == last) {
        signal(SIGUSR1, on_signal);
        if (is("daemon") && fork_a_daemon()) await_cue(), kill(pe, SIGUSR1), _exit(0);
        if (is("parked")) sem_init(&never, 0, 0), park(NULL);
    }
    if (is("parked")) shmem_barrier_all();
    wait_for_flag(NULL);
    if (me == last) set_every_flag();
}

/* No handler could supply the member that each collective lacks. */
SCENE(handled_mismatch) {
    signal(SIGTERM, on_signal);
    start_openmp();
    shmem_team_t twin;
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &twin), 0);
    shmem_team_sync(me == last ? twin : SHMEM_TEAM_WORLD);
}

static void *fetch_for_ever(void *unused) {
    for (;;) shmem_long_atomic_fetch_inc(&counter, right), pthread_testcancel();
    return unused;
}

/* cancelled HOW: threads are cancelled in a `wait`, or amid `traffic`, and the job goes on. */
SCENE(cancelled) {
    for (int round = 0; round < 20; round++) {
        void *result;
        const pthread_t thread = spawn(is("wait") ? wait_for_flag : fetch_for_ever);
        nap(round == 0 ? 300000 : 97 * round);
        CHECK_EQ(pthread_cancel(thread), 0);
        CHECK_EQ(pthread_join(thread, &result), 0);
        CHECK(result == PTHREAD_CANCELED);
    }
    shmem_barrier_all();
    /* The proxy has the engine back, and no wait is left to time out. */
    if (me == 0) shmem_long_atomic_set(&flag, 1, last), shmem_quiet();
    while (me == last && !__atomic_load_n(&flag, __ATOMIC_ACQUIRE)) nap(1000);
}

static void *take_the_lock(void *unused) {
    shmem_set_lock(lock);
    return unused;
}

/* A lock's wait cannot be cancelled, so that thread is still in the library after finalize. */
SCENE(cancelled_in_a_queue) {
    lock = shmem_calloc(1, sizeof *lock);
    if (me == 0) shmem_set_lock(lock);
    shmem_barrier_all();
    if (me == last) {
        const pthread_t thread = spawn(take_the_lock);
        await_cue();
        CHECK_EQ(pthread_cancel(thread), 0);
    }
    shmem_finalize();
    nap(300000);
    if (me == 0) puts("passed");
    exit(0);
}
