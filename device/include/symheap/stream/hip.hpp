// Calls on HIP streams. Each `Family` of calls (command.hpp) has one kernel, which is compiled only
// into the program's files that make such a call.
#pragma once

#include <string>

#include "calls.hpp"
#include "interpret.hpp"

namespace symheap::detail {
inline namespace on_hip {

template <Family family>
__global__ __launch_bounds__(threads_for(family)) void interpreter(Command command) {
    interpret<family>(command, cooperative_groups::this_thread_block(), {blockIdx.x, gridDim.x});
}

struct HipStream : InOrder<HipStream> {
    hipStream_t stream;

    unsigned most_blocks() const { return MOST_GPU_BLOCKS; }

    template <Family family>
    void launch(Command command, unsigned blocks) const {
        const char *const routine = name_to_queue(command);
        void *argument = &command;
        const hipError_t status =
            hipLaunchKernel(reinterpret_cast<void *>(interpreter<family>), blocks,
                            threads_for(family), &argument, 0, stream);
        if (status == hipSuccess) return;
        const std::string reason = std::string("hipLaunchKernel failed: ") +
                                   hipGetErrorString(status) +
                                   "; use a live stream of the attached GPU";
        symheap_device_fail(routine, reason.c_str());
    }
};

}  // namespace on_hip
}  // namespace symheap::detail

namespace symheap {
inline namespace on_hip {

// HIP must be attached.
inline detail::Calls<detail::HipStream> on(hipStream_t stream) {
    return detail::Calls<detail::HipStream>({{}, stream});
}

}  // namespace on_hip
}  // namespace symheap
