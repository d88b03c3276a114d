/*
 * Every kind of call, from a thread with the least stack that POSIX threads allow.
 *
 * Usage: small_stack [bad_pe|mismatch|deadlock|global_exit|exit|static]
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"

/* Longer than it takes a wait to enter itself with the watchdog. */
#define LONG_WAIT 250000

static const size_t sizes[] = {1, 60, 240, 40000};
static long lock, flag, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], psync[SHMEM_SYNC_SIZE];
static uint64_t arrived, counter;
static long *source, *dest;

static void transfers(void) {
    for (size_t at = 0; at < COUNT(sizes); at++) {
        shmem_long_put_signal(dest, source, sizes[at], &arrived, 1, SHMEM_SIGNAL_ADD, right);
        shmem_signal_wait_until(&arrived, SHMEM_CMP_GE, at + 1);
        CHECK_EQ(dest[sizes[at] - 1], left);
        shmem_barrier_all();
        shmem_long_get(dest, source, sizes[at], right);
        shmem_long_iget(dest, source, 2, 1, sizes[at] % 100, right);
        CHECK_EQ(dest[0], right);
        shmem_barrier_all();
    }
    CHECK_EQ(shmem_long_atomic_fetch_add(source, 0, right), right);
    shmem_ctx_t context;
    CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context), 0);
    shmem_ctx_long_put_nbi(context, dest, source, 100, right);
    shmem_ctx_fence(context);
    shmem_ctx_destroy(context);
}

/* PE 0 is late for each. */
static void long_waits(void) {
    if (me == 0) shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == 0) nap(LONG_WAIT), shmem_long_p(&flag, 1, 1);
    if (me == 1) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    if (me != 0) shmem_set_lock(&lock);
    if (me == 0) nap(LONG_WAIT);
    shmem_clear_lock(&lock);
    if (me == 0) nap(LONG_WAIT);
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, dest, source, 40000);
    CHECK_EQ(dest[0], npes * (npes - 1) / 2);
}

static void collectives(void) {
    for (size_t at = 0; at < COUNT(sizes); at++) {
        const size_t count = sizes[at];
        shmem_long_sum_reduce(SHMEM_TEAM_WORLD, dest, source, count);
        CHECK_EQ(dest[count - 1], npes * (npes - 1) / 2);
        shmem_long_sum_inscan(SHMEM_TEAM_WORLD, dest, source, count);
        CHECK_EQ(dest[count - 1], me * (me + 1) / 2);
        shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, count, 1);
        CHECK_EQ(dest[count - 1], 1);
        shmem_long_collect(SHMEM_TEAM_WORLD, dest, source, count);
        shmem_long_fcollect(SHMEM_TEAM_WORLD, dest, source, count);
        shmem_long_alltoall(SHMEM_TEAM_WORLD, dest, source, count);
        CHECK_EQ(dest[count * npes - 1], npes - 1);
        if (me < 2) shmem_long_max_to_all(dest, source, count, 0, 0, 2, work, psync);
        shmem_barrier_all();
    }
}

static void teams_and_spaces(void) {
    shmem_team_t row, column;
    CHECK_EQ(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column), 0);
    shmem_team_destroy(column);
    shmemx_space_t space;
    CHECK_EQ(shmemx_space_create(row, MIB, SHMEMX_SPACE_HOST, &space), 0);
    shmemx_space_free(space, shmemx_space_malloc(space, 8));
    shmemx_space_destroy(space);
    shmem_team_destroy(row);
    shmem_free(shmem_realloc(shmem_align(4096, 8), MIB));
}

/* These print, and the job goes on. The trigger's warning, at finalize, looks up a variable's name. */
static void warnings(void) {
    CHECK(!shmem_malloc((size_t)1 << 60));
    if (me == 0) shmemx_uint64_atomic_add_when(&counter, 1, &arrived, 1, right);
}

static void forks(void) {
    int status;
    if (fork() == 0) _exit(flag = 7);
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 7 && flag != 7);
}

static void *body(void *ending) {
    /* The program needs some of the stack itself. */
    volatile char own[KIB] = {0};
    start();
    source = symmetric(npes * 40000 * sizeof(long)), dest = symmetric(npes * 40000 * sizeof(long));
    for (int at = 0; at < npes * 40000; at++) source[at] = me;
    if (!strcmp(ending, "bad_pe")) shmem_long_p(dest, 1, npes);
    if (!strcmp(ending, "mismatch")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, dest, source, 1 + me);
    if (!strcmp(ending, "deadlock")) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    if (!strcmp(ending, "global_exit")) shmem_global_exit(7);
    if (!strcmp(ending, "exit")) shmem_long_put_nbi(dest, source, 40000, right), exit(0);
    RUN(transfers);
    RUN(long_waits);
    RUN(collectives);
    RUN(teams_and_spaces);
    RUN(warnings);
    RUN(forks);
    if (me == 0) nap(LONG_WAIT);
    finish();
    CHECK_EQ(own[0], 0);
    return NULL;
}

int main(int argc, char **argv) {
#ifdef __aarch64__
    static char stack[128 * KIB];
#else
    static char stack[16 * KIB];
#endif
    char *ending = argc > 1 ? argv[1] : "";
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK_EQ(pthread_attr_setstacksize(&attributes, sizeof stack), 0);
    /* Init moves this stack, with the rest of the static data. */
    if (!strcmp(ending, "static")) pthread_attr_setstack(&attributes, stack, sizeof stack);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, &attributes, body, ending), 0);
    return pthread_join(thread, NULL);
}
