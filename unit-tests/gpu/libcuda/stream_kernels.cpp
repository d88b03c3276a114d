// The kernels behind the calls on streams, and behind the host's reductions.
#include "../folds.hpp"
#include "kernels.hpp"
#include "test_cuda.h"

// These need the macros above.
#include "../../../device/kernels/stream.cu"
#include "../../../device/kernels/transfer.cu"

TEST_CUDA_KERNEL(symheap_transfer);
TEST_CUDA_KERNEL(symheap_strided);
TEST_CUDA_KERNEL(symheap_word);
TEST_CUDA_KERNEL(symheap_wait);
TEST_CUDA_KERNEL(symheap_sync);
TEST_CUDA_KERNEL(symheap_movement);
TEST_CUDA_KERNEL(symheap_reduce);

namespace {

FoldCounter &folds = *new FoldCounter;

void counted_fold(symheap::detail::FoldLaunch launch) {
    folds.count(launch, cooperative_groups::this_thread_block());
    symheap_fold(launch);
}

const bool fold_is_listed = test_cuda::add_kernel<counted_fold>("symheap_fold", counted_fold);

}  // namespace

uint64_t test_cuda_folded() { return folds.bytes(); }
