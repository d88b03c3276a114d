// NVSHMEM's comparisons and signal operations, and their values in OpenSHMEM. Include it after
// <shmem.h> and <cuda_runtime.h>.
#pragma once

enum nvshmemx_cmp_type_t : int {
    NVSHMEM_CMP_EQ,
    NVSHMEM_CMP_NE,
    NVSHMEM_CMP_GT,
    NVSHMEM_CMP_LE,
    NVSHMEM_CMP_LT,
    NVSHMEM_CMP_GE
};

enum nvshmemx_signal_op_t : int { NVSHMEM_SIGNAL_SET = 9, NVSHMEM_SIGNAL_ADD };

namespace symheap::nvshmem {

__host__ __device__ constexpr bool is_comparison(int cmp) {
    return unsigned(cmp) <= unsigned(NVSHMEM_CMP_GE);
}

__host__ __device__ constexpr int our_comparison(int cmp) {
    return cmp == NVSHMEM_CMP_LE ? SHMEM_CMP_LE : cmp == NVSHMEM_CMP_GE ? SHMEM_CMP_GE : cmp + 1;
}

__host__ __device__ constexpr bool is_signal_op(int op) {
    return op == NVSHMEM_SIGNAL_SET || op == NVSHMEM_SIGNAL_ADD;
}

__host__ __device__ constexpr int our_signal_op(int op) { return op - NVSHMEM_SIGNAL_SET; }

static_assert(our_comparison(NVSHMEM_CMP_EQ) == SHMEM_CMP_EQ &&
              our_comparison(NVSHMEM_CMP_NE) == SHMEM_CMP_NE &&
              our_comparison(NVSHMEM_CMP_GT) == SHMEM_CMP_GT &&
              our_comparison(NVSHMEM_CMP_LT) == SHMEM_CMP_LT &&
              our_signal_op(NVSHMEM_SIGNAL_SET) == SHMEM_SIGNAL_SET &&
              our_signal_op(NVSHMEM_SIGNAL_ADD) == SHMEM_SIGNAL_ADD);

}  // namespace symheap::nvshmem
