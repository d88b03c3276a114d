// What NVSHMEM's calls on streams need beyond symheap::on, and its collective launch.
#pragma once

#include "setup.hpp"

// These need the CUDA runtime's header, which setup.hpp includes.
#include <algorithm>
#include <vector>

#include "../stream/cuda.hpp"
#include "../stream/launch_gpu.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

// As symheap::on, and static for the same reason. With `scatters`, its reductions are
// reduce-scatters.
template <bool scatters = false>
static inline auto on(const char *routine, cudaStream_t stream) {
    bind(routine);
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (!stream) stream = cudaStreamPerThread;
#endif
    return detail::Calls<detail::CudaStream, scatters>({{}, stream, routine});
}

// `synchronize` comes from the calling file, since each file chooses what the null stream means.
inline void await_stream(const char *routine, cudaStream_t stream,
                         cudaError_t (*synchronize)(cudaStream_t)) {
    cudaError_t status;
    detail::block_in(routine, detail::Awaited::queued, [&] { status = synchronize(stream); });
    if (status) {
        fail(routine, std::string("cannot wait for the stream: ") + cudaGetErrorString(status) +
                          "; in a graph's capture, use a get");
    }
}

// It returns the value, so it waits for the stream.
template <class T>
static inline T g(const char *routine, cudaStream_t stream, const T *source, int pe) {
    await_stream(routine, stream, cudaStreamSynchronize);
    T value;
    named::getmem(routine, &value, source, sizeof value, pe);
    return value;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem

inline int nvshmemx_collective_launch(const void *func, dim3 gridDims, dim3 blockDims, void **args,
                                      size_t sharedMem, cudaStream_t stream) {
    symheap::nvshmem::bind(__func__);
    return symheap::detail::launch_resident(__func__, stream, func, gridDims, blockDims, sharedMem,
                                            args, &symheap::detail::Resident::all)
               ? NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED
               : NVSHMEMX_SUCCESS;
}

struct nvshmemx_collective_launch_attr_t {
    cudaLaunchConfig_t cuda_config;
};

inline int nvshmemx_collective_launch_attr(const nvshmemx_collective_launch_attr_t *attr,
                                           const void *func, void **args) {
    namespace detail = symheap::detail;
    cudaLaunchConfig_t config = symheap::nvshmem::not_null(__func__, attr, "attr")->cuda_config;
    symheap::nvshmem::bind(__func__);
    // The launch is cooperative unless the program says whether it is.
    std::vector<cudaLaunchAttribute> all(config.attrs, config.attrs + config.numAttrs);
    const auto says = [](const auto &one) { return one.id == cudaLaunchAttributeCooperative; };
    if (std::none_of(all.begin(), all.end(), says)) {
        all.emplace_back().id = cudaLaunchAttributeCooperative;
        all.back().val.cooperative = 1;
    }
    config.attrs = all.data(), config.numAttrs = unsigned(all.size());
    const bool failed =
        detail::fit_grid(__func__, func, config.gridDim, config.blockDim, config.dynamicSmemBytes,
                         &detail::Resident::all) ||
        detail::warn_on_error(__func__, cudaLaunchKernelExC(&config, func, args));
    return failed ? NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED : NVSHMEMX_SUCCESS;
}

inline int nvshmemx_collective_launch_query_gridsize(const void *func, dim3 blockDims, void **,
                                                     size_t sharedMem, int *gridsize) {
    namespace detail = symheap::detail;
    symheap::nvshmem::not_null(__func__, gridsize, "gridsize");
    symheap::nvshmem::bind(__func__);
    detail::Resident blocks;
    const auto status = detail::count_resident(func, blockDims, sharedMem, blocks);
    *gridsize = int(blocks.all);
    return detail::warn_on_error(__func__, status) ? NVSHMEMX_ERROR_INTERNAL : NVSHMEMX_SUCCESS;
}
