// HIP kernels on AMD GPUs. See platform.hpp for what a platform supplies.
#pragma once

#include <hip/hip_runtime.h>
// These need the runtime's header first.
#include <hip/hip_bfloat16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>

#include "base.hpp"

#define SYMHEAP_PLATFORM on_hip
#define SYMHEAP_DEVICE __device__
#define SYMHEAP_OUTLINED __attribute__((noinline))
#define SYMHEAP_PATH __attribute__((noinline))
#define SYMHEAP_NORETURN __attribute__((noinline))
#define SYMHEAP_ROLLED _Pragma("nounroll")

namespace symheap {
inline namespace on_hip {
using half = __half;
using bfloat16 = hip_bfloat16;
}  // namespace on_hip
}  // namespace symheap

namespace symheap::detail {
inline namespace on_hip {

constexpr bool INTERLEAVE_COPIES = true;
constexpr bool IN_LOCKSTEP = true;
constexpr bool IS_RELEASE_CHEAP = false;
constexpr bool IS_RELEASE_A_FENCE = false;

template <Order order>
constexpr int NATIVE_ORDER = order == Order::relaxed   ? __ATOMIC_RELAXED
                             : order == Order::acquire ? __ATOMIC_ACQUIRE
                             : order == Order::release ? __ATOMIC_RELEASE
                                                       : __ATOMIC_ACQ_REL;

template <Scope scope>
constexpr int NATIVE_SCOPE = scope == Scope::block    ? __HIP_MEMORY_SCOPE_WORKGROUP
                             : scope == Scope::device ? __HIP_MEMORY_SCOPE_AGENT
                                                      : __HIP_MEMORY_SCOPE_SYSTEM;

template <Order order, Scope scope, class Word>
__device__ Word load(const Word *word) {
    return __hip_atomic_load(word, NATIVE_ORDER<order>, NATIVE_SCOPE<scope>);
}

template <Order order, Scope scope, class Word>
__device__ void store(Word *word, Word value) {
    __hip_atomic_store(word, value, NATIVE_ORDER<order>, NATIVE_SCOPE<scope>);
}

template <Order order, Scope scope, class Word>
__device__ Word fetch_store(Word *word, Word value) {
    return __hip_atomic_exchange(word, value, NATIVE_ORDER<order>, NATIVE_SCOPE<scope>);
}

template <Order order, Scope scope, class Word>
__device__ Word fetch_add(Word *word, Word value) {
    return __hip_atomic_fetch_add(word, value, NATIVE_ORDER<order>, NATIVE_SCOPE<scope>);
}

template <Order order, Scope scope, class Word>
__device__ Word fetch_and(Word *word, Word value) {
    return __hip_atomic_fetch_and(word, value, NATIVE_ORDER<order>, NATIVE_SCOPE<scope>);
}

template <Order order, Scope scope, class Word>
__device__ Word fetch_or(Word *word, Word value) {
    return __hip_atomic_fetch_or(word, value, NATIVE_ORDER<order>, NATIVE_SCOPE<scope>);
}

template <Order order, Scope scope, class Word>
__device__ Word fetch_xor(Word *word, Word value) {
    return __hip_atomic_fetch_xor(word, value, NATIVE_ORDER<order>, NATIVE_SCOPE<scope>);
}

template <Order order, Scope scope, class Word>
__device__ Word compare_swap(Word *word, Word expected, Word value) {
    __hip_atomic_compare_exchange_strong(word, &expected, value, NATIVE_ORDER<order>,
                                         __ATOMIC_RELAXED, NATIVE_SCOPE<scope>);
    return expected;
}

template <Order order>
__device__ void store_pair(uint64_t *words, uint64_t first, uint64_t second) {
    store<order, Scope::system>(words, first);
    store<Order::relaxed, Scope::system>(words + 1, second);
}

__device__ inline void store_byte(uint8_t *byte, uint8_t value) {
    store<Order::relaxed, Scope::system>(byte, value);
}

__device__ inline void system_fence() { __threadfence_system(); }

__device__ inline unsigned opaque(unsigned value) { return value; }

__device__ inline void will_write(const void *) {}

template <class Meanwhile>
__device__ uint64_t take_ticket(uint64_t *counter, Meanwhile meanwhile) {
    const uint64_t ticket = fetch_add<Order::relaxed, Scope::device>(counter, uint64_t{1});
    meanwhile();
    return ticket;
}

// The argument of a sleep is a constant, in units of 64 cycles.
__device__ inline void pause(unsigned pauses) {
    if (pauses < 256) {
        __builtin_amdgcn_s_sleep(2);
    } else {
        __builtin_amdgcn_s_sleep(48);
    }
}

constexpr unsigned TICK_PAUSES = 16, LASTING_PAUSES = 1 << 15;

__device__ inline void yield_core() {}

__device__ inline bool is_sharing_core() { return false; }

// A thread keeps no count between calls, so the clock picks one poll in 1024, or one in 16 of the
// slow ones by ring. The clock is hashed, or a loop with a steady period might never be picked.
__device__ inline bool is_sampled(const State &, bool by_ring) {
    return unsigned(clock()) * 0x9e3779b9u >> (by_ring ? 28 : 22) == 0;
}

__device__ inline float half_to_float(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }

__device__ inline uint16_t float_to_half(float value) {
    return __builtin_bit_cast(uint16_t, _Float16(value));
}

// A wavefront runs in lockstep, so the work of a loop's last pass must stay in the loop
// (retry.hpp). Without volatile the compiler would move it out.
using ExitFlag = volatile bool;

// It does nothing, because in lockstep every branch must rejoin.
__device__ inline void halted() {}

__device__ inline unsigned block_index() {
    return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

__device__ inline unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }

__device__ inline unsigned block_rank() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

__device__ inline unsigned item_index() { return block_index() * block_size() + block_rank(); }

struct BlockMembers {
    __device__ unsigned rank() const { return block_rank(); }
    __device__ unsigned size() const { return block_size(); }
    __device__ unsigned block() const { return block_index(); }
    __device__ void sync() const { __syncthreads(); }

    __attribute__((always_inline)) __device__ uint64_t broadcast(uint64_t value) const {
        __shared__ uint64_t shared;
        sync();
        if (rank() == 0) shared = value;
        sync();
        return shared;
    }
};

struct WaveMembers {
    __device__ unsigned rank() const { return __lane_id(); }
    __device__ unsigned size() const { return __AMDGCN_WAVEFRONT_SIZE; }
    __device__ unsigned block() const { return block_index(); }

    __device__ void sync() const {
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
        __builtin_amdgcn_wave_barrier();
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    }

    __device__ uint64_t broadcast(uint64_t value) const {
        sync();
        return __shfl(value, 0);
    }
};

__device__ inline BlockMembers members_of(const cooperative_groups::thread_block &) { return {}; }

template <unsigned size, class Parent>
__device__ WaveMembers members_of(const cooperative_groups::thread_block_tile<size, Parent> &) {
    // A smaller tile could hold tickets while a sibling tile waited for them.
    static_assert(size == __AMDGCN_WAVEFRONT_SIZE, "symheap: a tile must be a whole wavefront");
    return {};
}

// Without -fgpu-rdc each translation unit is a module of its own. So each has a pointer of its
// own, which attach sets.
static __constant__ const State *state_pointer;

__device__ inline const State &checked_state() { return *state_pointer; }

__device__ inline const State &state() {
    if (!state_pointer || !state_pointer->attached) {
        // This is what assert calls. It is called directly so that NDEBUG does not remove it.
        __assert_fail(SYMHEAP_NOT_ATTACHED, __FILE__, __LINE__, "symheap");
    }
    return *state_pointer;
}

}  // namespace on_hip
}  // namespace symheap::detail
