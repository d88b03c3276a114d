// Single values, and crowds of threads that outnumber the slots and the cells.
#pragma once

#include <algorithm>
#include <vector>

#include "../suite.hpp"

namespace {

struct Triple {
    int a, b, c;
};

struct Words {
    char byte, after_byte;
    short half, after_half;
    float single;
    double twice;
    Triple triple;
    int narrow, after_narrow;
    long wide;
};

struct PutAndGet {
    Verdict verdict;
    Words *words;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        symheap::p(&words->byte, 'x', pe);
        symheap::p(&words->half, -2, pe);
        symheap::p(&words->single, 1.5f, pe);
        symheap::p(&words->twice, -2.25, pe);
        symheap::p(&words->triple, {1, 2, symheap::my_pe()}, pe);
        symheap::quiet();
        KERNEL_CHECK(symheap::g(&words->byte, pe) == 'x');
        KERNEL_CHECK(symheap::g(&words->half, pe) == -2);
        KERNEL_CHECK(symheap::g(&words->single, pe) == 1.5f);
        KERNEL_CHECK(symheap::g(&words->twice, pe) == -2.25);
        KERNEL_CHECK(symheap::g(&words->triple, pe).c == symheap::my_pe());
    }
};

struct Atomics {
    Verdict verdict;
    Words *words;
    int pe;

    template <class T>
    SYMHEAP_DEVICE void exercise(T *word, T large) const {
        KERNEL_CHECK(symheap::atomic_fetch_add(word, -5, pe) == 0);
        // A carry out of the word, which must not reach the next one.
        KERNEL_CHECK(symheap::atomic_fetch_add(word, 6, pe) == -5);
        KERNEL_CHECK(symheap::atomic_compare_swap(word, 2, 3, pe) == 1);
        KERNEL_CHECK(symheap::atomic_compare_swap(word, 1, large, pe) == 1);
        KERNEL_CHECK(symheap::atomic_compare_swap(word, large, -large, pe) == large);
    }

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        exercise(&words->narrow, 1 << 30);
        exercise(&words->wide, 1L << 50);
    }
};

struct Configure {
    struct Facts {
        bool own_atomics, neighbour_atomics;
        const symheap::detail::Wait *waits;
        const symheap::detail::PollLog *polls;
    } *facts;
    const int *heap;
    bool ring_atomics, unreachable;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        using namespace symheap::detail;
        for (unsigned index = 0; index < SPACE_COUNT; ++index) {
            Space &space = state().table->spaces[index];
            if (ring_atomics) space.own_atomics = space.neighbour_atomics = false;
            for (unsigned pe = 0; unreachable && pe < state().npes; ++pe) {
                const_cast<uint64_t *>(state().distances)[index * state().npes + pe] = 0;
            }
        }
        if (unreachable) state().table->is_partial = 1;
        const Space &space = find(state(), heap, 1).space(state());
        *facts = {space.own_atomics, space.neighbour_atomics, state().waits, state().polls};
    }
};

constexpr unsigned CROWD_BLOCKS = 3, CROWD_THREADS = 64, CROWD = CROWD_BLOCKS * CROWD_THREADS;
static_assert(CROWD > symheap::detail::SHARED_CELLS);
constexpr unsigned FLOOD = CROWD * 100;
static_assert(FLOOD > 4 * symheap::detail::SHARED_RINGS * symheap::detail::RING_SLOTS);

struct Flood {
    unsigned *slots;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        for (unsigned i = item.block * item.threads + item.thread; i < FLOOD; i += CROWD) {
            symheap::p(&slots[i], i + 1, pe);
        }
    }
};

struct Fetchers {
    unsigned *counter, *drawn;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        drawn[item.block * item.threads + item.thread] = symheap::atomic_fetch_add(counter, 1, pe);
    }
};

// Each wants a whole batch of cells, so even one sub-group in lockstep wants more than there are.
constexpr unsigned GREEDY = 32;
constexpr size_t GREEDY_BYTES = symheap::detail::BATCH_CELLS * symheap::detail::CELL_BYTES;

// Each thread gets the bytes into its own memory, then puts them back in a place of its own. The
// puts of one sub-group likewise want more slots than a ring has.
struct Greedy {
    const char *source;
    char *own, *returned;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        const size_t offset = item.thread * GREEDY_BYTES;
        symheap::get(own + offset, source, GREEDY_BYTES, pe);
        symheap::put(returned + offset, own + offset, GREEDY_BYTES, pe);
    }
};

// This PE acts on `pe`'s words, and `sender` acts on this PE's.
void test_words_at(Suite &suite, Words *words, int pe, int sender) {
    suite.write_one(words, Words{});
    suite.context = "p and g to PE " + std::to_string(pe);
    suite.expect(suite.transfers(pe, 10, 10),
                 [&] { suite.device.run(1, 1, PutAndGet{suite.verdict, words, pe}); });
    Words seen = suite.read_one(words);
    CHECK(seen.byte == 'x' && seen.half == -2 && seen.single == 1.5f);
    CHECK(seen.twice == -2.25 && seen.triple.c == sender);

    suite.context = "atomics on PE " + std::to_string(pe);
    suite.expect(suite.atomics(pe, 10),
                 [&] { suite.device.run(1, 1, Atomics{suite.verdict, words, pe}); });
    seen = suite.read_one(words);
    CHECK(seen.narrow == -(1 << 30) && seen.wide == -(1L << 50));
    CHECK(seen.after_byte == 0 && seen.after_half == 0 && seen.after_narrow == 0);
}

void test_flood(Suite &suite) {
    suite.context = "a flood that only the host's quiet completes";
    unsigned *slots = suite.zeroed<unsigned>(FLOOD);
    int *done = static_cast<int *>(shmem_calloc(1, sizeof(int)));
    std::vector<unsigned> seen;
    // The flag and the look at the slots are the host's two operations.
    const Routes look{1, 0, false};
    suite.expect(suite.transfers(suite.right, FLOOD + 1, FLOOD) + look, [&] {
        suite.device.run(CROWD_BLOCKS, CROWD_THREADS, Flood{slots, suite.right});
        shmem_quiet();
        shmem_int_p(done, 1, suite.right);
        shmem_int_wait_until(done, SHMEM_CMP_EQ, 1);
        seen = suite.read(slots, FLOOD);
    });
    for (unsigned i = 0; i < FLOOD; ++i) CHECK(seen[i] == i + 1);
    shmem_free(done);
    shmem_free(slots);
}

void test_fetchers(Suite &suite) {
    suite.context = "every thread of every PE adding to one word";
    unsigned *counter = suite.zeroed<unsigned>(1), *drawn = suite.zeroed<unsigned>(CROWD);
    suite.expect(suite.atomics(0, CROWD), [&] {
        suite.device.run(CROWD_BLOCKS, CROWD_THREADS, Fetchers{counter, drawn, 0});
    });
    std::vector<unsigned> all(suite.pes * CROWD);
    for (int pe = 0; pe < suite.pes; ++pe) shmem_uint_get(&all[pe * CROWD], drawn, CROWD, pe);
    std::sort(all.begin(), all.end());
    for (unsigned i = 0; i < all.size(); ++i) CHECK(all[i] == i);
    CHECK(suite.read_one(counter) == (suite.me == 0 ? all.size() : 0));
    shmem_free(drawn);
    shmem_free(counter);
}

void test_greedy(Suite &suite) {
    using namespace symheap::detail;
    suite.context = "threads that each want many cells and slots";
    char *source = suite.zeroed<char>(GREEDY_BYTES);
    char *returned = suite.zeroed<char>(GREEDY * GREEDY_BYTES);
    auto *own = static_cast<char *>(suite.device.allocate(GREEDY * GREEDY_BYTES));
    std::vector<char> offered(GREEDY_BYTES);
    for (size_t i = 0; i < GREEDY_BYTES; ++i) offered[i] = pattern(suite.me, 0, i);
    suite.write(source, offered);
    const uint64_t entries = GREEDY * (GREEDY_BYTES / CELL_BYTES + GREEDY_BYTES / BOUNCE_BYTES);
    suite.expect(suite.transfers(suite.right, 2 * GREEDY, entries),
                 [&] { suite.device.run(1, GREEDY, Greedy{source, own, returned, suite.right}); });
    for (size_t i = 0; i < GREEDY; ++i) {
        CHECK(suite.read(returned + i * GREEDY_BYTES, GREEDY_BYTES) == offered);
    }
    suite.device.release(own);
    shmem_free(returned);
    shmem_free(source);
}

}  // namespace

void configure(Suite &suite, bool ring_atomics, bool unreachable) {
    int *heap = suite.zeroed<int>(1);
    auto *facts = static_cast<Configure::Facts *>(suite.device.allocate(sizeof(Configure::Facts)));
    suite.device.run(1, 1, Configure{facts, heap, ring_atomics, unreachable});
    suite.own_atomics = facts->own_atomics;
    suite.neighbour_atomics = facts->neighbour_atomics;
    suite.waits = facts->waits;
    suite.polls = facts->polls;
    suite.unreachable = unreachable;
    suite.device.release(facts);
    shmem_free(heap);
}

void test_words(Suite &suite) {
    static Words in_static_data;
    Words *on_heap = suite.zeroed<Words>(1);
    for (Words *words : {on_heap, &in_static_data}) {
        // Beside a GPU heap, the host's spaces have routes of their own.
        if (suite.gpu_heap && words != on_heap) continue;
        test_words_at(suite, words, suite.me, suite.me);
        test_words_at(suite, words, suite.right, suite.left);
    }
    shmem_free(on_heap);
}

void test_crowds(Suite &suite) {
    test_flood(suite);
    test_fetchers(suite);
    test_greedy(suite);
}
