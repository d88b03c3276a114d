#include "model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Active sets have no scans. */
enum kind { BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS, SUM, INSCAN, EXSCAN, KINDS };
static const char *const names[KINDS] = {"broadcast", "collect", "fcollect", "alltoall",
                                         "alltoalls", "sum",     "inscan",   "exscan"};

/* A gather may move this much beyond its batch's size, so that each member's part meets the
 * edges too. GUARD bytes after each result must not change. */
enum { SLACK = 256 << 10, GUARD = 64, UNTOUCHED = 0xa5, MOST_STRIDE = 3 };

struct workspace {
    char *source, *work, *dests[KINDS];
    /* One for each collective, and the last for barriers. */
    long (*sync)[SHMEM_SYNC_SIZE];
};

struct step {
    enum kind kind;
    size_t width, count, dst, sst;
    int root;
    bool in_place;
    uint64_t salt;
    /* What dest should hold afterwards, guard included. */
    char *expected;
    size_t extent;
};

struct group of_team(shmem_team_t team) {
    return (struct group){team, shmem_team_my_pe(team), shmem_team_n_pes(team), 0, 0};
}

static bool is_set(struct group group) { return group.team == SHMEM_TEAM_INVALID; }

struct workspace *new_workspace(size_t bytes) {
    struct workspace *space = symmetric(sizeof *space);
    bytes += SLACK + GUARD;
    space->source = symmetric(bytes);
    space->work = symmetric(bytes);
    for (int kind = 0; kind < KINDS; kind++) space->dests[kind] = symmetric(bytes);
    space->sync = symmetric((KINDS + 1) * sizeof *space->sync);
    for (int i = 0; i <= KINDS; i++)
        for (int j = 0; j < SHMEM_SYNC_SIZE; j++) space->sync[i][j] = SHMEM_SYNC_VALUE;
    shmem_barrier_all();
    return space;
}

/* Element i of a rank's source. Its sum over 256 ranks overflows neither int nor long. */
static uint64_t element(const struct step *step, int rank, size_t i) {
    return mix(step->salt + ((uint64_t)rank << 40) + i) >> (step->width == 8 ? 9 : 41);
}

static void store(const struct step *step, char *array, size_t i, uint64_t value) {
    if (step->width == 1) ((uint8_t *)array)[i] = value;
    if (step->width == 4) ((uint32_t *)array)[i] = value;
    if (step->width == 8) ((uint64_t *)array)[i] = value;
}

/* Only a collect's count differs by rank, and is sometimes 0. */
static size_t count_of(const struct step *step, int rank) {
    return step->kind == COLLECT ? step->count * (mix(step->salt + rank) % 4) / 3 : step->count;
}

static bool is_alltoall(enum kind kind) { return kind == ALLTOALL || kind == ALLTOALLS; }
static bool gathers(enum kind kind) { return kind >= COLLECT && kind <= ALLTOALLS; }

static void write_source(struct group group, const struct step *step, char *source) {
    size_t count = count_of(step, group.rank);
    if (is_alltoall(step->kind)) count *= group.size * step->sst;
    for (size_t i = 0; i < count; i++) store(step, source, i, element(step, group.rank, i));
}

static void predict(struct group group, const struct step *step) {
    if (step->kind == BROADCAST) {
        if (is_set(group) && group.rank == step->root && !step->in_place) return;
        for (size_t i = 0; i < step->count; i++)
            store(step, step->expected, i, element(step, step->root, i));
    } else if (gathers(step->kind)) {
        size_t at = 0, first = is_alltoall(step->kind) ? group.rank * step->count : 0;
        for (int rank = 0; rank < group.size; rank++)
            for (size_t i = 0; i < count_of(step, rank); i++, at += step->dst)
                store(step, step->expected, at, element(step, rank, (first + i) * step->sst));
    } else {
        int ranks = step->kind == SUM ? group.size : group.rank + (step->kind == INSCAN);
        for (size_t i = 0; i < step->count; i++) {
            uint64_t sum = 0;
            for (int rank = 0; rank < ranks; rank++) sum += element(step, rank, i);
            store(step, step->expected, i, sum);
        }
    }
}

static struct step plan(struct group group, enum kind kind, uint64_t *seed, size_t bytes) {
    static const size_t widths[] = {8, 4, 1};
    struct step step = {.kind = kind, .dst = 1, .sst = 1};
    step.width = widths[below(seed, is_set(group) || bytes > SLACK ? 2 : 3)];
    step.root = below(seed, group.size);
    step.salt = below(seed, SIZE_MAX);
    step.in_place = !gathers(kind) && below(seed, 2);
    size_t parts = gathers(kind) ? group.size : 1;
    if (kind == ALLTOALLS) {
        step.dst = 1 + below(seed, MOST_STRIDE);
        step.sst = 1 + below(seed, MOST_STRIDE);
        bytes %= 8 * KIB; /* Every element is a transfer of its own. */
    }
    bool is_each_part = bytes * parts * MOST_STRIDE <= SLACK && below(seed, 2);
    step.count = bytes / step.width / (is_each_part ? 1 : parts);
    step.extent = step.count * step.width * parts * step.dst + GUARD;
    CHECK((step.expected = malloc(step.extent)));
    memset(step.expected, UNTOUCHED, step.extent);
    predict(group, &step);
    return step;
}

#define MOVE(routine, ...)                                                                      \
    (step->width == 1   ? shmem_##routine##mem(group.team, dest, source, __VA_ARGS__)           \
     : step->width == 4 ? shmem_uint32_##routine(group.team, dest, source, __VA_ARGS__)         \
                        : shmem_uint64_##routine(group.team, dest, source, __VA_ARGS__))
#define ADD(routine)                                                        \
    (step->width == 1   ? shmem_uint8_##routine(group.team, dest, source, n)  \
     : step->width == 4 ? shmem_uint32_##routine(group.team, dest, source, n) \
                        : shmem_uint64_##routine(group.team, dest, source, n))

static int call_on_team(struct group group, const struct step *step, void *dest, void *source) {
    size_t n = count_of(step, group.rank);
    switch (step->kind) {
    case BROADCAST: return MOVE(broadcast, n, step->root);
    case COLLECT: return MOVE(collect, n);
    case FCOLLECT: return MOVE(fcollect, n);
    case ALLTOALL: return MOVE(alltoall, n);
    case ALLTOALLS: return MOVE(alltoalls, step->dst, step->sst, n);
    case SUM: return ADD(sum_reduce);
    case INSCAN: return ADD(sum_inscan);
    default: return ADD(sum_exscan);
    }
}

#define SET group.start, group.log_stride, group.size
#define OLD_MOVE(routine, ...)                                                    \
    (step->width == 4 ? shmem_##routine##32(dest, source, __VA_ARGS__, SET, sync) \
                      : shmem_##routine##64(dest, source, __VA_ARGS__, SET, sync))

static void call_on_set(struct group group, const struct step *step, void *dest, void *source,
                        void *work, long *sync) {
    size_t n = count_of(step, group.rank);
    if (step->kind == BROADCAST) OLD_MOVE(broadcast, n, step->root);
    if (step->kind == COLLECT) OLD_MOVE(collect, n);
    if (step->kind == FCOLLECT) OLD_MOVE(fcollect, n);
    if (step->kind == ALLTOALL) OLD_MOVE(alltoall, n);
    if (step->kind == ALLTOALLS) OLD_MOVE(alltoalls, step->dst, step->sst, n);
    if (step->kind == SUM && step->width == 4)
        shmem_int_sum_to_all(dest, source, n, SET, work, sync);
    if (step->kind == SUM && step->width == 8)
        shmem_long_sum_to_all(dest, source, n, SET, work, sync);
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) CHECK_EQ(sync[i], SHMEM_SYNC_VALUE);
}

static void meet(struct group group, struct workspace *space) {
    if (is_set(group))
        shmem_barrier(SET, space->sync[KINDS]);
    else
        CHECK_EQ(shmem_team_sync(group.team), 0);
}

static void compare(struct group group, const struct step *step, const char *dest,
                    const char *when) {
    if (memcmp(dest, step->expected, step->extent) == 0) return;
    size_t at = 0;
    while (at + 1 < step->extent && dest[at] == step->expected[at]) at++;
    FAIL("%s of %zu x %zu bytes%s, rank %d of %d, salt %" PRIu64 ": byte %zu is wrong %s",
         names[step->kind], step->count, step->width, step->in_place ? " in place" : "", group.rank,
         group.size, step->salt, at, when);
}

void check_batch(struct group group, struct workspace *space, uint64_t seed, size_t bytes) {
    int kinds = is_set(group) ? INSCAN : KINDS;
    struct step steps[KINDS] = {0};
    for (int kind = 0; kind < kinds; kind++) {
        size_t place = below(&seed, kind + 1);
        steps[kind] = steps[place];
        steps[place] = plan(group, kind, &seed, bytes);
        memset(space->dests[kind], UNTOUCHED, steps[place].extent);
    }
    meet(group, space);

    /* The source is rewritten as soon as each call returns, which the specification allows. */
    for (const struct step *step = steps; step < steps + kinds; step++) {
        char *dest = space->dests[step->kind], *source = step->in_place ? dest : space->source;
        if (step->kind != BROADCAST || group.rank == step->root) write_source(group, step, source);
        if (is_set(group))
            call_on_set(group, step, dest, source, space->work, space->sync[step->kind]);
        else
            CHECK_EQ(call_on_team(group, step, dest, source), 0);
        compare(group, step, dest, "on return");
    }

    meet(group, space);
    for (const struct step *step = steps; step < steps + kinds; step++) {
        compare(group, step, space->dests[step->kind], "after the batch");
        free(step->expected);
    }
}

void check_edges(struct group group, struct workspace *space, size_t most) {
    /* One word; a slot's payload; the least piece; the blocks within and between nodes. */
    static const size_t edges[] = {8, 496, 4 * KIB, 16 * KIB, 512 * KIB};
    for (size_t i = 0; i < COUNT(edges) && edges[i] < most; i++)
        for (size_t bytes = edges[i] - 8; bytes <= edges[i] + 8; bytes += 8)
            check_batch(group, space, bytes, bytes);
    check_batch(group, space, most, most);
}

size_t random_size(uint64_t *seed, size_t most) {
    size_t limit = most >> below(seed, 14);
    return below(seed, limit + 1);
}
