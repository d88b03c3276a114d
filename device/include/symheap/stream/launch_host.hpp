// Collective launch on host streams.
#pragma once

#include <sched.h>

#include <vector>

#include "host.hpp"
#include "residency.hpp"

namespace symheap::detail {
inline namespace on_host {

constexpr unsigned MOST_HOST_THREADS = 1024;

inline unsigned usable_cores() {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return unsigned(CPU_COUNT(&cores));
    return std::max(std::thread::hardware_concurrency(), 1u);
}

template <class Kernel>
void run_grid(unsigned blocks, unsigned threads, const Kernel &kernel) {
    std::deque<host_block> groups;
    std::vector<std::thread> others;
    for (unsigned block = 0; block < blocks; ++block) {
        host_block &group = groups.emplace_back(threads);
        for (unsigned thread = block == 0; thread < threads; ++thread) {
            others.emplace_back(std::cref(kernel), group.member(thread), block, blocks);
        }
    }
    kernel(groups.front().member(0), 0u, blocks);
    for (std::thread &thread : others) thread.join();
}

}  // namespace on_host
}  // namespace symheap::detail

namespace symheap {
inline namespace on_host {

// A block for each core that the process may use, or 0 if a block cannot have that many threads.
template <class Kernel>
unsigned largest_grid(const host_stream &, const Kernel &, unsigned threads) {
    return threads == 0 || threads > detail::MOST_HOST_THREADS ? 0 : detail::usable_cores();
}

// Queues a grid in which each thread calls `kernel(its block's group, block, blocks)`. With 0
// blocks it is the largest. Returns 0, or says why the grid cannot be resident and returns 1.
template <class Kernel>
[[nodiscard]] int collective_launch(host_stream &stream, Kernel kernel, unsigned blocks,
                                    unsigned threads) {
    const unsigned largest = largest_grid(stream, kernel, threads);
    // Threads take turns, so a grid that fits the machine also runs in a PE that is bound to less.
    const unsigned most = largest == 0 ? 0 : std::max(largest, std::thread::hardware_concurrency());
    if (!detail::refusal_of(blocks, threads, most).empty()) return 1;
    if (blocks == 0) blocks = largest;
    detail::HostStream{{}, &stream}.enqueue(detail::COLLECTIVE_LAUNCH,
                                            [=] { detail::run_grid(blocks, threads, kernel); });
    return 0;
}

}  // namespace on_host
}  // namespace symheap
