// One thread's puts and gets of arrays. Each is thousands of lines of PTX, and a file with many calls
// would take minutes to compile if they were inlined. So all calls of a kind share one function.
#pragma once

#include "kernels.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

struct Transfer {
    void *dest;
    const void *source;
    size_t count, size;
    int pe, sig_op;
    uint64_t *sig_addr, signal;
};

template <Routine routine, class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void carry_out(const detail::Call &call, const Group &group,
                                                  const Transfer &what) {
    constexpr auto blocking = detail::Blocking(routine == Routine::Put || routine == Routine::Get ||
                                               routine == Routine::PutSignal);
    const size_t bytes = call.bytes_of(what.count, what.size);
    if constexpr (routine == Routine::Put || routine == Routine::PutNbi) {
        detail::put_bytes(call, group, what.dest, what.source, bytes, what.pe, blocking);
    } else if constexpr (routine == Routine::Get || routine == Routine::GetNbi) {
        detail::get_bytes(call, group, what.dest, what.source, bytes, what.pe, blocking);
    } else {
        detail::put_signal_bytes(call, group, what.dest, what.source, bytes, what.sig_addr,
                                 what.signal, what.sig_op, what.pe, blocking);
    }
}

// Static, because ptxas fits a function to its callers' launch bounds only if it sees them all.
template <Routine routine>
static __attribute__((noinline)) SYMHEAP_DEVICE void carry_out_alone(Transfer what) {
    carry_out<routine>(detail::Call(routine), detail::Alone{}, what);
}

#ifdef __CUDACC_RDC__
// Never launched. With no bounds among its callers the function would take about 100 registers, and
// a block of 1,024 threads could not start.
template <Routine routine>
static __global__ void __launch_bounds__(1024) bounded_caller(Transfer what) {
    carry_out_alone<routine>(what);
}
#endif

template <Routine routine, class T>
SYMHEAP_DEVICE void transfer(T *dest, const T *source, size_t count, uint64_t *sig_addr,
                             uint64_t signal, int sig_op, int pe) {
#ifdef __CUDACC_RDC__
    static_cast<void>(&bounded_caller<routine>);
#endif
    carry_out_alone<routine>({dest, source, count, sizeof(T), pe, sig_op, sig_addr, signal});
}

template <Routine routine, class T>
SYMHEAP_DEVICE void transfer(T *dest, const T *source, size_t count, int pe) {
    transfer<routine>(dest, source, count, nullptr, 0, 0, pe);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
