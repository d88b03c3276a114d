// NVSHMEM's regions, by which a host thread or a block asks that its operations be sent in batches.
// The proxy packs every burst anyway, so a region is only remembered, for the query.
#pragma once

#include "arguments.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

// One thread's or block's region. A block's words start with any contents, so the region is open
// only while the first holds `owner`, which is also its handle. The second holds the hints.
struct Region {
    uint64_t *words;
    uint64_t owner;

    __host__ __device__ static bool are_known(uint32_t hints) {
        return hints <= NVSHMEMX_REGION_HINT_BATCH_RMA;
    }

    __host__ __device__ int start(const nvshmemx_region_handle_t *handle,
                                  const nvshmemx_region_attrs_t *attrs) const {
        const uint32_t hints = attrs ? attrs->hints : 0;
        if (!handle || !are_known(hints) || words[0] == owner) return NVSHMEMX_ERROR_INVALID_VALUE;
        words[0] = owner, words[1] = hints;
        return NVSHMEMX_SUCCESS;
    }

    __host__ __device__ int stop(nvshmemx_region_handle_t handle) const {
        if (handle != owner || words[0] != owner) return NVSHMEMX_ERROR_INVALID_VALUE;
        words[0] = 0;
        return NVSHMEMX_SUCCESS;
    }

    __host__ __device__ int is_active(uint32_t hints, int *active) const {
        if (!active || !are_known(hints)) return NVSHMEMX_ERROR_INVALID_VALUE;
        *active = words[0] == owner && (words[1] & hints) == hints;
        return NVSHMEMX_SUCCESS;
    }
};

inline Region thread_region() {
    thread_local uint64_t words[2];
    return {words, reinterpret_cast<uintptr_t>(words)};
}

inline int start_region(nvshmemx_region_handle_t *handle, const nvshmemx_region_attrs_t *attrs) {
    const int status = thread_region().start(handle, attrs);
    if (!status) *handle = thread_region().owner;
    return status;
}

#if defined(__CUDACC__) || defined(SYMHEAP_NVSHMEM_SIMULATED_)
SYMHEAP_DEVICE inline Region block_region() {
    const unsigned index = detail::members_of(block()).block();
    return {block_words(), uint64_t{1} << 63 | grid_number() << 32 | index};
}

SYMHEAP_DEVICE inline int start_block_region(nvshmemx_region_handle_t *handle,
                                             const nvshmemx_region_attrs_t *attrs) {
    const auto members = detail::members_of(block());
    const auto start = [&] { return block_region().start(handle, attrs); };
    const int status = int(detail::from_leader(members, start));
    if (!status && handle) *handle = block_region().owner;
    members.sync();
    return status;
}

SYMHEAP_DEVICE inline int stop_block_region(nvshmemx_region_handle_t handle) {
    const auto stop = [&] { return block_region().stop(handle); };
    return int(detail::from_leader(detail::members_of(block()), stop));
}
#endif

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
