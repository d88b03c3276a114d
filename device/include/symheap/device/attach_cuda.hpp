// The host's side of CUDA kernels: how the state reaches each module.
#pragma once

#include <list>
#include <string>

#include "platform_cuda.hpp"

namespace symheap::detail {
inline namespace on_cuda {

extern "C" const State *symheap_device_attach_cuda(uint32_t abi);

class __attribute__((visibility("default"))) Module {
public:
    explicit Module(const void *symbol) : symbol_(symbol) { symbols().push_back(symbol); }
    ~Module() { symbols().remove(symbol_); }

    static std::list<const void *> &symbols() {
        static std::list<const void *> all;
        return all;
    }

private:
    const void *symbol_;
};

static const Module this_module(&state_pointer);

inline void require(cudaError_t status, const char *call) {
    if (status == cudaSuccess) return;
    const std::string reason = std::string(call) + " failed: " + cudaGetErrorString(status) +
                               "; check that the program is built for this GPU and its driver";
    symheap_device_refuse(reason.c_str());
}

}  // namespace on_cuda
}  // namespace symheap::detail

namespace symheap {
inline namespace on_cuda {

// Call it after shmem_init and cudaSetDevice, and before the first kernel. Call it again after
// loading a shared library that has kernels.
inline void attach() {
    // This makes the device's context current. If it cannot, the library finds out why.
    cudaFree(nullptr);
    const detail::State *state = detail::symheap_device_attach_cuda(detail::ABI_VERSION);
    for (const void *symbol : detail::Module::symbols()) {
        detail::require(cudaMemcpyToSymbol(symbol, &state, sizeof state), "cudaMemcpyToSymbol");
    }
    // A copy from pageable memory may return before it has landed.
    detail::require(cudaStreamSynchronize(nullptr), "cudaStreamSynchronize");
}

}  // namespace on_cuda
}  // namespace symheap
