// Includes nvshmem.h so that host threads run its device routines. The test libcuda takes those
// threads for a kernel's. One group stands for a warp, a warpgroup and a block.
#pragma once

#include <symheap/device.hpp>

namespace symheap::nvshmem {
inline thread_local const host_block::group *own_group;
inline host_block::group warp() { return *own_group; }
inline host_block::group warpgroup() { return *own_group; }
inline host_block::group block() { return *own_group; }

// As on a GPU, nothing clears a block's words between launches.
inline uint64_t launches, words_of_block[2] = {0x1234, ~uint64_t{0}};
inline uint64_t *block_words() { return words_of_block; }
inline uint64_t grid_number() { return launches; }
}  // namespace symheap::nvshmem

#define SYMHEAP_NVSHMEM_SIMULATED_
#include <nvshmem.h>

#include <functional>
#include <thread>
#include <vector>

#include "../../gpu/libcuda/test_cuda.h"

extern "C" const symheap::detail::State *symheap_device_attach_cuda(uint32_t abi);

// The kernel gets its thread's rank.
inline void launch(unsigned threads, const std::function<void(unsigned)> &kernel) {
    symheap::detail::state_pointer = symheap_device_attach_cuda(symheap::detail::ABI_VERSION);
    ++symheap::nvshmem::launches;
    auto grid = [&] {
        symheap::host_block block(threads);
        std::vector<std::thread> members;
        for (unsigned rank = 0; rank < threads; ++rank) {
            members.emplace_back([&, rank] {
                const auto group = block.member(rank);
                symheap::nvshmem::own_group = &group;
                kernel(rank);
            });
        }
        for (std::thread &member : members) member.join();
    };
    test_cuda_run([](void *closure) { (*static_cast<decltype(grid) *>(closure))(); }, &grid);
}
