/* Contexts: options, teams, numbers, threads, shmem_pe_quiet and sessions. */
#include <string.h>

#include "support.h"

enum { MOST_CONTEXTS = 16384 };

static shmem_ctx_t create(long options) {
    shmem_ctx_t context = SHMEM_CTX_INVALID;
    CHECK_EQ(shmem_ctx_create(options, &context), 0);
    CHECK(context != SHMEM_CTX_INVALID && context != SHMEM_CTX_DEFAULT);
    return context;
}

static shmem_team_t team_of(shmem_ctx_t context) {
    shmem_team_t team = SHMEM_TEAM_INVALID;
    CHECK_EQ(shmem_ctx_get_team(context, &team), 0);
    return team;
}

/* shmem_sync_all completes nothing, so `complete` must have. */
static void check_completes(shmem_ctx_t context, void (*complete)(shmem_ctx_t)) {
    static char source[MIB], block[MIB], fetched[KIB];
    static uint64_t round;
    uint64_t seed = ++round * npes;
    fill(source, MIB, seed + me);
    shmem_sync_all();
    shmemx_stats_t before = stats();
    shmem_ctx_putmem_nbi(context, block, source, MIB, right);
    shmem_ctx_getmem_nbi(context, fetched, source, KIB, right);
    complete(context);
    CHECK_FILLED(fetched, KIB, seed + right);
    CHECK_ROUTE(before, right, 2);
    shmem_sync_all();
    CHECK_FILLED(block, MIB, seed + left);
}

static void every_option_and_destroy_completes(void) {
    CHECK(team_of(SHMEM_CTX_DEFAULT) == SHMEM_TEAM_WORLD);
    for (int bits = 0; bits < 8; bits++) {
        shmem_ctx_t context = create((bits & 1 ? SHMEM_CTX_SERIALIZED : 0) |
                                     (bits & 2 ? SHMEM_CTX_PRIVATE : 0) |
                                     (bits & 4 ? SHMEM_CTX_NOSTORE : 0));
        CHECK(team_of(context) == SHMEM_TEAM_WORLD);
        check_completes(context, shmem_ctx_destroy);
    }
}

static void quiet_toward_right(shmem_ctx_t context) {
    const int pes[] = {me, right, right};
    if (context == SHMEM_CTX_DEFAULT)
        shmem_pe_quiet(pes, COUNT(pes));
    else
        shmem_ctx_pe_quiet(context, &right, 1);
}

static void quiet_and_pe_quiet_complete(void) {
    shmem_ctx_t context = create(0);
    check_completes(context, shmem_ctx_quiet);
    check_completes(context, quiet_toward_right);
    check_completes(SHMEM_CTX_DEFAULT, shmem_ctx_quiet);
    check_completes(SHMEM_CTX_DEFAULT, quiet_toward_right);
    shmem_ctx_destroy(context);
}

static void team_contexts_number_pes_by_team(void) {
    static int inbox = -1;
    int size = (npes + 1) / 2, last = 2 * (size - 1);
    shmem_team_t evens = split(SHMEM_TEAM_WORLD, last, -2, size);
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    CHECK_EQ(shmem_team_create_ctx(evens, 0, &context) != 0, me % 2);
    CHECK_EQ(context == SHMEM_CTX_INVALID, me % 2);
    if (me % 2 == 0) {
        CHECK(team_of(context) == evens);
        int next = (shmem_team_my_pe(evens) + 1) % size;
        shmemx_stats_t before = stats();
        shmem_ctx_int_p(context, &inbox, me, next);
        shmem_ctx_pe_quiet(context, &next, 1);
        CHECK_ROUTE(before, last - 2 * next, 1);
    }
    shmem_sync_all();
    CHECK_EQ(inbox, me % 2 ? -1 : me == last ? 0 : me + 2);
    shmem_team_destroy(evens); /* And with it the context. */
}

/* Past 512, contexts share their streams. */
static void up_to_the_limit(void) {
    enum { USED = 1200 };
    static shmem_ctx_t contexts[MOST_CONTEXTS];
    static int cells[USED];
    int count = me == 0 ? MOST_CONTEXTS : USED;
    for (int i = 0; i < count; i++) contexts[i] = create(0);
    if (me == 0) {
        shmem_ctx_t extra = SHMEM_CTX_DEFAULT;
        CHECK(shmem_ctx_create(0, &extra) != 0 && extra == SHMEM_CTX_INVALID);
    }
    shmemx_stats_t before = stats();
    for (int i = 0; i < USED; i++) shmem_ctx_int_p(contexts[i], &cells[i], i + me, right);
    for (int i = 0; i < count; i++) shmem_ctx_destroy(contexts[i]);
    CHECK_ROUTE(before, right, USED);
    shmem_sync_all();
    for (int i = 0; i < USED; i++) CHECK_EQ(cells[i], i + left);
    check_completes(create(0), shmem_ctx_destroy);
}

enum { ROUNDS = 60 };
static shmem_ctx_t shared;
static long total;

/* The flag follows a fence, so its data has arrived. */
static void stream_on_a_private_context(int thread) {
    static char blocks[THREADS][ROUNDS][3000];
    static long flags[THREADS];
    char source[sizeof **blocks];
    shmem_ctx_t context = create(SHMEM_CTX_PRIVATE);
    for (int round = 0; round < ROUNDS; round++) {
        int seed = (round * THREADS + thread) * npes;
        fill(source, sizeof source, seed + me);
        shmem_ctx_putmem(context, blocks[thread][round], source, sizeof source, right);
        shmem_ctx_fence(context);
        shmem_ctx_long_atomic_inc(context, &flags[thread], right);
        shmem_ctx_long_atomic_fetch_inc(shared, &total, right);
        shmem_long_wait_until(&flags[thread], SHMEM_CMP_GT, round);
        CHECK_FILLED(blocks[thread][round], sizeof source, seed + left);
    }
    shmem_ctx_destroy(context);
}

static void a_thread_for_each_private_context(void) {
    shared = create(0);
    shmemx_stats_t before = stats();
    in_threads(stream_on_a_private_context);
    CHECK_ROUTE(before, right, 3 * THREADS * ROUNDS);
    shmem_ctx_destroy(shared);
    shmem_sync_all();
    CHECK_EQ(total, THREADS * ROUNDS);
}

static void sessions_change_no_result(void) {
    static long count;
    const shmem_ctx_session_config_t config = {.total_ops = 100};
    shmem_ctx_t contexts[] = {create(0), SHMEM_CTX_DEFAULT};
    for (int i = 0; i < 2; i++) {
        shmem_ctx_session_stop(contexts[i]);
        shmem_ctx_session_start(contexts[i], 0, NULL, 0);
        shmem_ctx_session_start(contexts[i], SHMEM_CTX_SESSION_BATCH, &config,
                                SHMEM_CTX_SESSION_TOTAL_OPS);
        check_completes(contexts[i], shmem_ctx_quiet);
        for (int op = 0; op < 500; op++) shmem_ctx_long_atomic_inc(contexts[i], &count, right);
        shmem_ctx_session_stop(contexts[i]);
        shmem_long_wait_until(&count, SHMEM_CMP_EQ, 500 * (i + 1));
    }
    shmem_ctx_destroy(contexts[0]);
}

int main(void) {
    start_threaded();
    RUN(every_option_and_destroy_completes);
    RUN(quiet_and_pe_quiet_complete);
    RUN(team_contexts_number_pes_by_team);
    RUN(up_to_the_limit);
    RUN(a_thread_for_each_private_context);
    RUN(sessions_change_no_result);
    return finish();
}
