/* sandia [CASE]: Sandia OpenSHMEM's extensions, or bad input. CMakeLists.txt has the messages. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"

static void queries_answer(void) {
    char host[256];
    const double before = shmemx_wtime();
    nap(2000);
    CHECK(before > 0 && shmemx_wtime() >= before + 0.002);
    CHECK(gethostname(host, sizeof host) == 0 && strcmp(shmemx_nodename(), host) == 0);
    CHECK_EQ(shmem_team_translate_pe(SHMEM_TEAM_WORLD, right, SHMEMX_TEAM_NODE) >= 0, is_near(right));
}

static void standard_routines_have_their_earlier_names(void) {
    static long blocks[4], mine, sum;
    static uint64_t signal;
    const long source[2] = {1, 2};
    long back[2];
    shmemx_ibput(blocks, source, 2, 1, 1, 2, right);
    shmemx_signal_set(&signal, 3, right);
    shmem_fence();
    shmemx_signal_add(SHMEM_CTX_DEFAULT, &signal, 4, right);
    shmem_signal_wait_until(&signal, SHMEM_CMP_EQ, 7);
    shmem_barrier_all();
    shmemx_ibget64(back, blocks, 1, 2, 1, 2, right);
    CHECK(blocks[1] == 0 && blocks[2] == 2 && back[0] == 1 && back[1] == 2);
    mine = 1;
    shmemx_sum_inscan(SHMEM_TEAM_WORLD, &sum, &mine, 1);
    CHECK_EQ(sum, me + 1);
    shmemx_long_sum_exscan(SHMEM_TEAM_WORLD, &sum, &mine, 1);
    CHECK_EQ(sum, me);
}

static void a_counter_counts_transfers_at_their_target(void) {
    char *there = symmetric(MIB), *mine = malloc(MIB);
    shmemx_ct_t ct;
    shmemx_ct_create(&ct);
    CHECK_EQ(shmemx_ct_get(ct), 0);
    shmemx_ct_set(ct, -2);
    shmem_barrier_all();
    fill(mine, MIB, me);
    shmemx_putmem_ct(ct, there, mine, MIB, right);
    shmemx_ct_wait(ct, -1);
    CHECK_FILLED(there, MIB, left);
    shmem_barrier_all();
    memset(mine, 0, MIB);
    shmemx_getmem_ct(ct, mine, there, MIB, right);
    /* The count says that the reader has finished. */
    shmemx_ct_wait(ct, 0);
    memset(there, 0, MIB);
    CHECK_FILLED(mine, MIB, me);
    CHECK_EQ(shmemx_ct_get(ct), 0);
    shmemx_ct_free(&ct);
    CHECK(ct == NULL);
    shmem_free(there);
    free(mine);
}

static shmemx_pcntr_t counters(shmem_ctx_t ctx) {
    shmemx_pcntr_t all;
    shmemx_pcntr_get_all(ctx, &all);
    return all;
}

static void performance_counters_follow_a_context(void) {
    char *there = symmetric(MIB), *mine = calloc(2, MIB);
    /* The second context gets the lane of the first, and must start from zero too. */
    for (int round = 0; round < 2; ++round) {
        shmem_ctx_t ctx;
        uint64_t writes, reads, served;
        CHECK_EQ(shmem_ctx_create(0, &ctx), 0);
        const shmemx_pcntr_t other = counters(SHMEM_CTX_DEFAULT);
        shmem_sync_all();
        for (int i = 0; i < 1000; ++i) shmem_ctx_char_p(ctx, there + i, 1, right);
        shmem_ctx_putmem_nbi(ctx, there, mine, MIB, right);
        shmem_ctx_getmem_nbi(ctx, mine + MIB, there, MIB, right);
        shmem_ctx_long_atomic_fetch(ctx, (long *)there, right);
        shmemx_pcntr_get_issued_write(ctx, &writes);
        shmemx_pcntr_get_issued_read(ctx, &reads);
        CHECK(writes == 1001 && reads == 2);
        do { /* They complete with no quiet. */
            shmemx_pcntr_get_completed_write(ctx, &writes);
            shmemx_pcntr_get_completed_read(ctx, &reads);
            CHECK(writes <= 1001 && reads <= 2);
        } while (writes + reads != 1003);
        shmem_barrier_all();
        shmemx_pcntr_get_completed_target(&served);
        /* A NIC may do these without the target, but never the atomic. */
        CHECK(is_near(left) ? !is_one_node() || served == 0 : served > other.target);
        CHECK_EQ(counters(SHMEM_CTX_DEFAULT).pending_put, other.pending_put);
        shmem_ctx_destroy(ctx);
    }
    shmem_free(there);
    free(mine);
}

static uint64_t thread;
static uint64_t thread_id(void) { return thread; }

/* Contexts that share a lane share its counters, which shows who has which. */
static void a_thread_shares_lanes_only_with_itself(void) {
    enum { MORE_THAN_LANES = 600 };
    static shmem_ctx_t first[MORE_THAN_LANES];
    static long word;
    shmem_ctx_t second[2];
    shmemx_register_gettid(thread_id);
    for (int i = 0; i < MORE_THAN_LANES; ++i) {
        thread = i == 100;
        CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &first[i]), 0);
    }
    thread = 1;
    for (int i = 0; i < 2; ++i) CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &second[i]), 0);
    for (int i = 0; i < 2; ++i) shmem_ctx_long_atomic_inc(second[i], &word, right);
    for (int i = 0; i < MORE_THAN_LANES; ++i) {
        CHECK_EQ(counters(first[i]).pending_put, i == 100 ? 2 : 0);
        shmem_ctx_destroy(first[i]);
    }
    for (int i = 0; i < 2; ++i) shmem_ctx_destroy(second[i]);
}

/* The first is given before init. The second is near static data, and the third is large. */
static char *heaps[3];
static const size_t SIZES[] = {MIB, 64 * KIB, 40 * MIB};

static void the_programs_memory_becomes_symmetric(void) {
    CHECK_EQ(shmemx_heap_preinit_thread(SHMEM_THREAD_MULTIPLE, &(int){0}), 0);
    for (int i = 1; i < 3; ++i) {
        heaps[i] = aligned_alloc(64 * KIB, SIZES[i]);
        fill(heaps[i], SIZES[i], me);
        shmemx_heap_create(heaps[i], SIZES[i], SHMEMX_EXTERNAL_HEAP_ZE, -1);
    }
    shmemx_heap_postinit();
    char *mine = malloc(SIZES[2]);
    for (int i = 0; i < 3; ++i) {
        const size_t size = SIZES[i];
        const shmemx_stats_t before = stats();
        shmem_getmem(mine, heaps[i], size, right);
        if (i > 0) CHECK_FILLED(mine, size, right);
        else CHECK(mine[0] == 0 && mine[size - 1] == 1);
        fill(mine, size, me + 10);
        shmem_putmem(heaps[i], mine, size, right);
        CHECK_ROUTE(before, right, 2);
        shmem_barrier_all();
        CHECK_FILLED(heaps[i], size, left + 10);
        CHECK(!shmem_addr_accessible(heaps[i] + size, right) || heaps[i] + size == heaps[0]);
    }
    free(mine);
    shmem_finalize();
}

/* After finalize they are private again, and keep their bytes. */
static void check_heaps_are_returned(void) {
    if (fork() == 0) {
        for (int i = 0; i < 3; ++i) memset(heaps[i], 0, SIZES[i]);
        _exit(0);
    }
    CHECK(wait(NULL) > 0);
    for (int i = 0; i < 3; ++i) CHECK_FILLED(heaps[i], SIZES[i], left + 10);
}

static char *pages(int flags) {
    return mmap(NULL, MIB, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

static void refuse(const char *name) {
#define IS(text) (strcmp(name, text) == 0)
    if (IS("hang")) {
        shmemx_ct_t ct;
        shmemx_ct_create(&ct);
        shmemx_ct_wait(ct, 1);
    }
    char *base = IS("symmetric") ? symmetric(MIB) : pages(IS("shared") ? MAP_SHARED : MAP_PRIVATE);
    const size_t size = IS("part") ? 100 : IS("sizes") && me == 1 ? MIB / 2 : MIB;
    shmemx_heap_create(base, size, SHMEMX_EXTERNAL_HEAP_CUDA, IS("device") ? 0 : -1);
}

int main(int argc, char **argv) {
    heaps[0] = pages(MAP_PRIVATE);
    heaps[0][MIB - 1] = 1;
    shmemx_heap_create(heaps[0], MIB, SHMEMX_EXTERNAL_HEAP_CUDA, -1);
    start();
    if (argc > 1) refuse(argv[1]);
    RUN(queries_answer);
    RUN(standard_routines_have_their_earlier_names);
    RUN(a_counter_counts_transfers_at_their_target);
    RUN(performance_counters_follow_a_context);
    RUN(a_thread_shares_lanes_only_with_itself);
    RUN(the_programs_memory_becomes_symmetric);
    finish();
    check_heaps_are_returned();
}
