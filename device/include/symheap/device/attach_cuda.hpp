// The host code that attaches CUDA. Each module has its own copy of the state, so each registers
// with the library, which then writes that copy.
#pragma once

#include "platform_cuda.hpp"

namespace symheap::detail {
inline namespace on_cuda {

// Gives the device address of a module's `symheap_state`. Returns null, or says why it failed.
using Locate = const char *(*)(void **address);

extern "C" {
const State *symheap_device_attach_cuda(uint32_t abi);
void symheap_device_register_cuda(uint32_t abi, int toolkit, Locate locate);
void symheap_device_unregister_cuda(Locate locate);
}

// Without -rdc each translation unit is a module, so each has its own copy of these.
namespace {

const char *locate_state(void **address) {
    const cudaError_t status = cudaGetSymbolAddress(address, symheap_state);
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// Registers this module. The library writes its state whenever CUDA is attached, whichever file or
// call does that.
const struct Registration {
    Registration() {
        symheap_device_register_cuda(ABI_VERSION, CUDART_VERSION, locate_state);
    }
    ~Registration() { symheap_device_unregister_cuda(locate_state); }
} registration;

}  // namespace
}  // namespace on_cuda
}  // namespace symheap::detail

namespace symheap {
inline namespace on_cuda {

// Call it on every PE after shmem_init, and before the first kernel. It takes the GPU that
// cudaSetDevice chose, or else chooses one. Call it again after loading a library that has kernels;
// only the first call is collective.
inline void attach() { detail::symheap_device_attach_cuda(detail::ABI_VERSION); }

}  // namespace on_cuda
}  // namespace symheap
