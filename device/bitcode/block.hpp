// The group of the bitcode's calls: a whole block, which to Triton is one program.
//
// Unlike CUDA's `thread_block` it has no shared memory. A static variable there would come before
// Triton's own buffers, whose swizzled layouts count on starting at a multiple of 1,024 bytes.
#pragma once

#include <symheap/device/platform.hpp>

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

#ifdef __CUDACC__
__device__ inline unsigned thread_rank() { return cooperative_groups::thread_block::thread_rank(); }
__device__ inline unsigned thread_count() {
    return cooperative_groups::thread_block::num_threads();
}
__device__ inline unsigned own_block() { return block_index(); }

// Barrier 0 is the one that Triton uses for all of a program's threads. These instructions are not
// `.aligned`, as Triton's are, because a leader comes to them later than its warp.
__device__ inline void sync_threads() { asm volatile("barrier.sync 0;" ::: "memory"); }

// As `sync_threads`, and returns how many threads voted true.
__device__ inline unsigned count_votes(bool vote) {
    unsigned count;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.popc.u32 %0, 0, p; }"
                 : "=r"(count)
                 : "r"(unsigned{vote})
                 : "memory");
    return count;
}

// The `value` of the first thread of the caller's warp.
__device__ inline uint64_t from_first_lane(uint64_t value) {
    return __shfl_sync(Warp{}.lanes(), value, 0);
}
#else
// On host threads the program defines these: see alone.cpp.
unsigned thread_rank();
unsigned thread_count();
unsigned own_block();
void sync_threads();
unsigned count_votes(bool vote);
uint64_t from_first_lane(uint64_t value);
#endif

struct Block {
    SYMHEAP_DEVICE unsigned rank() const { return thread_rank(); }
    SYMHEAP_DEVICE unsigned size() const { return thread_count(); }
    SYMHEAP_DEVICE unsigned block() const { return own_block(); }
    SYMHEAP_DEVICE void sync() const { sync_threads(); }

    // The first warp spells out the value from its low end. Each digit is the number of its threads
    // that vote, and a vote of `base` ends it. So a value below 32 takes two barriers.
    SYMHEAP_DEVICE uint64_t broadcast(uint64_t value) const {
        if (size() == 1) return value;
        const unsigned bits = 31 - __builtin_clz(unsigned(least(size(), 32))), base = 1u << bits;
        uint64_t rest = from_first_lane(value), heard = 0;
        SYMHEAP_ROLLED
        for (unsigned shift = 0;; shift += bits, rest >>= bits) {
            const unsigned digit =
                count_votes(rank() < (rest ? unsigned(rest) & (base - 1) : base));
            if (digit == base) return heard;
            heard |= uint64_t{digit} << shift;
        }
    }
};

SYMHEAP_DEVICE inline Block members_of(Block block) { return block; }

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail

// The calls find a group's `members_of` only if it comes first.
#include <symheap/device.hpp>
#include <symheap/device/vendor.hpp>

#define SYMHEAP_ENTRY extern "C" __attribute__((visibility("default"))) SYMHEAP_DEVICE
