/* The team collectives: every size, on random teams, back to back, and from several threads. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

static struct workspace *workspace;
static size_t most;

static void every_size_on_the_world(void) {
    shmemx_stats_t before = stats();
    check_edges(of_team(SHMEM_TEAM_WORLD), workspace, most);
    CHECK_ROUTE(before, EVERY_PE, 0);
    if (me == 0) CHECK_EQ(stats().messages > before.messages, !is_one_node());
}

static void on_the_shared_team(void) {
    check_edges(of_team(SHMEM_TEAM_SHARED), workspace, 70 * KIB);
}

/* Nothing holds back the PEs outside a team, so rounds overlap. */
static void on_random_subteams(shmem_team_t parent, struct workspace *space, uint64_t seed,
                               int rounds, size_t bytes) {
    while (rounds--) {
        struct triplet members = random_triplet(&seed, npes);
        size_t size = random_size(&seed, bytes);
        shmem_team_t team = split(parent, members.start, members.stride, members.size);
        if (team != SHMEM_TEAM_INVALID) check_batch(of_team(team), space, seed, size);
        shmem_team_destroy(team);
    }
}

static void on_random_teams(void) {
    on_random_subteams(SHMEM_TEAM_WORLD, workspace, 1, 40, most / 4);
}

static void on_rows_and_columns_at_once(void) {
    shmem_team_t row, column;
    CHECK_EQ(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column), 0);
    for (size_t bytes = 8; bytes < 64 * KIB; bytes *= 9) {
        check_batch(of_team(row), workspace, bytes, bytes);
        check_batch(of_team(column), workspace, bytes, bytes);
    }
    shmem_team_destroy(row);
    shmem_team_destroy(column);
}

/* A root that ran ahead would reuse a slot that the PE which naps has yet to read. */
static void a_long_run_with_a_slow_pe(void) {
    enum { ROUNDS = 300 };
    long(*results)[2] = symmetric(ROUNDS * sizeof *results), *source = symmetric(sizeof *source);
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 50 == 0 && me == npes - 1) nap(2000);
        *source = i * 100 + me;
        shmem_long_broadcast(SHMEM_TEAM_WORLD, &results[i][0], source, 1, 0);
        if (i >= ROUNDS / 2) shmem_long_max_reduce(SHMEM_TEAM_WORLD, &results[i][1], source, 1);
    }
    for (int i = 0; i < ROUNDS; i++) {
        CHECK_EQ(results[i][0], i * 100);
        CHECK_EQ(results[i][1], i >= ROUNDS / 2 ? i * 100 + npes - 1 : 0);
    }
    shmem_free(source);
    shmem_free(results);
}

static void sync_waits_for_every_member(void) {
    static long arrivals;
    shmem_team_t team = reversed_world();
    for (int round = 1; round <= 6; round++) {
        if (me == round % npes) nap(5000);
        shmem_long_atomic_inc(&arrivals, 0);
        shmem_quiet();
        round % 2 ? shmem_sync_all() : CHECK_EQ(shmem_team_sync(team), 0);
        CHECK(shmem_long_atomic_fetch(&arrivals, 0) >= round * npes);
    }
    shmem_team_destroy(team);
}

/* Magnitudes so far apart that every order of addition rounds differently. */
static double ragged(int pe, size_t i) {
    uint64_t bits = mix(i * npes + pe + 1);
    return (double)(int32_t)bits / 3 / (double)(UINT64_C(1) << (bits >> 59));
}

static void floating_point_bits_are_identical(void) {
    enum { MOST = 80000 };
    static const size_t counts[] = {1, 62, 63, 248, 249, 3000, MOST};
    static double source[MOST], sums[MOST], on_pe_0[MOST];
    for (size_t i = 0; i < MOST; i++) source[i] = ragged(me, i);
    for (size_t size = 0; size < COUNT(counts); size++) {
        size_t n = counts[size];
        shmem_double_sum_reduce(SHMEM_TEAM_WORLD, sums, source, n);
        shmem_barrier_all();
        shmem_double_get(on_pe_0, sums, n, 0);
        CHECK(memcmp(sums, on_pe_0, n * sizeof *sums) == 0);
        for (size_t i = me; i < n; i += npes) {
            long double error = sums[i];
            for (int pe = 0; pe < npes; pe++) error -= ragged(pe, i);
            CHECK(error > -1e-4 && error < 1e-4);
        }
        shmem_barrier_all();
    }
}

static shmem_team_t parents[THREADS];
static struct workspace *workspaces[THREADS];

/* Each PE's threads start in another order. */
static void split_and_collect(int thread) {
    nap((thread + me) % THREADS * 3000);
    check_batch(of_team(parents[thread]), workspaces[thread], thread, 40 * KIB);
    on_random_subteams(parents[thread], workspaces[thread], thread + 2, 10, 64 * KIB);
}

static void from_several_threads(void) {
    for (int thread = 0; thread < THREADS; thread++) {
        parents[thread] = thread == 0 ? SHMEM_TEAM_WORLD : reversed_world();
        workspaces[thread] = new_workspace(64 * KIB);
    }
    in_threads(split_and_collect);
}

/* collectives KIB: the largest size. */
int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    start_threaded();
    most = atoi(argv[1]) * KIB + 8;
    workspace = new_workspace(most);
    RUN(every_size_on_the_world);
    RUN(on_the_shared_team);
    RUN(on_random_teams);
    RUN(on_rows_and_columns_at_once);
    RUN(a_long_run_with_a_slow_pe);
    RUN(sync_waits_for_every_member);
    RUN(floating_point_bits_are_identical);
    RUN(from_several_threads);
    return finish();
}
