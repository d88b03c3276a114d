// What the platform headers build on: memory orders and scopes, and the library's entry points for
// attaching.
#pragma once

#include "layout.hpp"

namespace symheap::detail {

enum class Order { relaxed, acquire, release, acq_rel };

// Who else uses a word: the caller's block, any kernel on its device, or anyone at all.
enum class Scope { block, device, system };

// The callbacks through which the library uses the HIP runtime. Each returns null, or says why it
// failed.
struct HipCalls {
    // Allocates zeroed device memory.
    const char *(*allocate)(void **start, size_t bytes);
    const char *(*free)(void *start);
    // Copies between device memory and any host memory. It waits for the copy, and for no kernel.
    const char *(*copy)(void *dest, const void *source, size_t bytes);
    // Opens host pages to kernels, coherently and at the host's addresses.
    const char *(*pin)(void *start, size_t bytes);
    const char *(*unpin)(void *start);
    // Waits for all of the device's work.
    const char *(*drain)();
};

// These end the job with a message on failure. `abi` is the ABI_VERSION of the caller's headers.
extern "C" {
const State *symheap_device_attach_host(uint32_t abi);
const State *symheap_device_attach_hip(uint32_t abi, int device, bool native_atomics,
                                       const HipCalls *calls);
void symheap_device_refuse(const char *reason);
}

}  // namespace symheap::detail

// Without a state a kernel cannot report to the proxy, so it prints this itself.
#ifndef SYMHEAP_NOT_ATTACHED
#define SYMHEAP_NOT_ATTACHED                                                                    \
    "symheap: a kernel called the library while it was not attached; call shmem_init and then " \
    "symheap::attach before launching it"
#endif
