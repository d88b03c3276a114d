// What NVSHMEM's device routines need beyond the device API.
#pragma once

#include "arguments.hpp"

// These come after types.hpp, which checks the version of C++.
#include "../device.hpp"
#include "../device/reduce_scatter.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

// Without nvcc, as in the tests on host threads, the program defines these.
#ifdef __CUDACC__
__device__ inline detail::Warp warp() { return {}; }

__device__ inline detail::Warpgroup warpgroup() {
    using Block = cooperative_groups::thread_block;
    const bool is_whole = (Block::thread_rank() | 127) < Block::num_threads();
    detail::Call(Routine::Sync).require(is_whole, detail::Fault::ShortWarpgroup, Block::num_threads());
    return {};
}

__device__ inline auto block() { return cooperative_groups::this_thread_block(); }

// Two words that the block shares. They start with any contents.
__device__ inline uint64_t *block_words() {
    __shared__ uint64_t words[2];
    return words;
}

// Differs from one launch to the next.
__device__ inline uint64_t grid_number() {
    uint64_t number;
    asm("mov.u64 %0, %%gridid;" : "=l"(number));
    return number;
}
#endif

template <detail::Reduction reduction, class T, class Group = detail::Alone>
SYMHEAP_DEVICE int reduce_scatter(shmem_team_t team, T *dest, const T *source, size_t count,
                                  const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, Routine(int(Routine::AndReduce) + int(reduction)));
    detail::reduce_scatter_bytes(call, members, team, dest, source, call.bytes_of(count, sizeof(T)),
                                 detail::arithmetic_of<reduction, T>());
    return 0;
}

SYMHEAP_DEVICE inline detail::Call signalling(int op) {
    return detail::Call(op == SHMEM_SIGNAL_SET ? Routine::SignalSet : Routine::SignalAdd);
}

// NVSHMEM's signal orders nothing, so its programs have made a fence of their own.
SYMHEAP_DEVICE inline void signal_by(const detail::Call &call, uint64_t *sig_addr, uint64_t signal,
                                     int pe) {
    const auto amo = call.routine == Routine::SignalSet ? detail::Amo::Swap : detail::Amo::Add;
    detail::signal<detail::CHEAP_RELEASE>(call, sig_addr, amo, signal, pe);
}

SYMHEAP_DEVICE inline void signal_in_kernel(uint64_t *sig_addr, uint64_t signal, int op, int pe) {
    signal_by(signalling(op), sig_addr, signal, pe);
}

// An atomic on a type of 2 bytes acts on the aligned 4 bytes around it.
template <class T>
SYMHEAP_DEVICE uint32_t *word_around(Routine routine, const T *half) {
    detail::Call(routine).require_aligned(half, sizeof(T));
    return reinterpret_cast<uint32_t *>(detail::address_of(half) & ~uint64_t{3});
}

template <class T>
SYMHEAP_DEVICE T fetch_half(const T *source, int pe) {
    const uint32_t word = symheap::atomic_fetch(word_around(Routine::AtomicFetch, source), pe);
    return detail::from_bits<T>(word >> detail::address_of(source) % 4 * 8);
}

template <class T>
SYMHEAP_DEVICE T swap_half(T *dest, T value, int pe) {
    uint32_t *const word = word_around(Routine::AtomicSwap, dest);
    const auto shift = unsigned(detail::address_of(dest) % 4 * 8);
    const auto bits = uint32_t(detail::to_bits(value) << shift);
    // The first pass guesses zero. If that is wrong, it has at least read the word.
    uint32_t seen = 0, expected;
    do {
        expected = seen;
        const uint32_t changed = (expected & ~(0xffffu << shift)) | bits;
        seen = symheap::atomic_compare_swap(word, expected, changed, pe);
    } while (seen != expected);
    return detail::from_bits<T>(seen >> shift);
}

SYMHEAP_DEVICE inline void exit_from_kernel(int status) {
    detail::Call(Routine::Quiet).require(false, detail::Fault::GlobalExit, uint64_t(status));
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
