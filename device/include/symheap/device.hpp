// OpenSHMEM for kernels: CUDA, SYCL, or plain host threads, chosen by the compiler.
//
// Call symheap::attach on the host after shmem_init and before the first kernel. Mark functions
// that kernels call with SYMHEAP_DEVICE to keep them portable.
//
// Arguments are OpenSHMEM's, and counts are in elements. Where a call takes a group, every member
// makes the call with the same arguments and it acts once. The members meet on entry and on return.
#pragma once

#include <shmem.h>

#include "device/rma.hpp"
#include "device/sync.hpp"

namespace symheap::detail {

// Keeps an argument out of deduction, so that `p(&a_long, 1, pe)` compiles.
template <class T>
using Same = std::enable_if_t<std::is_trivially_copyable_v<T>, T>;

}  // namespace symheap::detail

namespace symheap {
inline namespace SYMHEAP_PLATFORM {

SYMHEAP_DEVICE inline int my_pe() { return int(detail::state().me); }

SYMHEAP_DEVICE inline int n_pes() { return int(detail::state().npes); }

// Returns when `source` may be changed.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put(T *dest, const T *source, size_t count, int pe, const Group &group = {}) {
    const detail::Call call(detail::Routine::Put);
    detail::put_bytes(call, detail::members_of(group), dest, source, call.bytes_of<T>(count), pe,
                      detail::Blocking::yes);
}

// `source` must not change until after a quiet.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_nbi(T *dest, const T *source, size_t count, int pe,
                            const Group &group = {}) {
    const detail::Call call(detail::Routine::PutNbi);
    detail::put_bytes(call, detail::members_of(group), dest, source, call.bytes_of<T>(count), pe,
                      detail::Blocking::no);
}

// Returns when `dest` holds the data.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get(T *dest, const T *source, size_t count, int pe, const Group &group = {}) {
    const detail::Call call(detail::Routine::Get);
    detail::get_bytes(call, detail::members_of(group), dest, source, call.bytes_of<T>(count), pe,
                      detail::Blocking::yes);
}

// `dest` holds the data after a quiet.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get_nbi(T *dest, const T *source, size_t count, int pe,
                            const Group &group = {}) {
    const detail::Call call(detail::Routine::GetNbi);
    detail::get_bytes(call, detail::members_of(group), dest, source, call.bytes_of<T>(count), pe,
                      detail::Blocking::no);
}

template <class T>
SYMHEAP_DEVICE void p(T *dest, detail::Same<T> value, int pe) {
    detail::put_value(dest, value, pe);
}

template <class T>
SYMHEAP_DEVICE T g(const T *source, int pe) {
    return detail::get_value(source, pe);
}

// A put, and then SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD on `sig_addr` once the data is there.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_signal(T *dest, const T *source, size_t count, uint64_t *sig_addr,
                               uint64_t signal, int sig_op, int pe, const Group &group = {}) {
    const detail::Call call(detail::Routine::PutSignal);
    detail::put_signal_bytes(call, detail::members_of(group), dest, source, call.bytes_of<T>(count),
                             sig_addr, signal, sig_op, pe, detail::Blocking::yes);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_signal_nbi(T *dest, const T *source, size_t count, uint64_t *sig_addr,
                                   uint64_t signal, int sig_op, int pe, const Group &group = {}) {
    const detail::Call call(detail::Routine::PutSignalNbi);
    detail::put_signal_bytes(call, detail::members_of(group), dest, source, call.bytes_of<T>(count),
                             sig_addr, signal, sig_op, pe, detail::Blocking::no);
}

template <class T>
SYMHEAP_DEVICE T atomic_fetch_add(T *dest, detail::Same<T> value, int pe) {
    return detail::fetch_atomic<detail::Amo::Add>(detail::Routine::AtomicFetchAdd, dest, value, T{},
                                                  pe);
}

template <class T>
SYMHEAP_DEVICE T atomic_compare_swap(T *dest, detail::Same<T> cond, detail::Same<T> value, int pe) {
    return detail::fetch_atomic<detail::Amo::CompareSwap>(detail::Routine::AtomicCompareSwap, dest,
                                                          value, cond, pe);
}

// At each PE, what this platform's kernels issued before the call arrives before what follows it.
template <class Group = detail::Alone>
SYMHEAP_DEVICE void fence(const Group &group = {}) {
    const auto members = detail::members_of(group);
    detail::by_leader(members, [&] { detail::fence_rings(detail::state(), members.block()); });
}

// Returns when all that this platform's kernels issued before the call is complete.
template <class Group = detail::Alone>
SYMHEAP_DEVICE void quiet(const Group &group = {}) {
    detail::by_leader(detail::members_of(group), [] { detail::quiet_rings(detail::state()); });
}

// `cmp` is one of SHMEM_CMP_EQ, NE, GT, GE, LT and LE.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void wait_until(const T *ivar, int cmp, detail::Same<T> value,
                               const Group &group = {}) {
    detail::wait(detail::Routine::WaitUntil, detail::members_of(group), ivar, cmp, value);
}

// Returns the value that met the condition.
template <class Group = detail::Alone>
SYMHEAP_DEVICE uint64_t signal_wait_until(const uint64_t *sig_addr, int cmp, uint64_t value,
                                          const Group &group = {}) {
    return detail::wait(detail::Routine::SignalWaitUntil, detail::members_of(group), sig_addr, cmp,
                        value);
}

// A quiet, then a meeting of all PEs. One thread or one group calls it on each PE. It pairs with
// the other PEs' kernels, never with a host's shmem_barrier_all.
template <class Group = detail::Alone>
SYMHEAP_DEVICE void barrier_all(const Group &group = {}) {
    const auto members = detail::members_of(group);
    detail::by_leader(members, [&] { detail::barrier(detail::state(), members.block()); });
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap
