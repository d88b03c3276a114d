// Calls on CUDA streams. Their kernels are the library's (device/kernels/), so this needs
// neither nvcc nor the toolkit's headers.
#pragma once

#include "calls.hpp"

struct CUstream_st;

namespace symheap::detail {

extern "C" void symheap_device_launch_cuda(const char *routine, const char *kernel,
                                           const void *argument, size_t argument_bytes,
                                           unsigned blocks, unsigned threads, void *stream);

inline namespace SYMHEAP_PLATFORM {

struct CudaStream : InOrder<CudaStream> {
    CUstream_st *stream;
    // A vendor's name for the call.
    const char *called = nullptr;

    unsigned most_blocks() const { return MOST_GPU_BLOCKS; }

    template <Family family>
    void launch(const Command &command, unsigned blocks) const {
        // The kernels' names, in the order of `Family`.
        constexpr const char *KERNELS[] = {
            "symheap_transfer", "symheap_strided",  "symheap_word",  "symheap_wait",
            "symheap_sync",     "symheap_movement", "symheap_reduce"};
        symheap_device_launch_cuda(name_to_queue(command, called), KERNELS[int(family)], &command,
                                   sizeof command, blocks, threads_for(family), stream);
    }
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail

namespace symheap {
inline namespace SYMHEAP_PLATFORM {

// CUDA must be attached. It is static because each file chooses what the null stream means.
static inline detail::Calls<detail::CudaStream> on(CUstream_st *stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    // CU_STREAM_PER_THREAD.
    if (!stream) stream = reinterpret_cast<CUstream_st *>(2);
#endif
    return detail::Calls<detail::CudaStream>({{}, stream});
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap
