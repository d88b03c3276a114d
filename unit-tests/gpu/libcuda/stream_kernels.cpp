// The kernels behind the calls on streams.
#include "kernels.hpp"

// These need the macros above.
#include "../../../device/kernels/stream.cu"
#include "../../../device/kernels/transfer.cu"

TEST_CUDA_KERNEL(symheap_transfer);
TEST_CUDA_KERNEL(symheap_strided);
TEST_CUDA_KERNEL(symheap_word);
TEST_CUDA_KERNEL(symheap_wait);
TEST_CUDA_KERNEL(symheap_sync);
TEST_CUDA_KERNEL(symheap_exchange);
TEST_CUDA_KERNEL(symheap_reduce);
