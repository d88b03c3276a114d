// Fence and quiet across rings, and the kernels' barrier.
#pragma once

#include "../suite.hpp"

namespace {

// Long enough to be still on its way when a small put that follows has arrived.
constexpr size_t LONG_BYTES = 4 << 20;

struct Long {
    char data[LONG_BYTES], offered[LONG_BYTES];
    int flag;
};

// Block 0 starts a long transfer and does not wait for it.
struct Start {
    Long *buffer;
    bool get;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        if (get) {
            symheap::get_nbi(buffer->data, buffer->offered, LONG_BYTES, pe);
        } else {
            symheap::put_nbi(buffer->data, buffer->offered, LONG_BYTES, pe);
        }
    }
};

// In a later kernel block 1, which has another ring, completes that get or orders that put.
struct Follow {
    Verdict verdict;
    Long *buffer;
    bool get, as_group;
    int pe, sender;
    unsigned seed;

    template <class... Group>
    SYMHEAP_DEVICE void run(bool leader, Group... group) const {
        if (get) {
            symheap::quiet(group...);
        } else {
            symheap::fence(group...);
            if (leader) symheap::p(&buffer->flag, int(seed), pe);
            symheap::wait_until(&buffer->flag, SHMEM_CMP_EQ, int(seed), group...);
        }
        for (size_t end = LONG_BYTES; end > 0; end -= 4096) {
            KERNEL_CHECK(buffer->data[end - 1] == pattern(sender, seed, end - 1));
        }
    }

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        if (item.block != 1) return;
        if (as_group) {
            run(item.thread == 0, item.group());
        } else if (item.thread == 0) {
            run(true);
        }
    }
};

void test_across_rings(Suite &suite) {
    Long *buffer = suite.zeroed<Long>(1);
    for (unsigned seed = 1; seed <= 8; ++seed) {
        const bool get = seed & 1, as_group = seed & 2;
        suite.context = get ? "quiet across rings" : "fence across rings";
        std::vector<char> offered(LONG_BYTES);
        for (size_t i = 4095; i < LONG_BYTES; i += 4096) offered[i] = pattern(suite.me, seed, i);
        suite.write(buffer->offered, offered);
        const int sender = get ? suite.right : suite.left;
        const uint64_t operations = get ? 1 : 2;
        suite.expect(suite.transfers(suite.right, operations, operations), [&] {
            suite.device.run(1, 1, Start{buffer, get, suite.right});
            suite.device.run(
                2, GROUP_THREADS,
                Follow{suite.verdict, buffer, get, as_group, suite.right, sender, seed});
        });
    }
    shmem_free(buffer);
}

constexpr int ROUNDS = 6;

// In each round every PE writes to every PE, with nothing but the barrier to complete it.
struct Rounds {
    Verdict verdict;
    int *seen;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        const int pes = symheap::n_pes();
        for (int round = 1; round <= ROUNDS; ++round) {
            for (int pe = item.thread; pe < pes; pe += item.threads) {
                symheap::p(&seen[symheap::my_pe()], round, pe);
            }
            symheap::barrier_all(item.group());
            if (item.thread == 0) {
                for (int pe = 0; pe < pes; ++pe) KERNEL_CHECK(seen[pe] == round);
                symheap::barrier_all();
            }
            symheap::quiet(item.group());
        }
    }
};

void test_barrier(Suite &suite) {
    suite.context = "barriers";
    int *seen = suite.zeroed<int>(suite.pes);
    suite.expect_any([&] { suite.device.run(1, GROUP_THREADS, Rounds{suite.verdict, seen}); });
    shmem_free(seen);
}

}  // namespace

void test_ordering(Suite &suite) {
    test_across_rings(suite);
    test_barrier(suite);
}
