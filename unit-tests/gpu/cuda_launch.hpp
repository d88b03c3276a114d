// The device suite's launcher on the test libcuda: its kernels are host threads that are attached
// to the CUDA back end, and are the only ones that can touch device memory.
#pragma once

#define Device HostThreads
#include "../../examples/launch.hpp"
#undef Device
#include "libcuda/test_cuda.h"

extern "C" const symheap::detail::State *symheap_device_attach_cuda(uint32_t abi);

namespace launch {

struct Device : Grid {
    Device() {
        using namespace symheap::detail;
        state_pointer = symheap_device_attach_cuda(ABI_VERSION);
    }

    template <class Kernel>
    void run(unsigned blocks, unsigned threads, Kernel kernel) {
        auto grid = [&] { Grid::run(blocks, threads, kernel); };
        test_cuda_run([](void *closure) { (*static_cast<decltype(grid) *>(closure))(); }, &grid);
    }
};

}  // namespace launch
