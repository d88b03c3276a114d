// Builds the library's kernels for host threads. A file includes this, then a kernel's source, and
// then names each kernel with TEST_CUDA_KERNEL. A block has at most three threads.
#pragma once

#include <cstring>
#include <symheap/device/platform.hpp>

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __grid_constant__

#define TEST_CUDA_KERNEL(name) \
    static const bool name##_is_listed = test_cuda::add_kernel<name>(#name, name)

namespace test_cuda {

struct Index {
    unsigned x;
};

inline thread_local const symheap::host_block::group *own_block;

bool add_kernel(const char *name, size_t argument_bytes, void (*run)(const void *argument));

template <auto kernel, class Argument>
bool add_kernel(const char *name, void (*)(Argument)) {
    return add_kernel(name, sizeof(Argument), [](const void *bytes) {
        Argument argument;
        std::memcpy(static_cast<void *>(&argument), bytes, sizeof argument);
        kernel(argument);
    });
}

}  // namespace test_cuda

inline thread_local test_cuda::Index blockIdx, gridDim, threadIdx, blockDim;

namespace cooperative_groups {

inline symheap::host_block::group this_thread_block() { return *test_cuda::own_block; }

}  // namespace cooperative_groups
