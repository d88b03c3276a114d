// Fence and quiet across rings, waits, and the kernels' barrier.
#include "suite.hpp"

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
    Long *buffer = Suite::zeroed<Long>(1);
    for (unsigned seed = 1; seed <= 8; ++seed) {
        const bool get = seed & 1, as_group = seed & 2;
        suite.context = get ? "quiet across rings" : "fence across rings";
        for (size_t i = 0; i < LONG_BYTES; ++i) buffer->offered[i] = pattern(suite.me, seed, i);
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

// A wait for `cmp` with -1 must outlast `before` and end at `after`. The signs matter.
struct Comparison {
    int cmp, before, after;
};

constexpr Comparison COMPARISONS[] = {{SHMEM_CMP_EQ, 0, -1},  {SHMEM_CMP_NE, -1, 0},
                                      {SHMEM_CMP_GT, -1, 1},  {SHMEM_CMP_GE, -2, -1},
                                      {SHMEM_CMP_LT, -1, -2}, {SHMEM_CMP_LE, 1, -1}};

// A relay: each PE passes the value on only when its own wait is over, and PE 0 starts.
template <class T>
struct Relay {
    Verdict verdict;
    T *word;
    Comparison comparison;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        const bool first = symheap::my_pe() == 0;
        if (first) symheap::p(word, T(comparison.after), pe);
        symheap::wait_until(word, comparison.cmp, -1);
        KERNEL_CHECK(*word == comparison.after);
        if (!first) symheap::p(word, T(comparison.after), pe);
    }
};

template <class T>
void test_waits(Suite &suite) {
    T *word = Suite::zeroed<T>(1);
    for (const Comparison &comparison : COMPARISONS) {
        suite.context = "comparison " + std::to_string(comparison.cmp);
        *word = T(comparison.before);
        suite.expect(suite.transfers(suite.right, 1, 1), [&] {
            suite.device.run(1, 1, Relay<T>{suite.verdict, word, comparison, suite.right});
        });
    }
    shmem_free(word);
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
    int *seen = Suite::zeroed<int>(suite.pes);
    Routes routes;
    for (int pe = 0; pe < suite.pes; ++pe) routes = routes + suite.transfers(pe, ROUNDS, ROUNDS);
    for (int distance = 1; distance < suite.pes; distance *= 2) {
        routes = routes + suite.transfers((suite.me + distance) % suite.pes, 0, 2 * ROUNDS);
    }
    suite.expect(routes, [&] { suite.device.run(1, GROUP_THREADS, Rounds{suite.verdict, seen}); });
    shmem_free(seen);
}

}  // namespace

void test_ordering(Suite &suite) {
    test_across_rings(suite);
    test_waits<short>(suite);
    test_waits<long>(suite);
    test_barrier(suite);
}
