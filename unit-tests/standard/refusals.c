/* refusals CASE: a bad call that must end the job. refusals.cmake checks the message. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define WORLD SHMEM_TEAM_WORLD
#define HUGE_COUNT (((size_t)1 << 61) + 1) /* As longs, its size wraps to 8 bytes. */

static const char *name;
static long source[4096], dest[4096], sync_words[SHMEM_SYNC_SIZE], lock;

/* Only PE 1 makes the call, while the others wait. */
#define ON_ONE(label, call)           \
    if (strcmp(name, #label) == 0) {  \
        if (me != 1) wait_for_ever(); \
        call;                         \
        FAIL("%s returned", #call);   \
    }

/* Every PE makes it. One that cannot see the fault may return, but then gets no further. */
#define ON_ALL(label, call)          \
    if (strcmp(name, #label) == 0) { \
        call;                        \
        shmem_barrier_all();         \
        FAIL("%s returned", #call);  \
    }

static void wait_for_ever(void) {
    static long never;
    shmem_long_wait_until(&never, SHMEM_CMP_NE, 0);
}

static void memory(void) {
    long *block = symmetric(64), *other = symmetric(64), private = 0;
    ON_ALL(double_free, (shmem_free(block), shmem_free(block)))
    ON_ALL(interior_free, shmem_free(block + 1))
    ON_ALL(static_free, shmem_free(source))
    ON_ALL(foreign_realloc, shmem_realloc(malloc(8), 16))
    ON_ALL(mismatched_free, shmem_free(me ? block : other))
    ON_ALL(mismatched_malloc, shmem_malloc(me ? 100 : 200))

    ON_ONE(misaligned_set, shmem_int_atomic_set((int *)((char *)block + 2), 0, 0))
    ON_ONE(misaligned_signal, shmem_signal_add((uint64_t *)((char *)block + 4), 1, 0))
    ON_ONE(misaligned_wait, shmem_long_test((long *)((char *)block + 4), SHMEM_CMP_EQ, 0))
    ON_ONE(comparison, shmem_long_test_any(block, 2, NULL, 0, 0))
    ON_ONE(null_source, shmem_long_put(block, NULL, 1, 0))
    ON_ONE(null_fetch, shmem_long_atomic_fetch_nbi(NULL, block, 0))
    ON_ONE(stride_past_end, shmem_long_iput(block, source, 1 << 30, 1, 2, 0))
    ON_ONE(stride_overflows, shmem_long_iget(dest, block, 1, HUGE_COUNT, 2, 0))
    ON_ONE(block_overflows, shmem_long_ibput(block, source, 1, 1, HUGE_COUNT, 1, 0))
    ON_ONE(wait_overflows, shmem_long_test_all(block, HUGE_COUNT, NULL, SHMEM_CMP_EQ, 0))
    ON_ONE(private_lock, shmem_set_lock(&private))
    ON_ONE(lock_twice, (shmem_set_lock(&lock), shmem_set_lock(&lock)))
    ON_ONE(lock_not_held, shmem_clear_lock(&lock))
}

/* A new handle takes the place of each destroyed one, which must still be refused. */
static void handles(void) {
    shmem_team_t dead_team = reversed_world();
    shmem_ctx_t dead, orphan, live;
    CHECK_EQ(shmem_team_create_ctx(dead_team, 0, &orphan), 0);
    CHECK_EQ(shmem_ctx_create(0, &dead), 0);
    shmem_ctx_destroy(dead);
    shmem_team_destroy(dead_team);
    shmem_team_t alone = split(WORLD, 1, 1, 1);
    if (me == 1) CHECK_EQ(shmem_team_create_ctx(alone, 0, &live), 0);

    ON_ONE(destroyed_team, shmem_team_sync(dead_team))
    ON_ONE(team_destroyed_twice, shmem_team_destroy(dead_team))
    ON_ONE(destroy_world, shmem_team_destroy(WORLD))
    ON_ONE(destroyed_context, shmem_ctx_long_p(dead, dest, 1, 0))
    ON_ONE(context_destroyed_twice, shmem_ctx_destroy(dead))
    ON_ONE(context_of_destroyed_team, shmem_ctx_quiet(orphan))
    ON_ONE(invalid_context, shmem_ctx_long_g(SHMEM_CTX_INVALID, dest, 0))
    ON_ONE(destroy_default, shmem_ctx_destroy(SHMEM_CTX_DEFAULT))
    ON_ONE(pe_outside_team, shmem_ctx_long_p(live, dest, 1, 1))
    ON_ONE(pe_quiet, shmem_pe_quiet((int[]){0, 77}, 2))
}

static void collectives(void) {
    long private[1] = {0};
    ON_ALL(root, shmem_long_broadcast(WORLD, dest, source, 1, 77))
    ON_ALL(private_dest, shmem_long_sum_reduce(WORLD, private, source, 1))
    ON_ALL(reduce_overflows, shmem_long_sum_reduce(WORLD, dest, source, HUGE_COUNT))
    ON_ALL(fcollect_overflows, shmem_fcollectmem(WORLD, dest, source, SIZE_MAX / 2 + 2))
    ON_ALL(negative_count,
           shmem_long_sum_to_all(dest, source, -1, 0, 0, npes, dest + 9, sync_words))
    ON_ONE(outside_active_set, shmem_barrier(0, 0, 1, sync_words))
    ON_ONE(active_set_too_large, shmem_barrier(0, 0, 77, sync_words))
    ON_ONE(private_psync, shmem_barrier(0, 0, npes, private))

    bool odd_one = me == npes - 1;
    ON_ALL(mismatched_kind,
           odd_one ? shmem_barrier_all() : (void)shmem_long_broadcast(WORLD, dest, source, 1, 0))
    ON_ALL(mismatched_root, shmem_long_broadcast(WORLD, dest, source, 1, odd_one))
    ON_ALL(mismatched_count, shmem_long_sum_reduce(WORLD, dest, source, odd_one ? 1 : 4096))
    ON_ALL(mismatched_operation,
           (odd_one ? shmem_long_max_reduce : shmem_long_sum_reduce)(WORLD, dest, source, 1))
    ON_ALL(mismatched_split, split(WORLD, odd_one, 1, 1))
    ON_ALL(mismatched_finalize, odd_one ? shmem_finalize() : shmem_barrier_all())
}

/* Only the child ends. */
static int call_in_a_child(void) {
    int status;
    if (me == 1 && fork() == 0) shmem_barrier_all(), _exit(0);
    if (me == 1) CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 1);
    return finish();
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    name = argv[1];
    start();
    if (strcmp(name, "forked") == 0) return call_in_a_child();
    memory();
    handles();
    collectives();
    FAIL("there is no case '%s'", name);
}
