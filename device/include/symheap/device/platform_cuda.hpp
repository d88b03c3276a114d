// CUDA kernels, for sm_70 and later. See platform.hpp for what a platform supplies.
#pragma once

#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "atomics_cuda.hpp"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "symheap: kernels need independent thread scheduling; compile with -arch=sm_70 or later"
#endif

#define SYMHEAP_PLATFORM on_cuda
#define SYMHEAP_DEVICE __device__
#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
// A relocatable function would take over 100 registers, whatever its callers' launch bounds, and
// each of their threads would need as many.
#define SYMHEAP_OUTLINED __noinline__ __local_maxnreg__(32)
#else
#define SYMHEAP_OUTLINED __noinline__
#endif
#if defined(__CUDACC_RDC__) && !defined(__local_maxnreg__)
// CUDA 12 lacks that limit, but fits a static function to its callers. device.hpp has one.
#define SYMHEAP_BOUNDED static __noinline__
#endif
#ifdef __CUDACC_RDC__
// Inlined, because a relocatable function uses other registers than its caller's, and the linker
// charges the kernel for both.
#define SYMHEAP_NORETURN [[noreturn]] __attribute__((always_inline))
#else
#define SYMHEAP_NORETURN [[noreturn]] __noinline__
#endif
// Inlined, because a call would cost the kernel a stack.
#define SYMHEAP_PATH __attribute__((always_inline))
#ifdef __CUDA_ARCH__
#define SYMHEAP_ROLLED _Pragma("unroll 1")
#else
#define SYMHEAP_ROLLED
#endif

// Each module has its own copy of the state, and without -rdc each translation unit is a module.
// The name is global so that it is not mangled: the driver finds it in a module that it loaded.
#ifdef __CUDACC_RDC__
[[gnu::visibility("hidden")]] inline __constant__ symheap::detail::State symheap_state;
#else
static __constant__ symheap::detail::State symheap_state;
#endif

namespace symheap {
inline namespace on_cuda {
using half = __half;
using bfloat16 = __nv_bfloat16;
}  // namespace on_cuda
}  // namespace symheap

namespace symheap::detail {
inline namespace on_cuda {

constexpr bool INTERLEAVE_COPIES = true;
constexpr bool IN_LOCKSTEP = false;
constexpr bool IS_RELEASE_CHEAP = false;
constexpr bool IS_RELEASE_A_FENCE = true;

// One write of 16 bytes across the bus.
template <Order order>
__device__ void store_pair(uint64_t *words, uint64_t first, uint64_t second) {
    if constexpr (order == Order::relaxed) {
        asm volatile("st.relaxed.sys.v2.b64 [%0], {%1, %2};" ::"l"(words), "l"(first), "l"(second)
                     : "memory");
    } else {
        asm volatile("st.release.sys.v2.b64 [%0], {%1, %2};" ::"l"(words), "l"(first), "l"(second)
                     : "memory");
    }
}

__device__ inline void store_byte(uint8_t *byte, uint8_t value) {
    asm volatile("st.relaxed.sys.b8 [%0], %1;" ::"l"(byte), "r"(unsigned{value}) : "memory");
}

__device__ inline void system_fence() { __threadfence_system(); }

// A GPU does not cache its writes to host memory.
__device__ inline void will_write(const void *) {}

// One atomic serves the lanes that arrive together for one counter.
template <class Meanwhile>
__device__ uint64_t take_ticket(uint64_t *counter, Meanwhile meanwhile) {
    const unsigned lanes = __match_any_sync(__activemask(), reinterpret_cast<uintptr_t>(counter));
    unsigned lower;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower));
    const unsigned rank = __popc(lanes & lower);
    uint64_t first = 0;
    if (rank == 0) {
        first = fetch_add<Order::relaxed, Scope::device>(counter, uint64_t(__popc(lanes)));
    }
    meanwhile();
    return __shfl_sync(lanes, first, __ffs(lanes) - 1) + rank;
}

// Short sleeps keep many waiting warps from filling the bus with polls.
__device__ inline void pause(unsigned pauses) { __nanosleep(16 + 8 * min(pauses, 248u)); }

constexpr unsigned TICK_PAUSES = 16, LASTING_PAUSES = 1 << 15;

// Returns the same value, but nothing that was derived from it earlier is kept in registers for
// reuse.
__device__ inline unsigned opaque(unsigned value) {
    asm volatile("" : "+r"(value));
    return value;
}

__device__ inline void yield_core() {}

__device__ inline bool is_sharing_core() { return false; }

// A thread keeps no count between calls, so the clock picks one poll in 1024, or one in 16 of the
// slow ones by ring. The clock is hashed, or a loop with a steady period might never be picked.
__device__ inline bool is_sampled(const State &, bool by_ring) {
    return unsigned(clock()) * 0x9e3779b9u >> (by_ring ? 28 : 22) == 0;
}

__device__ inline float half_to_float(uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
}

__device__ inline uint16_t float_to_half(float value) {
    return __half_as_ushort(__float2half_rn(value));
}

// Threads of a warp are scheduled independently, so a plain flag will do.
using ExitFlag = bool;

// Never reached. The trap tells the assembler so, which frees the caller's registers.
[[noreturn]] __device__ inline void halted() {
    __trap();
    __builtin_unreachable();
}

__device__ inline unsigned block_index() {
    return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

__device__ inline unsigned item_index() {
    using Block = cooperative_groups::thread_block;
    return block_index() * Block::num_threads() + Block::thread_rank();
}

template <class Group>
struct Members {
    Group group;

    __device__ unsigned rank() const { return group.thread_rank(); }
    __device__ unsigned size() const { return group.size(); }
    __device__ unsigned block() const { return block_index(); }
    __device__ void sync() const { group.sync(); }

    __device__ uint64_t broadcast(uint64_t value) const {
        sync();
        if constexpr (std::is_same_v<Group, cooperative_groups::thread_block>) {
            __shared__ uint64_t shared;
            if (rank() == 0) shared = value;
            sync();
            return shared;
        } else {
            return group.shfl(value, 0);
        }
    }
};

__device__ inline auto members_of(const cooperative_groups::thread_block &block) {
    return Members<cooperative_groups::thread_block>{block};
}

template <unsigned size, class Parent>
__device__ auto members_of(const cooperative_groups::thread_block_tile<size, Parent> &tile) {
    static_assert(size <= 32, "symheap: a tile must be a warp or part of one");
    return Members<cooperative_groups::thread_block_tile<size, Parent>>{tile};
}

// The caller's warp. Unlike a tile, it may be the short one at the end of a block.
struct Warp {
    using Block = cooperative_groups::thread_block;

    __device__ unsigned rank() const { return Block::thread_rank() % 32; }
    __device__ unsigned size() const {
        return min(32u, Block::num_threads() - (Block::thread_rank() & ~31u));
    }
    __device__ unsigned block() const { return block_index(); }
    __device__ void sync() const { __syncwarp(lanes()); }
    __device__ uint64_t broadcast(uint64_t value) const {
        sync();
        return __shfl_sync(lanes(), value, 0);
    }
    __device__ unsigned lanes() const { return ~0u >> (32 - size()); }
};

__device__ inline Warp members_of(Warp warp) { return warp; }

// Four consecutive warps, for NVSHMEM's tiles and barrier, which broadcast nothing. They take the
// same hardware barrier as in NVSHMEM, which its programs leave free.
struct Warpgroup {
    using Block = cooperative_groups::thread_block;

    __device__ unsigned rank() const { return Block::thread_rank() % 128; }
    __device__ unsigned size() const { return 128; }
    __device__ unsigned block() const { return block_index(); }
    __device__ void sync() const {
        asm volatile("barrier.sync %0, 128;" ::"r"(1 + Block::thread_rank() / 128) : "memory");
    }
};

__device__ inline Warpgroup members_of(Warpgroup group) { return group; }

__device__ inline const State &checked_state() { return symheap_state; }

__device__ inline const State &state() {
    if (!symheap_state.attached) {
#ifdef __CUDA_ARCH__
        // This is what assert calls. It is called directly so that NDEBUG does not remove it.
        __assert_fail(SYMHEAP_NOT_ATTACHED, __FILE__, __LINE__, "symheap");
#endif
        halted();
    }
    return symheap_state;
}

}  // namespace on_cuda
}  // namespace symheap::detail
