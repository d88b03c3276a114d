// What NVSHMEM's device routines need beyond the device API.
#pragma once

#include "arguments.hpp"

// These come after types.hpp, which checks the version of C++.
#include "../device.hpp"
#include "../device/reduce_scatter.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

// Without nvcc, as in the tests on host threads, the program defines these two groups.
#ifdef __CUDACC__
__device__ inline detail::Warp warp() { return {}; }

__device__ inline auto block() { return cooperative_groups::this_thread_block(); }
#endif

template <detail::Reduction reduction, class T, class Group = detail::Alone>
SYMHEAP_DEVICE int reduce_scatter(shmem_team_t team, T *dest, const T *source, size_t count,
                                  const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, Routine(int(Routine::AndReduce) + int(reduction)));
    detail::reduce_scatter_bytes(call, members, team, dest, source, call.bytes_of(count, sizeof(T)),
                                 detail::arithmetic_of<reduction, T>());
    return 0;
}

// NVSHMEM's signal orders nothing, so its programs have made a fence of their own.
SYMHEAP_DEVICE inline void signal_in_kernel(uint64_t *sig_addr, uint64_t signal, int op, int pe) {
    const bool sets = op == SHMEM_SIGNAL_SET;
    const detail::Call call(sets ? Routine::SignalSet : Routine::SignalAdd);
    const auto amo = sets ? detail::Amo::Swap : detail::Amo::Add;
    detail::signal<detail::CHEAP_RELEASE>(call, sig_addr, amo, signal, pe);
}

SYMHEAP_DEVICE inline void exit_from_kernel(int status) {
    detail::Call(Routine::Quiet).require(false, detail::Fault::GlobalExit, uint64_t(status));
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
