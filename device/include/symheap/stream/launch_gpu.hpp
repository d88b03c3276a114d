// Collective launch on CUDA and HIP streams, whose runtimes differ here only in their names.
#pragma once

#include <algorithm>
#include <utility>

#include "../device/platform.hpp"
#include "residency.hpp"

#ifdef __HIP__
#define SYMHEAP_GPU(name) hip##name
#define SYMHEAP_PROCESSORS hipDeviceAttributeMultiprocessorCount
#else
#define SYMHEAP_GPU(name) cuda##name
#define SYMHEAP_PROCESSORS cudaDevAttrMultiProcessorCount
#endif

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

using GpuStatus = SYMHEAP_GPU(Error_t);
using GpuStream = SYMHEAP_GPU(Stream_t);

inline uint64_t volume_of(dim3 shape) {
    const uint64_t area = uint64_t{shape.x} * shape.y;
    return shape.z != 0 && area > UINT64_MAX / shape.z ? UINT64_MAX : area * shape.z;
}

// Prints the runtime's error, if there is one, and returns the status.
inline GpuStatus warn_on_error(const char *routine, GpuStatus status) {
    if (status == SYMHEAP_GPU(Success)) return status;
    const std::string reason = std::string("the GPU's runtime says '") +
                               SYMHEAP_GPU(GetErrorString)(status) +
                               "'; check the kernel, its block and the stream";
    symheap_device_warn(routine, reason.c_str());
    return status;
}

// How many of a kernel's blocks the GPU holds at once.
struct Resident {
    unsigned all = 0;
    // How many it holds with one multiprocessor left free. A wait on another stream may occupy that
    // one, and may be waiting for this very grid, which starts only when all of it has room.
    unsigned beside_a_wait = 0;
};

// Leaves `blocks` as zeros if the kernel cannot have such a block.
inline GpuStatus count_resident(const void *kernel, dim3 block, size_t shared_bytes,
                                Resident &blocks) {
    const uint64_t threads = volume_of(block);
    int device = 0, processors = 0, each = 0;
    SYMHEAP_GPU(FuncAttributes) limits{};
    GpuStatus status = SYMHEAP_GPU(FuncGetAttributes)(&limits, kernel);
    if (status || threads == 0 || threads > uint64_t(limits.maxThreadsPerBlock)) return status;
    if ((status = SYMHEAP_GPU(GetDevice)(&device))) return status;
    if ((status = SYMHEAP_GPU(DeviceGetAttribute)(&processors, SYMHEAP_PROCESSORS, device))) {
        return status;
    }
    status = SYMHEAP_GPU(OccupancyMaxActiveBlocksPerMultiprocessor)(&each, kernel, int(threads),
                                                                    shared_bytes);
    if (!status) blocks = {unsigned(processors * each), unsigned(std::max(processors - 1, 1) * each)};
    return status;
}

// Checks that all of a grid's blocks can be resident. A grid of no blocks gets the `largest`.
inline GpuStatus fit_grid(const char *routine, const void *kernel, dim3 &grid, dim3 block,
                          size_t shared_bytes, unsigned Resident::*largest) {
    Resident blocks;
    if (const GpuStatus status = count_resident(kernel, block, shared_bytes, blocks)) {
        return warn_on_error(routine, status);
    }
    if (!refusal_of(volume_of(grid), volume_of(block), blocks.all, routine).empty()) {
        return SYMHEAP_GPU(ErrorCooperativeLaunchTooLarge);
    }
    if (volume_of(grid) == 0) grid = dim3(blocks.*largest);
    return SYMHEAP_GPU(Success);
}

// The launch is cooperative, so the driver also starts all of the blocks together.
inline GpuStatus launch_resident(const char *routine, GpuStream stream, const void *kernel,
                                 dim3 grid, dim3 block, size_t shared_bytes, void **arguments,
                                 unsigned Resident::*largest) {
    if (const GpuStatus status = fit_grid(routine, kernel, grid, block, shared_bytes, largest)) {
        return status;
    }
    return warn_on_error(routine, SYMHEAP_GPU(LaunchCooperativeKernel)(
                                      kernel, grid, block, arguments, shared_bytes, stream));
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail

namespace symheap {
inline namespace SYMHEAP_PLATFORM {

// The most such blocks that can be resident together on the current GPU, beside a wait on another
// stream; or 0 if none can.
template <class... Parameters>
unsigned largest_grid(detail::GpuStream, void (*kernel)(Parameters...), dim3 block,
                      size_t shared_bytes = 0) {
    detail::Resident blocks;
    const void *const entry = reinterpret_cast<const void *>(kernel);
    (void)detail::warn_on_error("symheap::largest_grid",
                                detail::count_resident(entry, block, shared_bytes, blocks));
    return blocks.beside_a_wait;
}

// Queues `kernel(arguments...)`. A grid of no blocks is the largest, along x. On failure this says
// why, launches nothing, and returns the runtime's error.
template <class... Parameters, class... Arguments>
[[nodiscard]] detail::GpuStatus collective_launch(detail::GpuStream stream,
                                                  void (*kernel)(Parameters...), dim3 grid,
                                                  dim3 block, size_t shared_bytes = 0,
                                                  Arguments &&...arguments) {
    static_assert(
        sizeof...(Arguments) == sizeof...(Parameters),
        "symheap: give the bytes of shared memory, and then each of the kernel's arguments");
    const auto launch = [&](Parameters... converted) {
        void *addresses[] = {&converted..., nullptr};
        return detail::launch_resident(detail::COLLECTIVE_LAUNCH, stream,
                                       reinterpret_cast<const void *>(kernel), grid, block,
                                       shared_bytes, addresses, &detail::Resident::beside_a_wait);
    };
    return launch(std::forward<Arguments>(arguments)...);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap

#undef SYMHEAP_GPU
#undef SYMHEAP_PROCESSORS
