/* Splits against a plain model, translation, configuration and the limit on teams. */
#include <limits.h>

#include "support.h"

enum { MOST_PES = 64, MOST_TEAMS = 2048, PREDEFINED = 2 };

/* A team, as the world's number for each rank. */
struct roster {
    int size, pes[MOST_PES];
};

static struct roster world;

static int rank_in(const struct roster *roster, int pe) {
    for (int rank = 0; rank < roster->size; rank++)
        if (roster->pes[rank] == pe) return rank;
    return -1;
}

static void check_team(shmem_team_t team, const struct roster *roster) {
    static int mine, gathered[MOST_PES];
    CHECK(team != SHMEM_TEAM_INVALID);
    CHECK_EQ(shmem_team_n_pes(team), roster->size);
    CHECK_EQ(shmem_team_my_pe(team), rank_in(roster, me));
    for (int pe = 0; pe < npes; pe++)
        CHECK_EQ(shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, team), rank_in(roster, pe));
    CHECK_EQ(shmem_team_translate_pe(team, -1, SHMEM_TEAM_WORLD), -1);
    CHECK_EQ(shmem_team_translate_pe(team, roster->size, SHMEM_TEAM_WORLD), -1);

    mine = me;
    shmem_team_sync(team);
    shmem_int_fcollect(team, gathered, &mine, 1);
    for (int rank = 0; rank < roster->size; rank++) {
        CHECK_EQ(shmem_team_translate_pe(team, rank, SHMEM_TEAM_WORLD), roster->pes[rank]);
        CHECK_EQ(gathered[rank], roster->pes[rank]);
    }
}

static void predefined(void) {
    struct roster node = {0};
    for (int pe = 0; pe < npes; pe++)
        if (is_near(pe)) node.pes[node.size++] = pe;
    check_team(SHMEM_TEAM_WORLD, &world);
    check_team(SHMEM_TEAM_SHARED, &node);
}

static void check_grid(shmem_team_t parent, const struct roster *all, int width) {
    struct roster row = {0}, column = {0};
    int mine = rank_in(all, me);
    for (int rank = 0; rank < all->size; rank++) {
        if (rank / width == mine / width) row.pes[row.size++] = all->pes[rank];
        if (rank % width == mine % width) column.pes[column.size++] = all->pes[rank];
    }
    shmem_team_t x, y;
    CHECK_EQ(shmem_team_split_2d(parent, width, NULL, 0, &x, NULL, 0, &y), 0);
    check_team(x, &row);
    check_team(y, &column);
    for (int rank = 0; rank < row.size; rank++)
        CHECK_EQ(shmem_team_translate_pe(x, rank, y), rank_in(&column, row.pes[rank]));
    shmem_team_destroy(x);
    shmem_team_destroy(y);
}

static void grids(void) {
    for (int width = 1; width <= npes + 1; width++) check_grid(SHMEM_TEAM_WORLD, &world, width);
    check_grid(SHMEM_TEAM_WORLD, &world, INT_MAX);
}

static void descend(shmem_team_t parent, const struct roster *all, uint64_t seed, int depth) {
    struct triplet triplet = random_triplet(&seed, all->size);
    struct roster some = {.size = triplet.size};
    for (int rank = 0; rank < some.size; rank++)
        some.pes[rank] = all->pes[triplet.start + rank * triplet.stride];
    shmem_team_t team = split(parent, triplet.start, triplet.stride, triplet.size);
    CHECK_EQ(team == SHMEM_TEAM_INVALID, rank_in(&some, me) < 0);
    if (team == SHMEM_TEAM_INVALID) return;
    check_team(team, &some);
    check_grid(team, &some, 1 + below(&seed, some.size));
    if (depth > 1) descend(team, &some, seed, depth - 1);
    shmem_team_destroy(team);
}

static void nested_random_splits(void) {
    for (int round = 0; round < 40; round++) descend(SHMEM_TEAM_WORLD, &world, mix(round), 3);
}

static void one_member_takes_any_stride(void) {
    const int strides[] = {0, INT_MAX, INT_MIN};
    for (size_t i = 0; i < COUNT(strides); i++) {
        shmem_team_t team = split(SHMEM_TEAM_WORLD, npes - 1, strides[i], 1);
        CHECK_EQ(shmem_team_n_pes(team), me == npes - 1 ? 1 : -1);
        shmem_team_destroy(team);
    }
}

static void a_team_outlives_its_parent(void) {
    shmem_team_t parent = reversed_world(), child = split(parent, npes - 1, -1, npes);
    shmem_team_destroy(parent);
    check_team(child, &world);
    shmem_team_destroy(child);
}

static int contexts_of(shmem_team_t team) {
    shmem_team_config_t config = {-1};
    CHECK_EQ(shmem_team_get_config(team, 0, NULL), 0);
    CHECK_EQ(shmem_team_get_config(team, 0, &config), 0);
    CHECK_EQ(config.num_contexts, -1);
    CHECK_EQ(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config), 0);
    shmem_team_destroy(team);
    return config.num_contexts;
}

static void configuration(void) {
    const shmem_team_config_t three = {3}, five = {5};
    const long mask = SHMEM_TEAM_NUM_CONTEXTS;
    shmem_team_t x, y;
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, &three, mask, &x), 0);
    CHECK_EQ(contexts_of(x), 3);
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, &three, 0, &x), 0);
    CHECK_EQ(contexts_of(x), 0);
    CHECK_EQ(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, &three, mask, &x, &five, mask, &y), 0);
    CHECK_EQ(contexts_of(x), 3);
    CHECK_EQ(contexts_of(y), 5);
}

static void check_no_split(shmem_team_t parent, int start, int stride, int size) {
    shmem_team_t team = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_strided(parent, start, stride, size, NULL, 0, &team) != 0);
    CHECK(team == SHMEM_TEAM_INVALID);
}

static void check_no_grid(shmem_team_t parent, int width) {
    shmem_team_t x = SHMEM_TEAM_WORLD, y = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_2d(parent, width, NULL, 0, &x, NULL, 0, &y) != 0);
    CHECK(x == SHMEM_TEAM_INVALID && y == SHMEM_TEAM_INVALID);
}

static void bad_splits_return_nonzero(void) {
    const struct triplet bad[] = {{-1, 1, 1}, {npes, 1, 1}, {0, 1, 0},  {0, 1, -1},
                                  {0, 0, 2},  {0, -1, 2},   {0, 1, 77}, {0, INT_MAX, 3}};
    for (size_t i = 0; i < COUNT(bad); i++)
        check_no_split(SHMEM_TEAM_WORLD, bad[i].start, bad[i].stride, bad[i].size);
    check_no_grid(SHMEM_TEAM_WORLD, 0);
    check_no_split(SHMEM_TEAM_INVALID, 0, 1, 1);
    check_no_grid(SHMEM_TEAM_INVALID, 1);
    check_team(SHMEM_TEAM_WORLD, &world);
}

static void check_sum(shmem_team_t team, long salt) {
    static long source, sum;
    source = salt + me;
    shmem_long_sum_reduce(team, &sum, &source, 1);
    CHECK_EQ(sum, salt * npes + npes * (npes - 1) / 2);
}

/* Half the teams hold every PE. The rest hold only the last, which alone reaches the limit. */
static void up_to_the_limit(void) {
    enum { OF_ALL = 1024, MOST = MOST_TEAMS - PREDEFINED };
    static shmem_team_t teams[MOST];
    for (int i = 0; i < MOST; i++)
        teams[i] = i < OF_ALL ? reversed_world() : split(SHMEM_TEAM_WORLD, npes - 1, 1, 1);
    check_no_split(SHMEM_TEAM_WORLD, 0, 1, npes);
    for (int i = 0; i < OF_ALL; i++) check_sum(teams[i], i);

    /* A grid needs room for two, and keeps neither. */
    shmem_team_destroy(teams[0]);
    check_no_grid(SHMEM_TEAM_WORLD, 1);
    /* With room for just one, each new team takes the place of the last. */
    for (int i = 0; i < 100; i++) {
        shmem_team_t team = split(SHMEM_TEAM_WORLD, 0, 1, npes);
        for (int step = 0; step < i % 3; step++) check_sum(team, i + step);
        shmem_team_destroy(team);
    }
    for (int i = 1; i < MOST; i++) shmem_team_destroy(teams[i]);
    grids();
}

/* More rounds than a 16-bit counter holds. Each PE is its own parent, which keeps them cheap. */
static void reuse_without_end(void) {
    shmem_team_t alone, all;
    CHECK_EQ(shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, NULL, 0, &alone, NULL, 0, &all), 0);
    for (int i = 0; i < 70000 + me; i++) shmem_team_destroy(split(alone, 0, 1, 1));
    grids();
    shmem_team_destroy(alone);
    shmem_team_destroy(all);
}

int main(void) {
    start();
    CHECK(npes <= MOST_PES);
    for (int pe = 0; pe < npes; pe++) world.pes[world.size++] = pe;
    RUN(predefined);
    RUN(grids);
    RUN(nested_random_splits);
    RUN(one_member_takes_any_stride);
    RUN(a_team_outlives_its_parent);
    RUN(configuration);
    RUN(bad_splits_return_nonzero);
    RUN(up_to_the_limit);
    RUN(reuse_without_end);
    return finish();
}
