// Every atomic and signal, and adds to real numbers from a crowd.
#pragma once

#include "../suite.hpp"

namespace {

using symheap::bfloat16;

struct Operands {
    unsigned narrow, after_narrow;
    long wide;
    float single, after_single;
    double twice;
    // Both halves of a word of 4 bytes, each beside a neighbour.
    symheap::half halves[4];
    bfloat16 brains[4];
    uint64_t signal;
};

constexpr uint64_t INTEGER_STEPS = 22, REAL_STEPS = 3;

struct Every {
    Verdict verdict;
    Operands *words;
    int pe;

    // Each step leaves a value that no other operation would.
    template <class T>
    SYMHEAP_DEVICE void integers(T *word, T top) const {
        using namespace symheap;
        atomic_set(word, top | 12, pe);
        fence();
        KERNEL_CHECK(atomic_fetch(word, pe) == (top | 12));
        KERNEL_CHECK(atomic_swap(word, 10, pe) == (top | 12));
        KERNEL_CHECK(atomic_fetch_inc(word, pe) == 10);
        KERNEL_CHECK(atomic_fetch_add(word, 3, pe) == 11);
        KERNEL_CHECK(atomic_fetch_and(word, 7, pe) == 14);
        KERNEL_CHECK(atomic_fetch_or(word, 3, pe) == 6);
        KERNEL_CHECK(atomic_fetch_xor(word, 9, pe) == 7);
        KERNEL_CHECK(atomic_compare_swap(word, 14, 20, pe) == 14);
        atomic_inc(word, pe), fence();
        atomic_add(word, 5, pe), fence();
        atomic_and(word, 15, pe), fence();
        atomic_or(word, 3, pe), fence();
        atomic_xor(word, 6, pe), fence();
        T old[8];
        atomic_fetch_nbi(&old[0], word, pe), quiet();
        atomic_swap_nbi(&old[1], word, 10, pe), quiet();
        atomic_fetch_inc_nbi(&old[2], word, pe), quiet();
        atomic_fetch_add_nbi(&old[3], word, 3, pe), quiet();
        atomic_fetch_and_nbi(&old[4], word, 7, pe), quiet();
        atomic_fetch_or_nbi(&old[5], word, 3, pe), quiet();
        atomic_fetch_xor_nbi(&old[6], word, 9, pe), quiet();
        atomic_compare_swap_nbi(&old[7], word, 14, top, pe), quiet();
        KERNEL_CHECK(old[0] == 13 && old[1] == 13 && old[2] == 10 && old[3] == 11);
        KERNEL_CHECK(old[4] == 14 && old[5] == 6 && old[6] == 7 && old[7] == 14);
    }

    template <class T>
    SYMHEAP_DEVICE void reals(T *word) const {
        symheap::atomic_set(word, 1.5, pe);
        symheap::quiet();
        KERNEL_CHECK(symheap::atomic_swap(word, -0.25, pe) == 1.5);
        KERNEL_CHECK(symheap::atomic_fetch(word, pe) == -0.25);
    }

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        integers(&words->narrow, 1u << 31);
        integers(&words->wide, 1L << 50);
        reals(&words->single);
        reals(&words->twice);
        symheap::signal_set(&words->signal, 40, pe);
        symheap::fence();
        symheap::signal_add(&words->signal, 2, pe);
    }
};

// Few enough that a bfloat16 holds the sum of up to 16 PEs exactly.
constexpr unsigned ADDERS = 16;

struct AddReals {
    Verdict verdict;
    Operands *words;
    // A conversion in the kernel would link a library that crashes the SYCL runtime's cache.
    bfloat16 brain{0.5f};

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        symheap::atomic_add(&words->single, 0.5f, 0);
        KERNEL_CHECK(symheap::atomic_fetch_add(&words->twice, -0.5, 0) < 0);
        symheap::atomic_add(&words->halves[1 + item.thread % 2], symheap::half(0.5f), 0);
        symheap::atomic_add(&words->brains[1 + item.thread % 2], brain, 0);
        if (item.thread == 0) KERNEL_CHECK(symheap::signal_fetch(&words->signal) == 42);
    }
};

}  // namespace

void test_atomics(Suite &suite) {
    Operands *words = suite.zeroed<Operands>(1);
    for (const int pe : {suite.me, suite.right}) {
        suite.context = "every atomic on PE " + std::to_string(pe);
        suite.write_one(words, Operands{});
        const Routes set = suite.transfers(pe, 1, 1);
        suite.expect(suite.atomics(pe, 2 * (INTEGER_STEPS + REAL_STEPS) + 1) + set,
                     [&] { suite.device.run(1, 1, Every{suite.verdict, words, pe}); });
        const Operands seen = suite.read_one(words);
        CHECK(seen.narrow == 1u << 31 && seen.after_narrow == 0 && seen.wide == 1L << 50);
        CHECK(seen.single == -0.25 && seen.after_single == 0 && seen.twice == -0.25);
        CHECK(seen.signal == 42);
    }

    suite.context = "adding to real numbers";
    const auto add = [&] { suite.device.run(2, ADDERS / 2, AddReals{suite.verdict, words}); };
    suite.expect_any(add);
    const Operands seen = suite.read_one(words);
    const float sum = suite.me == 0 ? 0.5f * ADDERS * float(suite.pes) : 0;
    CHECK(seen.single == sum - 0.25 && seen.twice == -sum - 0.25 && seen.after_single == 0);
    for (int i = 0; i < 4; ++i) {
        const float expected = i == 1 || i == 2 ? sum / 2 : 0;
        CHECK(float(seen.halves[i]) == expected && float(seen.brains[i]) == expected);
    }
    shmem_free(words);
}
