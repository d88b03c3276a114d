// polls stuck|working|incomplete: each PE's kernel has a loop of its own, chosen by the PE's number.
#include <chrono>
#include <cstdio>
#include <string>
#include <symheap/device.hpp>
#include <thread>

#include "../harness.h"

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

long flag, flags[4], turnstile = 1, counter, table[1000];
uint64_t arrived;

// Nobody sets these words.
static void stuck(int me, int right) {
    if (me == 0) while (!symheap::test(&flag, SHMEM_CMP_EQ, 1)) continue;
    if (me == 1) while (symheap::g(&flag, right) == 0) continue;
    // Quick gets make samples rare, and the slow polls after them must not leave them so.
    for (int i = 0; me == 2 && i < 300; ++i) symheap::g(&table[i], me);
    if (me == 2) while (symheap::signal_fetch(&arrived) == 0) std::this_thread::sleep_for(100ms);
    if (me == 3) while (symheap::atomic_compare_swap(&turnstile, 0, 2, me) != 0) continue;
    flags[0] = flags[1] = 5;
    if (me == 4) while (!symheap::test_all(flags, 4, nullptr, SHMEM_CMP_GE, 5)) continue;
}

// The block's second thread never comes.
static void incomplete() {
    symheap::host_block block(2);
    symheap::quiet(block.member(0));
}

// Each goes on for longer than SYMHEAP_TIMEOUT.
static void working(int me, int right) {
    const auto start = Clock::now();
    auto next = start;
    for (size_t round = 0; Clock::now() < start + 5s; ++round) {
        const bool has_stopped = me == 5 && Clock::now() > start + 1500ms;
        if (!has_stopped) symheap::test(&flag, SHMEM_CMP_EQ, 1);
        if (me == 3) symheap::g(&table[round % 1000], me);
        if (me == 4) compute(1000);
        if (me == 5) std::this_thread::sleep_for(1ms);
        // These are far too few to be sampled.
        if (Clock::now() < next) continue;
        next += 300ms;
        if (me == 0) symheap::p(&counter, 1, right);
        if (me == 1) symheap::atomic_fetch_inc(&counter, me);
        if (me == 2) symheap::put(table, flags, 4, right);
        // A few rounds with no work do not make the loop a wait.
        for (int i = 0; me == 4 && i < 2; ++i) {
            symheap::test(&flag, SHMEM_CMP_EQ, 1);
            std::this_thread::sleep_for(5ms);
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    const std::string name = argv[1];
    shmem_init();
    const int me = shmem_my_pe(), right = (me + 1) % shmem_n_pes();
    symheap::attach();
    shmem_barrier_all();
    if (name == "stuck") stuck(me, right);
    if (name == "working") working(me, right);
    if (name == "incomplete") incomplete();
    shmem_finalize();
    if (me == 0) std::puts("passed");
}
