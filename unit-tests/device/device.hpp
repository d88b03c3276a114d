// Where the suite's kernels run. Host threads can also stand in for CUDA's, on the test libcuda:
// they are then attached to the CUDA back end, and are the only ones that can touch device memory.
#pragma once

#include "../../examples/launch.hpp"

#if defined(__CUDACC__) || defined(__HIP__) || defined(SYCL_LANGUAGE_VERSION)

struct Device : launch::Device {
    explicit Device(bool) {}
};

#else

#include <dlfcn.h>

#include "../gpu/libcuda/test_cuda.h"

extern "C" const symheap::detail::State *symheap_device_attach_cuda(uint32_t abi);

class Device : public launch::Grid {
public:
    explicit Device(bool on_test_cuda) {
        using namespace symheap::detail;
        if (!on_test_cuda) {
            attach();
            return;
        }
        state_pointer = symheap_device_attach_cuda(ABI_VERSION);
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        run_as_kernel = reinterpret_cast<decltype(run_as_kernel)>(dlsym(driver, "test_cuda_run"));
    }

    template <class Kernel>
    void run(unsigned blocks, unsigned threads, Kernel kernel) {
        auto grid = [&] { Grid::run(blocks, threads, kernel); };
        run_as_kernel([](void *closure) { (*static_cast<decltype(grid) *>(closure))(); }, &grid);
    }

private:
    decltype(&test_cuda_run) run_as_kernel = [](void (*grid)(void *), void *with) { grid(with); };
};

#endif
