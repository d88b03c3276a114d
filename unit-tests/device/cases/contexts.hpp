// Contexts, and what kernels can ask about teams.
#pragma once

#include "../suite.hpp"

namespace {

constexpr size_t INTS = 3000;

struct Data {
    int put[INTS], strided[4], word, counter, held_up;
    uint64_t signal;
};

// Uses each family on a context, towards the rank `pe` of its team.
struct Use {
    Verdict verdict;
    shmem_ctx_t ctx;
    Data *data;
    int *own;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        const auto group = item.group();
        const int me = symheap::my_pe();
        for (size_t i = item.thread; i < INTS; i += item.threads) own[i] = me + int(i);
        symheap::put_signal(ctx, data->put, own, INTS, &data->signal, 5, SHMEM_SIGNAL_SET, pe,
                            group);
        symheap::iput(ctx, data->strided, own, 2, 1, 2, pe, group);
        symheap::fence(ctx, group);
        if (item.thread == 0) {
            symheap::p(ctx, &data->word, me, pe);
            symheap::atomic_add(ctx, &data->counter, 3, pe);
            symheap::signal_add(ctx, &data->signal, 1, pe);
        }
        symheap::quiet(ctx, group);
        symheap::get(ctx, own + INTS, data->put, INTS, pe, group);
        KERNEL_CHECK(own[2 * INTS - 1] == me + int(INTS) - 1);
        // More threads than a private ring has cells, where groups are large.
        KERNEL_CHECK(symheap::atomic_fetch(ctx, &data->counter, pe) == 3);
        symheap::quiet(SHMEM_CTX_INVALID);
    }
};

// Stalls every shared ring with a ticket that it does not publish, and holds every shared cell.
struct Blockade {
    Verdict verdict;
    shmem_ctx_t ctx;
    Data *data;
    int pe;
    bool by_ring;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        using namespace symheap::detail;
        KernelCounters &words = *state().counters;
        uint64_t tickets[SHARED_RINGS];
        symheap::quiet();
        for (unsigned i = 0; i < SHARED_RINGS; ++i) tickets[i] = words.producers[i].tickets++;
        for (unsigned i = 0; i < SHARED_CELLS; ++i) words.cell_locks[i] = 1;
        symheap::p(&data->held_up, 1, pe);

        symheap::p(ctx, &data->word, 77, pe);
        symheap::fence(ctx);
        symheap::quiet(ctx);
        KERNEL_CHECK(symheap::g(ctx, &data->word, pe) == 77);
        KERNEL_CHECK(symheap::g(ctx, &data->held_up, pe) == !by_ring);

        for (unsigned i = 0; i < SHARED_CELLS; ++i) words.cell_locks[i] = 0;
        for (unsigned i = 0; i < SHARED_RINGS; ++i) {
            Entry fence{};
            fence.descriptor.op = uint8_t(Op::Fence);
            Queue{state(), i}.publish(tickets[i], fence, Order::relaxed);
        }
        symheap::quiet();
        KERNEL_CHECK(symheap::g(&data->held_up, pe) == 1);
    }
};

struct Ask {
    Verdict verdict;
    shmem_team_t reversed, first;
    int *word;
    int right;
    bool is_near;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        using namespace symheap;
        const int last = n_pes() - 1;
        KERNEL_CHECK(team_my_pe(reversed) == last - my_pe() && team_n_pes(reversed) == n_pes());
        KERNEL_CHECK(team_my_pe(first) == (my_pe() == 0 ? 0 : -1));
        KERNEL_CHECK(team_n_pes(first) == (my_pe() == 0 ? 1 : -1));
        KERNEL_CHECK(team_translate_pe(reversed, 0, SHMEM_TEAM_WORLD) == last);
        KERNEL_CHECK(team_translate_pe(SHMEM_TEAM_WORLD, 0, reversed) == last);
        KERNEL_CHECK(team_translate_pe(reversed, n_pes(), SHMEM_TEAM_WORLD) == -1);
        KERNEL_CHECK((team_translate_pe(SHMEM_TEAM_WORLD, right, SHMEM_TEAM_SHARED) >= 0) == is_near);
        int *there = ptr(word, right);
        KERNEL_CHECK(is_near ? there && *there == right : !there);
        KERNEL_CHECK(team_ptr(reversed, word, last - right) == there);
        KERNEL_CHECK(!ptr(word, n_pes()) && !ptr(verdict.line, my_pe()));
        KERNEL_CHECK(!team_ptr(SHMEM_TEAM_INVALID, word, 0));
    }
};

}  // namespace

void test_contexts(Suite &suite) {
    using namespace symheap::detail;
    const int last = suite.pes - 1;
    shmem_team_t reversed, first;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, last, -1, suite.pes, nullptr, 0, &reversed);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, nullptr, 0, &first);
    Data *data = suite.zeroed<Data>(1);
    auto *own = static_cast<int *>(suite.device.allocate(2 * INTS * sizeof(int)));

    suite.context = "queries";
    suite.write_one(&data->word, suite.me);
    const Ask ask{suite.verdict, reversed, first, &data->word, suite.right,
                  suite.is_near(suite.right)};
    suite.expect({}, [&] { suite.device.run(1, 1, ask); });

    for (const long options : {0L, SHMEM_CTX_PRIVATE}) {
        suite.context = options ? "a private context" : "a context";
        shmem_ctx_t ctx;
        CHECK(shmem_team_create_ctx(reversed, options, &ctx) == 0);
        suite.write_one(data, Data{});
        const size_t bytes = INTS * sizeof(int);
        const uint64_t entries = (bytes / BOUNCE_BYTES + 1) + 4 + (bytes / CELL_BYTES + 1);
        const Use use{suite.verdict, ctx, data, own, last - suite.right};
        suite.expect(
            suite.transfers(suite.right, 5, entries) + suite.atomics(suite.right, 2 + GROUP_THREADS),
            [&] { suite.device.run(1, GROUP_THREADS, use); });
        const Data seen = suite.read_one(data);
        CHECK(seen.word == suite.left && seen.put[7] == suite.left + 7 && seen.signal == 6);
        CHECK(seen.strided[1] == 0 && seen.strided[2] == suite.left + 1);
        shmem_ctx_destroy(ctx);
    }

    suite.context = "a private context while the shared rings are blocked";
    shmem_ctx_t ctx;
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    const Blockade blockade{suite.verdict, ctx, data, suite.right, !suite.is_near(suite.right)};
    suite.expect(suite.transfers(suite.right, 5, 5), [&] { suite.device.run(1, 1, blockade); });
    shmem_ctx_destroy(ctx);

    suite.device.release(own);
    shmem_free(data);
    shmem_team_destroy(first);
    shmem_team_destroy(reversed);
}
