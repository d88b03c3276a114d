/* spaces [CYCLES]: spaces with their own lifetimes, and gets that signal. */
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../harness.h"

static shmemx_space_t create(shmem_team_t team, size_t bytes) {
    shmemx_space_t space;
    CHECK_EQ(shmemx_space_create(team, bytes, SHMEMX_SPACE_HOST, &space), 0);
    return space;
}

/* A space that is one block. */
struct whole {
    shmemx_space_t space;
    void *block;
};

static struct whole make(shmem_team_t team, size_t bytes) {
    shmemx_space_t space = create(team, bytes);
    void *block = shmemx_space_malloc(space, bytes);
    CHECK(block);
    return (struct whole){space, block};
}

static void ordinary_routines_work_on_a_space(void) {
    enum { WORDS = 5 * MIB };
    shmemx_space_t space = create(SHMEM_TEAM_WORLD, WORDS * sizeof(long) + 64);
    long *data = shmemx_space_malloc(space, WORDS * sizeof *data);
    long *words = shmemx_space_malloc(space, 64), *own = malloc(WORDS * sizeof *own);
    CHECK(data && words && own && all_equal(words, 64, 0));
    CHECK(shmem_addr_accessible(data, right));
    CHECK_EQ(shmem_ptr(data, right) != NULL, is_near(right));
    shmem_barrier_all();

    fill(own, WORDS * sizeof *own, me);
    shmemx_stats_t before = stats();
    shmem_long_put_signal(data, own, WORDS, (uint64_t *)words, 1, SHMEM_SIGNAL_SET, right);
    CHECK_ROUTE(before, right, 2);
    shmem_long_wait_until(words, SHMEM_CMP_EQ, 1);
    CHECK_FILLED(data, WORDS * sizeof *data, left);

    shmem_set_lock(&words[1]);
    shmem_long_p(&words[2], shmem_long_g(&words[2], 0) + 1, 0);
    shmem_clear_lock(&words[1]);
    shmem_long_atomic_inc(&words[3], 0);
    for (int i = 0; i < 1000; i++) data[i] = i + me;
    shmem_barrier_all();
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, data, data, 1000);
    CHECK_EQ(data[999], 999 * npes + npes * (npes - 1) / 2);
    CHECK_EQ(words[2] + words[3], me == 0 ? 2 * npes : 0);
    shmemx_space_free(space, data);
    CHECK(shmemx_space_malloc(space, WORDS * sizeof *data) == data);
    shmemx_space_destroy(space);
    free(own);
}

/* Odd and even PEs each have a space, which outlives its team. */
static void teams_have_spaces_of_their_own(void) {
    shmem_team_t row, column;
    CHECK_EQ(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column), 0);
    struct whole ours = make(column, 100 + me % 2 * MIB);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
    long *words = ours.block;
    const int first = me % 2, members = (npes - first + 1) / 2;
    for (int lock = 1; lock < 5; lock++) {
        shmem_set_lock(&words[lock]);
        shmem_long_atomic_inc(words, first);
        shmem_clear_lock(&words[lock]);
    }
    if (me == first) shmem_long_wait_until(words, SHMEM_CMP_EQ, 4 * members);
    if (npes > 1) CHECK(!shmem_ptr(words, 1 - first) && !shmem_addr_accessible(words, 1 - first));
    shmemx_space_destroy(ours.space);
}

static void running_out_leaves_the_job_going(void) {
    shmemx_space_t spaces[300], huge;
    int count = 0;
    while (shmemx_space_create(SHMEM_TEAM_WORLD, 8, SHMEMX_SPACE_HOST, &spaces[count]) == 0)
        count++;
    CHECK(count == 252 && spaces[count] == SHMEMX_SPACE_INVALID);
    long *last = shmemx_space_malloc(spaces[count - 1], 8);
    CHECK(!shmemx_space_malloc(spaces[count - 1], 1));
    shmem_long_p(last, me, right);
    shmem_barrier_all();
    CHECK_EQ(*last, left);
    while (count > 0) shmemx_space_destroy(spaces[--count]);
    CHECK(shmemx_space_create(SHMEM_TEAM_WORLD, SIZE_MAX, SHMEMX_SPACE_HOST, &huge) != 0);
}

static void *come_and_go(void *team) {
    for (int round = 0; round < 30; round++) {
        struct whole own = make(team, 64);
        shmem_long_p(own.block, (long)round + 1, right);
        shmem_long_wait_until(own.block, SHMEM_CMP_EQ, round + 1);
        shmemx_space_destroy(own.space);
    }
    return NULL;
}

static void threads_create_spaces_at_once(void) {
    shmem_team_t teams[3];
    pthread_t threads[COUNT(teams)];
    for (size_t i = 0; i < COUNT(teams); i++)
        CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &teams[i]), 0);
    for (size_t i = 0; i < COUNT(teams); i++)
        pthread_create(&threads[i], NULL, come_and_go, teams[i]);
    for (size_t i = 0; i < COUNT(teams); i++) pthread_join(threads[i], NULL);
}

/* The caller watches the signal with plain loads, so it makes no further call. */
static void a_get_signals_when_its_data_is_there(void) {
    static uint64_t arrived;
    const size_t sizes[] = {0, 1, 4096, 20000, 3 * MIB};
    char *source = symmetric(3 * MIB), *dest = malloc(3 * MIB);
    fill(source, 3 * MIB, me);
    shmem_barrier_all();
    for (size_t i = 0; i < COUNT(sizes); i++) {
        memset(dest, 0, sizes[i]);
        shmemx_stats_t before = stats();
        shmemx_getmem_signal_nbi(dest, source, sizes[i], &arrived, i + 1, SHMEM_SIGNAL_SET, right);
        CHECK_ROUTE(before, right, sizes[i] > 0);
        while (__atomic_load_n(&arrived, __ATOMIC_ACQUIRE) != i + 1) nap(50);
        CHECK_FILLED(dest, sizes[i], right);
    }
    arrived = 0;
    memset(dest, 0, MIB);
    for (size_t at = 0; at < MIB; at += 64)
        shmemx_getmem_signal_nbi(dest + at, source + at, 64, &arrived, 64, SHMEM_SIGNAL_ADD, right);
    shmem_quiet();
    CHECK_EQ(arrived, MIB);
    CHECK_FILLED(dest, MIB, right);
    shmem_free(source);
    free(dest);
}

/* Large enough for RMA, so that each cycle registers memory. */
enum { BYTES = 20000 };

static void cycle(int round) {
    static uint64_t arrived[2];
    static char from_a[BYTES], from_b[BYTES];
    struct whole a = make(SHMEM_TEAM_WORLD, BYTES), b = make(SHMEM_TEAM_WORLD, BYTES);
    memset(a.block, (char)(round + me), BYTES);
    memset(b.block, (char)~(round + me), BYTES);
    shmem_sync_all();
    shmemx_getmem_signal_nbi(from_a, a.block, BYTES, &arrived[0], round, SHMEM_SIGNAL_SET, right);
    shmem_signal_wait_until(&arrived[0], SHMEM_CMP_EQ, round);
    CHECK(all_equal(from_a, BYTES, round + right));
    shmemx_getmem_signal_nbi(from_b, b.block, BYTES, &arrived[1], round, SHMEM_SIGNAL_SET, right);
    shmem_putmem_nbi(a.block, from_a, BYTES, left);
    shmemx_space_destroy(a.space);
    a = make(SHMEM_TEAM_WORLD, BYTES);
    shmem_signal_wait_until(&arrived[1], SHMEM_CMP_EQ, round);
    CHECK(all_equal(from_b, BYTES, ~(round + right)) && all_equal(a.block, BYTES, 0));
    shmemx_space_destroy(b.space);
    shmemx_space_destroy(a.space);
}

struct use {
    long descriptors, mappings, resident_pages;
};

static struct use measure(void) {
    struct use use = {0};
    DIR *descriptors = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r"), *sizes = fopen("/proc/self/statm", "r");
    CHECK(descriptors && maps && sizes && fscanf(sizes, "%*d %ld", &use.resident_pages) == 1);
    while (readdir(descriptors)) use.descriptors++;
    for (int letter; (letter = getc(maps)) != EOF;) use.mappings += letter == '\n';
    closedir(descriptors);
    fclose(maps);
    fclose(sizes);
    return use;
}

static int cycles;

static void cycles_leak_nothing(void) {
    const int warm_up = 100;
    for (int round = 1; round <= warm_up; round++) cycle(round);
    struct use before = measure();
    for (int round = 1; round <= cycles; round++) cycle(warm_up + round);
    struct use after = measure();
    /* The watchdog may have a file open, and neighbouring reservations merge. */
    CHECK(after.descriptors <= before.descriptors + 2);
    CHECK(after.mappings <= before.mappings + 16);
    CHECK(after.resident_pages <= before.resident_pages + 128);
}

int main(int argc, char **argv) {
    int provided;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    start();
    if (argc > 1) {
        cycles = atoi(argv[1]);
        RUN(cycles_leak_nothing);
    } else {
        RUN(ordinary_routines_work_on_a_space);
        RUN(teams_have_spaces_of_their_own);
        RUN(running_out_leaves_the_job_going);
        RUN(threads_create_spaces_at_once);
        RUN(a_get_signals_when_its_data_is_there);
        make(SHMEM_TEAM_WORLD, MIB); /* Finalize frees it. */
    }
    shmem_finalize();
    return finish();
}
