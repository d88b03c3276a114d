/* life CASE [STATUS]: the ways to start the library and to leave it. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

static long inbox;
static int status;

static bool is_initialized(void) {
    int answer = -1;
    shmem_query_initialized(&answer);
    return answer;
}

static void send(long value) {
    shmemx_stats_t before = stats();
    shmem_long_p(&inbox, value + me, right);
    CHECK_ROUTE(before, right, 1);
}

static void check_arrived(long value) { CHECK_EQ(*(volatile long *)&inbox, value + left); }

static int entries(const char *path) {
    DIR *folder = opendir(path);
    CHECK(folder);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

/* Uses the heap, static data, a team and a context, and leaves them all for finalize. */
static void one_cycle(int cycle) {
    int level = cycle % 4, provided = -1, queried = -1;
    CHECK(!is_initialized());
    CHECK_EQ(shmem_init_thread(level, &provided), 0);
    shmem_query_thread(&queried);
    CHECK(is_initialized() && provided == level && queried == level);

    start();
    long *block = symmetric(64 * KIB);
    CHECK(all_equal(block, 64 * KIB, 0));
    shmem_team_t team = reversed_world();
    shmem_ctx_t context;
    CHECK_EQ(shmem_team_create_ctx(team, 0, &context), 0);
    shmem_ctx_long_p(context, block, 1 + me, npes - 1 - right);
    shmem_ctx_quiet(context);
    if (me == 0) nap(2000);
    send(cycle * 100);
    shmem_finalize(); /* The inner one is a barrier, and frees nothing. */
    check_arrived(cycle * 100);
    CHECK(is_initialized() && *block == 1 + left);
    CHECK_EQ(shmem_team_sync(team), 0);

    send(-cycle * 100);
    shmem_finalize();
    check_arrived(-cycle * 100);
}

static void cycles(void) {
    _Static_assert(SHMEM_THREAD_SINGLE == 0 && SHMEM_THREAD_FUNNELED == 1, "levels are 0 to 3");
    _Static_assert(SHMEM_THREAD_SERIALIZED == 2 && SHMEM_THREAD_MULTIPLE == 3, "levels are 0 to 3");
    int provided;
    CHECK(shmem_init_thread(77, &provided) != 0 && !is_initialized());
    int threads = entries("/proc/self/task");
    one_cycle(0); /* The process keeps its links to the job from here on. */
    int descriptors = entries("/proc/self/fd");
    for (int cycle = 1; cycle < 30; cycle++) one_cycle(cycle);
    CHECK_EQ(entries("/proc/self/fd"), descriptors);
    /* The kernel lists a thread for a moment after it is joined. */
    for (int i = 0; i < 5000 && entries("/proc/self/task") > threads; i++) nap(1000);
    CHECK_EQ(entries("/proc/self/task"), threads);
}

static void report_arrival(void) {
    check_arrived(100);
    if (me == 0) puts("passed");
}

/* No exit handler follows the implicit finalize, so the statistics line shows that it happened. */
static void implicit_finalize(void) {
    start_pes(0);
    start_pes(77);
    start();
    shmem_finalize();
    if (me == npes - 1) nap(50000);
    send(100);
    shmem_barrier_all();
    report_arrival();
    exit(0);
}

static void finalize_at_exit(bool registered_first) {
    atexit(report_arrival);
    if (registered_first) atexit(shmem_finalize);
    start();
    if (!registered_first) atexit(shmem_finalize);
    if (me == npes - 1) nap(50000);
    send(100);
    exit(0);
}

static void communicate_and_finalize(void) {
    if (me == npes - 1) nap(50000);
    send(100);
    shmem_finalize();
    report_arrival();
}

/* As the destructor of a C++ global does. */
static void communicate_at_exit(void) {
    atexit(communicate_and_finalize);
    start();
    exit(0);
}

/* PE 0 waits long after one PE has left, and the other leaves the moment it has answered. */
static void answered_by_a_leaver(void) {
    start();
    if (me == 2) exit(0);
    if (me == 1) {
        nap(600000), nap(600000);
        shmem_long_p(&inbox, 1, 0);
        exit(0);
    }
    shmem_long_wait_until(&inbox, SHMEM_CMP_EQ, 1);
    puts("passed");
    exit(0);
}

/* The library's own descriptors must not take the place of the standard ones. */
static void without_stdin(void) {
    close(0);
    start();
    char target[64] = "";
    CHECK(readlink("/proc/self/fd/0", target, sizeof target - 1) > 0);
    CHECK(strcmp(target, "/dev/null") == 0);
    communicate_and_finalize();
    exit(0);
}

static void no_finalize(void) {
    start();
    send(100);
    shmem_barrier_all();
    report_arrival();
    exit(me == npes - 1 ? status : 0);
}

/* The last PE leaves, and each other PE waits for it in the way named. */
static void leave_early(const char *way) {
    static long lock;
    start();
    if (me == npes - 1) shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == npes - 1) exit(status);
    if (strcmp(way, "barrier") == 0) shmem_barrier_all();
    if (strcmp(way, "wait") == 0) shmem_long_wait_until(&inbox, SHMEM_CMP_NE, 0);
    if (strcmp(way, "lock") == 0) shmem_set_lock(&lock);
    FAIL("'%s' returned", way);
}

/* The exit handler's finalize must not wait for PEs that are being ended. */
static void global_exit_from_every_wait(void) {
    static long lock, sum;
    start();
    atexit(shmem_finalize);
    if (me == 0) shmem_set_lock(&lock);
    shmem_barrier_all();
    printf("PE %d was flushed\n", me);
    shmem_long_atomic_inc(&inbox, 0);
    if (me == 1) shmem_set_lock(&lock);
    if (me == 2) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &sum, &sum, 1);
    if (me > 2) shmem_long_wait_until_any(&sum, 1, NULL, SHMEM_CMP_NE, 0);
    CHECK_EQ(me, 0);
    shmem_long_wait_until(&inbox, SHMEM_CMP_EQ, npes);
    shmem_global_exit(status);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    const char *name = argv[1];
    status = argc > 2 ? atoi(argv[2]) : 0;
    if (strcmp(name, "start_pes") == 0) implicit_finalize();
    if (strcmp(name, "atexit_before_init") == 0) finalize_at_exit(true);
    if (strcmp(name, "atexit_after_init") == 0) finalize_at_exit(false);
    if (strcmp(name, "communicate_at_exit") == 0) communicate_at_exit();
    if (strcmp(name, "answered") == 0) answered_by_a_leaver();
    if (strcmp(name, "without_stdin") == 0) without_stdin();
    if (strcmp(name, "no_finalize") == 0) no_finalize();
    if (strcmp(name, "global_exit") == 0) global_exit_from_every_wait();
    if (strcmp(name, "cycles") != 0) leave_early(name);
    cycles();
    if (me == 0) puts("passed");
}
