// OpenSHMEM for kernels: CUDA, HIP, SYCL, or plain host threads, chosen by the compiler.
//
// Call symheap::attach on the host after shmem_init and before the first kernel. Mark functions
// that kernels call with SYMHEAP_DEVICE to keep them portable.
//
// Arguments are OpenSHMEM's, and counts are in elements. A *group* is some threads of one block,
// such as a warp. Where a call takes a group, every member makes the call with the same arguments
// and it acts once. The members synchronize on entry and on return. The group's *leader* is its
// thread of rank 0.
//
// device/api/ declares the calls. The rest of device/ implements them, on bytes: start at rma.hpp.
// Kernels find everything from the *state* (`State`, in layout.hpp), which attach gives them.
#pragma once

#include "device/api/atomics.hpp"
#include "device/api/collectives.hpp"
#include "device/api/queries.hpp"
#include "device/api/rma.hpp"
#include "device/api/waits.hpp"
#include "device/fold.hpp"

#if defined(__CUDACC_RDC__) && !defined(__local_maxnreg__)
namespace symheap::detail {
// Never launched. Its bounds keep the SYMHEAP_BOUNDED functions within a full block's registers.
static __global__ void __launch_bounds__(1024) bounded_caller(int *word) {
    symheap::sync_all();
    *word = symheap::g(word, 0);
}
}  // namespace symheap::detail
#endif
