// What the device headers take from CUDA's, in terms of clang's builtins. So the bitcode holds none
// of NVIDIA's code, and any clang that Triton can read will do, whatever toolkits it supports.
#pragma once

#include <__clang_cuda_builtin_vars.h>
#include <stddef.h>
#include <stdint.h>

#define __CUDACC__
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))

#define BUILTIN __device__ inline __attribute__((always_inline))

BUILTIN void *memcpy(void *to, const void *from, size_t bytes) {
    return __builtin_memcpy(to, from, bytes);
}

BUILTIN unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
BUILTIN int __popc(unsigned bits) { return __builtin_popcount(bits); }
BUILTIN int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }
BUILTIN int clock() { return __nvvm_read_ptx_sreg_clock(); }
BUILTIN void __threadfence_system() { __nvvm_membar_sys(); }
BUILTIN void __syncwarp(unsigned lanes) { __nvvm_bar_warp_sync(lanes); }
BUILTIN void __trap() { asm volatile("trap;"); }

BUILTIN void __nanosleep(unsigned nanoseconds) {
    asm volatile("nanosleep.u32 %0;" ::"r"(nanoseconds));
}

BUILTIN size_t __cvta_generic_to_global(const void *address) {
    return size_t((__attribute__((address_space(1))) const void *)address);
}

BUILTIN unsigned __activemask() {
    unsigned lanes;
    asm volatile("activemask.b32 %0;" : "=r"(lanes));
    return lanes;
}

BUILTIN unsigned __match_any_sync(unsigned lanes, uint64_t value) {
    unsigned same;
    asm volatile("match.any.sync.b64 %0, %1, %2;" : "=r"(same) : "l"(value), "r"(lanes));
    return same;
}

BUILTIN uint64_t __shfl_sync(unsigned lanes, uint64_t value, int from) {
    const uint32_t low = __nvvm_shfl_sync_idx_i32(lanes, int(value), from, 31);
    const uint32_t high = __nvvm_shfl_sync_idx_i32(lanes, int(value >> 32), from, 31);
    return uint64_t{high} << 32 | low;
}

// Only the trap that follows it is kept. If a kernel can reach the driver's __assertfail, ptxas
// runs each of its wgmma instructions to the end before it starts the next.
#define __assert_fail(...) static_cast<void>(0)

struct __half {
    uint16_t bits;
};

struct __nv_bfloat16 {
    uint16_t bits;
};

BUILTIN __half __ushort_as_half(uint16_t bits) { return {bits}; }
BUILTIN uint16_t __half_as_ushort(__half value) { return value.bits; }

BUILTIN float __half2float(__half value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

BUILTIN __half __float2half_rn(float value) {
    __half narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    return narrow;
}

namespace cooperative_groups {

struct thread_block {
    static BUILTIN unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    static BUILTIN unsigned thread_rank() {
        return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    }
};

template <unsigned size, class Parent>
struct thread_block_tile;

}  // namespace cooperative_groups

#undef BUILTIN

// The library attaches a module through the driver, so the host code that registers one is unused.
using cudaError_t = int;
constexpr int cudaSuccess = 0, CUDART_VERSION = 0;
template <class T>
cudaError_t cudaGetSymbolAddress(void **, const T &);
const char *cudaGetErrorString(cudaError_t);
