// What the platform headers build on: the orderings, and the library's entry points.
#pragma once

#include "layout.hpp"

namespace symheap::detail {

enum class Order { relaxed, acquire, release, acq_rel };

// Who else uses a word: the caller's block, any kernel on its device, or anyone at all.
enum class Scope { block, device, system };

// These end the job with a message on failure. `abi` is the ABI_VERSION of the caller's headers.
extern "C" {
const State *symheap_device_attach_host(uint32_t abi);
const State *symheap_device_attach_sycl(uint32_t abi, uint64_t device, bool native_atomics,
                                        void (*drain)());
const State *symheap_device_attach_cuda(uint32_t abi);
void symheap_device_refuse(const char *reason);
}

}  // namespace symheap::detail

// With no state there is no ring to report through, so the kernel prints this itself.
#define SYMHEAP_NOT_ATTACHED                                                                    \
    "symheap: a kernel called the library while it was not attached; call shmem_init and then " \
    "symheap::attach before launching it"
