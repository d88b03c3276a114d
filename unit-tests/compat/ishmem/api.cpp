// A program written for Intel SHMEM. It checks that each form of a name reaches the right routine
// with the right arguments; unit-tests/device and unit-tests/stream check the routines themselves.
#include <ishmem.h>
#include <ishmemx.h>

#include <atomic>
#include <cstring>
#include <string>

#include "../../harness.h"

namespace {

constexpr int ITEMS = 8;

// All the symmetric memory that a case uses, zeroed.
struct Shared {
    int source[ITEMS], dest[2 * ITEMS], flag, result;
    long counter;
    uint64_t signal, seen;
    size_t index;
    // The first line on which a kernel's check failed.
    int failed;
};

#define EXPECT(condition) (void)((condition) || s->failed || (s->failed = __LINE__))

// A SYCL CPU device's memory is the host's too, so the cases read it directly.
Shared *s;

void reset() {
    *s = {};
    for (int at = 0; at < ITEMS; ++at) s->source[at] = 100 * me + at;
    ishmem_barrier_all();
}

void the_host_communicates() {
    reset();
    const shmemx_stats_t before = stats();
    ishmem_put32(s->dest, s->source, 2, right);
    CHECK_ROUTE(before, right, 1);
    ishmemx_int_ibput(s->dest + 4, s->source, 3, 2, 2, 2, right);
    CHECK_EQ(ishmem_atomic_fetch_add(&s->counter, 5L, right), 0);
    ishmem_fence();
    ishmemx_signal_add(&s->signal, 3, right);
    CHECK_EQ(ishmem_signal_wait_until(&s->signal, ISHMEM_CMP_GT, 2), 3);
    const int base = 100 * left, expected[] = {base, base + 1, 0, 0, base, base + 1, 0, base + 2};
    CHECK(std::memcmp(s->dest, expected, sizeof expected) == 0);
    CHECK_EQ(s->counter, 5);
    CHECK_EQ(ishmem_int_sum_inscan(s->dest, s->source + 1, 1), 0);
    CHECK_EQ(s->dest[0], (me + 1) * (100 * me + 2) / 2);
    CHECK_EQ(ishmem_ptr(s, right) != nullptr, is_near(right));
}

// The PEs in reverse.
ishmem_team_t reversed() {
    const ishmem_team_config_t config = {2};
    ishmem_team_t team = ISHMEM_TEAM_INVALID;
    CHECK_EQ(ishmem_team_split_strided(ISHMEM_TEAM_WORLD, npes - 1, -1, npes, &config,
                                       ISHMEM_TEAM_NUM_CONTEXTS, &team), 0);
    CHECK(team > ISHMEMX_TEAM_NODE);
    return team;
}

int neighbours() { return is_one_node() ? npes : 1; }

void teams_are_integers() {
    CHECK_EQ(ishmem_team_n_pes(ISHMEMX_TEAM_NODE), neighbours());
    CHECK_EQ(ishmem_team_n_pes(ISHMEM_TEAM_SHARED), neighbours());
    CHECK_EQ(ishmem_team_my_pe(ISHMEM_TEAM_INVALID), -1);
    ishmem_team_t team = reversed(), first = 0, row = 0, column = 0;
    ishmem_team_config_t config = {};
    CHECK_EQ(ishmem_team_get_config(team, ISHMEM_TEAM_NUM_CONTEXTS, &config), 0);
    CHECK_EQ(config.num_contexts, 2);
    CHECK_EQ(ishmem_team_split_strided(team, 0, 1, 1, nullptr, 0, &first), 0);
    CHECK_EQ(first != ISHMEM_TEAM_INVALID, me == npes - 1);
    CHECK_EQ(ishmem_team_split_2d(team, 1, nullptr, 0, &row, nullptr, 0, &column), 0);
    CHECK_EQ(ishmem_team_n_pes(row), 1);
    CHECK_EQ(ishmem_team_my_pe(column), npes - 1 - me);
    for (ishmem_team_t made : {team, first, row, column}) ishmem_team_destroy(made);
}

void a_work_item_communicates() {
    reset();
    const ishmem_team_t team = reversed();
    unsigned long stamps[2] = {};
    const ishmemx_ts_handle_t start = ishmemx_ts_handle(stamps);
    const ishmemx_ts_handle_t end = ishmemx_ts_handle(stamps + 1);
    sycl::queue().single_task([=, s = s, me = me, left = left, right = right, near = neighbours()] {
        ishmemx_timestamp(start);
        EXPECT(ishmem_my_pe() == me);
        EXPECT(ishmem_team_n_pes(ISHMEMX_TEAM_NODE) == near);
        EXPECT(ishmem_team_translate_pe(team, 0, ISHMEM_TEAM_WORLD) == ishmem_n_pes() - 1);
        EXPECT(ishmem_team_my_pe(ISHMEM_TEAM_INVALID) == -1);
        EXPECT(ishmem_long_atomic_compare_swap(&s->counter, 0, 7, right) == 0);
        ishmem_put64_signal(s->dest, s->source, 1, &s->signal, 9, ISHMEM_SIGNAL_SET, right);
        EXPECT(ishmem_signal_wait_until(&s->signal, ISHMEM_CMP_NE, 0) == 9);
        EXPECT(s->dest[1] == 100 * left + 1 && s->dest[2] == 0 && s->counter == 7);
        if (me == 1) {
            ishmemx_print("from a kernel\n", STDOUT);
            ishmemx_print("kernel.cpp", 12, "work", "100%s\n", WARNING);
            ishmemx_print("only with ISHMEM_DEBUG\n");
        }
        ishmemx_nop();
        ishmemx_timestamp_nbi(end);
        ishmem_quiet();
    }).wait();
    CHECK_EQ(s->failed, 0);
    CHECK(stamps[0] != 0 && stamps[1] > stamps[0]);
    ishmem_team_destroy(team);
}

// It is wide enough, and has enough to add, for the CPU to run a full vector of work-items.
void a_work_group_reduces() {
    constexpr int WORDS = 512;
    reset();
    const ishmem_team_t team = reversed();
    long *words = static_cast<long *>(ishmem_calloc(WORDS, sizeof *words));
    for (int at = 0; at < WORDS; ++at) words[at] = (me + 1L) * at << 20;
    const sycl::nd_range<2> range({2, 32}, {2, 32});
    sycl::queue().parallel_for(range, [=, s = s](sycl::nd_item<2> item) {
        const sycl::group<2> group = item.get_group();
        EXPECT(ishmemx_long_sum_reduce_work_group(team, words, words, WORDS, group) == 0);
    }).wait();
    CHECK_EQ(s->failed, 0);
    for (int at = 0; at < WORDS; ++at) CHECK_EQ(words[at], npes * (npes + 1L) / 2 * at << 20);
    ishmem_free(words);
    ishmem_team_destroy(team);
}

void a_kernels_any_takes_the_words_in_turn() {
    reset();
    sycl::queue().single_task([s = s, least = 100 * me] {
        EXPECT(ishmem_int_test_any(s->source, ITEMS, nullptr, ISHMEM_CMP_EQ, least) == 0);
        unsigned seen = 0;
        for (int call = 1; call < 400; ++call) {
            const bool alternates = call > 2 * ITEMS;
            int *words = alternates && call % 2 ? s->dest : s->source;
            const size_t at = ishmem_wait_until_any(words, ITEMS, nullptr, ISHMEM_CMP_GE, 0);
            EXPECT(alternates || at == size_t(call % ITEMS));
            if (alternates && words == s->source) seen |= 1 << at;
        }
        EXPECT(seen == (1 << ITEMS) - 1);
    }).wait();
    CHECK_EQ(s->failed, 0);
}

// A default queue keeps no order of its own.
void calls_on_a_queue_keep_their_order() {
    reset();
    sycl::queue queue;
    std::atomic<bool> is_open{false};
    const sycl::event gate = queue.submit([&](sycl::handler &handler) {
        handler.host_task([&] {
            while (!is_open) nap(100);
            s->source[0] = -1;
        });
    });
    ishmemx_quiet_on_queue(queue, {gate});
    ishmemx_int_put_signal_on_queue(s->dest, s->source, ITEMS, &s->signal, 4, ISHMEM_SIGNAL_ADD,
                                    right, queue);
    ishmemx_signal_wait_until_on_queue(&s->signal, ISHMEM_CMP_EQ, 4, &s->seen, queue);
    s->result = -1;
    const sycl::event last = ishmemx_team_sync_on_queue(ISHMEM_TEAM_WORLD, &s->result, queue);
    nap(50000);  // Time for a call that is out of order to show.
    is_open = true;
    sycl::event(last).wait();
    CHECK(s->dest[0] == -1 && s->dest[1] == 100 * left + 1);
    CHECK(s->seen == 4 && s->result == 0);
}

// Intel SHMEM's own tests drop a wait's event, and then clear its word with the same queue.
void later_work_follows_a_queued_wait() {
    reset();
    sycl::queue queue;
    ishmemx_int_wait_until_any_on_queue(&s->flag, 1, nullptr, ISHMEM_CMP_EQ, 1, &s->index, queue);
    sycl::event cleared = queue.memset(&s->flag, 0, sizeof s->flag);
    nap(50000);  // As above.
    ishmem_int_atomic_set(&s->flag, 1, me);
    cleared.wait();
    CHECK_EQ(s->flag, 0);
}

// A wait that a slow task holds back.
sycl::event late_wait(sycl::queue queue, int *word, int value, int delay = 50000) {
    const sycl::event slow = queue.submit([=](sycl::handler &handler) {
        handler.host_task([=] { nap(delay); });
    });
    return ishmemx_int_wait_until_on_queue(word, ISHMEM_CMP_EQ, value, queue, {slow});
}

bool has_ended(const sycl::event &event) {
    return event.get_info<sycl::info::event::command_execution_status>() ==
           sycl::info::event_command_status::complete;
}

// They also free its word, and finalize, with such a wait still queued.
void free_beside_waits(int delay) {
    reset();
    int *words = static_cast<int *>(ishmem_calloc(ITEMS, sizeof *words));
    sycl::queue queue;
    const sycl::event inside = late_wait(queue, words + ITEMS - 1, 0, delay);
    sycl::event outside = ishmemx_int_wait_until_on_queue(&s->flag, ISHMEM_CMP_EQ, 1, queue);
    ishmem_free(words);
    CHECK(has_ended(inside) && !has_ended(outside));
    ishmem_int_atomic_set(&s->flag, 1, me);
    // The runtime's wait can return early, and the next round clears the flag.
    while (!has_ended(outside)) outside.wait();
}

// In some rounds a thread that waits for the first event is given the second wait to run.
void a_free_follows_only_the_waits_on_its_block() {
    free_beside_waits(50000);
    for (int round = 0; round < 500; ++round) free_beside_waits(round);
}

void finalize_follows_queued_calls() {
    reset();
    const sycl::event wait = late_wait(sycl::queue(sycl::property::queue::in_order()), &s->flag, 0);
    ishmem_finalize();
    CHECK(has_ended(wait));
}

bool is_initialized() {
    int answer = -1;
    ishmem_query_initialized(&answer);
    return answer;
}

void misuse(const std::string &how) {
    if (how == "before-init") ishmem_malloc(1);
    if (how == "null-attr") ishmemx_init_attr(nullptr);
    ishmemx_attr_t attributes;
    if (how == "runtime") attributes.runtime = ishmemx_runtime_type_t(9);
    if (how == "communicator") attributes.mpi_comm = &attributes;
    if (how == "runtime" || how == "communicator") ishmemx_init_attr(&attributes);
    if (how == "size") setenv("ISHMEM_SYMMETRIC_SIZE", "lots", 1);
    ishmem_init();
    long local = 0;
    if (how == "address") ishmem_long_put(&local, &local, 1, 0);
    if (how == "comparison") ishmem_test(static_cast<long *>(ishmem_malloc(8)), 9, local);
    if (how == "team") ishmem_team_sync(42);
    sycl::queue().single_task([is_print = how == "kernel-error"] {
        if (is_print) ishmemx_print("no luck with shmem_init\n", ERROR);
        ishmem_team_n_pes(42);
    }).wait();
}

}  // namespace

int main(int argc, char **argv) {
    if (argc > 1) return misuse(argv[1]), 0;

    // The program may use shmem.h too, and start it first.
    start();
    CHECK(!is_initialized());
    ishmemx_attr_t attributes;
    // With no MPI in the program, the PEs are the launcher's.
    attributes.runtime = ISHMEMX_RUNTIME_MPI;
    attributes.initialize_runtime = false;
    ishmemx_init_attr(&attributes);
    CHECK(is_initialized() && ishmemx_runtime_get_type() == ISHMEMX_RUNTIME_OPENSHMEM);
    s = static_cast<Shared *>(ishmem_align(4096, sizeof *s));
    CHECK(s && reinterpret_cast<uintptr_t>(s) % 4096 == 0);

    RUN(the_host_communicates);
    RUN(teams_are_integers);
    RUN(a_work_item_communicates);
    RUN(a_work_group_reduces);
    RUN(a_kernels_any_takes_the_words_in_turn);
    RUN(calls_on_a_queue_keep_their_order);
    RUN(later_work_follows_a_queued_wait);
    RUN(a_free_follows_only_the_waits_on_its_block);
    RUN(finalize_follows_queued_calls);

    CHECK(!is_initialized());
    return finish();
}

// Here rather than in a source of its own, since each takes seconds to compile for SYCL.
#ifndef __SYCL_DEVICE_ONLY__
#include "names.hpp"
#endif
