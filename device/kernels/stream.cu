// The kernels behind all other calls on streams than those of transfer.cu, and the one behind the
// host's reductions of GPU memory, which shares their loops.
#include <symheap/device/platform.hpp>

// The driver compiles this file's PTX at attach. Sharing each path makes that several times
// quicker.
#ifdef __CUDACC__
#undef SYMHEAP_PATH
#define SYMHEAP_PATH __noinline__
#endif

#include <symheap/device/fold.hpp>

#include "interpreter.hpp"

INTERPRETER(strided)
INTERPRETER(word)
INTERPRETER(wait)
INTERPRETER(sync)
INTERPRETER(movement)
INTERPRETER(reduce)

extern "C" __global__ void __launch_bounds__(symheap::detail::FOLD_THREADS)
    symheap_fold(symheap::detail::FoldLaunch launch) {
    symheap::detail::run_fold(launch, cooperative_groups::this_thread_block(), blockIdx.x);
}
