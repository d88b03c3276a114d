// Puts, gets, signals, fence and quiet. Each takes an optional context first.
#pragma once

#include "../ordering.hpp"
#include "../strided.hpp"

namespace symheap {
inline namespace SYMHEAP_PLATFORM {

// Returns when `source` may be changed.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put(shmem_ctx_t ctx, T *dest, const T *source, size_t count, int pe,
                        const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Put, ctx);
    detail::put_bytes(call, members, dest, source, call.bytes_of(count, sizeof(T)), pe,
                      detail::Blocking::yes);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put(T *dest, const T *source, size_t count, int pe, const Group &group = {}) {
    symheap::put(SHMEM_CTX_DEFAULT, dest, source, count, pe, group);
}

// `source` must not change until after a quiet.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_nbi(shmem_ctx_t ctx, T *dest, const T *source, size_t count, int pe,
                            const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::PutNbi, ctx);
    detail::put_bytes(call, members, dest, source, call.bytes_of(count, sizeof(T)), pe,
                      detail::Blocking::no);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_nbi(T *dest, const T *source, size_t count, int pe,
                            const Group &group = {}) {
    symheap::put_nbi(SHMEM_CTX_DEFAULT, dest, source, count, pe, group);
}

// Returns when `dest` holds the data.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get(shmem_ctx_t ctx, T *dest, const T *source, size_t count, int pe,
                        const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Get, ctx);
    detail::get_bytes(call, members, dest, source, call.bytes_of(count, sizeof(T)), pe,
                      detail::Blocking::yes);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get(T *dest, const T *source, size_t count, int pe, const Group &group = {}) {
    symheap::get(SHMEM_CTX_DEFAULT, dest, source, count, pe, group);
}

// `dest` holds the data after a quiet.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get_nbi(shmem_ctx_t ctx, T *dest, const T *source, size_t count, int pe,
                            const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::GetNbi, ctx);
    detail::get_bytes(call, members, dest, source, call.bytes_of(count, sizeof(T)), pe,
                      detail::Blocking::no);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get_nbi(T *dest, const T *source, size_t count, int pe,
                            const Group &group = {}) {
    symheap::get_nbi(SHMEM_CTX_DEFAULT, dest, source, count, pe, group);
}

template <class T>
SYMHEAP_DEVICE void p(shmem_ctx_t ctx, T *dest, detail::Same<T> value, int pe) {
    const detail::Call call(detail::Routine::P, ctx);
    if constexpr (detail::IS_WORD<T>) {
        detail::put_word(call, dest, sizeof(T), detail::to_bits(value), pe);
    } else {
        detail::put_bytes(call, detail::Alone{}, dest, &value, sizeof(T), pe,
                          detail::Blocking::yes);
    }
}

template <class T>
SYMHEAP_DEVICE void p(T *dest, detail::Same<T> value, int pe) {
    symheap::p(SHMEM_CTX_DEFAULT, dest, value, pe);
}

template <class T>
SYMHEAP_DEVICE T g(shmem_ctx_t ctx, const T *source, int pe) {
    const detail::Call call(detail::Routine::G, ctx);
    if constexpr (detail::IS_WORD<T>) {
        return detail::from_bits<T>(detail::get_word(call, source, sizeof(T), pe));
    } else {
        T value;
        detail::get_bytes(call, detail::Alone{}, &value, source, sizeof(T), pe,
                          detail::Blocking::yes);
        return value;
    }
}

template <class T>
SYMHEAP_DEVICE T g(const T *source, int pe) {
    return symheap::g(SHMEM_CTX_DEFAULT, source, pe);
}

// The strides are in elements, and may have any sign.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void iput(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst,
                         size_t count, int pe, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Iput, ctx);
    const detail::Strided shape{sizeof(T), 1, count, dst, sst};
    detail::move_strided(call, members, detail::Op::Put, dest, source, shape, pe);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void iput(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t count,
                         int pe, const Group &group = {}) {
    symheap::iput(SHMEM_CTX_DEFAULT, dest, source, dst, sst, count, pe, group);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void iget(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst,
                         size_t count, int pe, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Iget, ctx);
    const detail::Strided shape{sizeof(T), 1, count, sst, dst};
    detail::move_strided(call, members, detail::Op::Get, source, dest, shape, pe);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void iget(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t count,
                         int pe, const Group &group = {}) {
    symheap::iget(SHMEM_CTX_DEFAULT, dest, source, dst, sst, count, pe, group);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void ibput(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst,
                          size_t bsize, size_t nblocks, int pe, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Ibput, ctx);
    const detail::Strided shape{sizeof(T), bsize, nblocks, dst, sst};
    detail::move_strided(call, members, detail::Op::Put, dest, source, shape, pe);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void ibput(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize,
                          size_t nblocks, int pe, const Group &group = {}) {
    symheap::ibput(SHMEM_CTX_DEFAULT, dest, source, dst, sst, bsize, nblocks, pe, group);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void ibget(shmem_ctx_t ctx, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst,
                          size_t bsize, size_t nblocks, int pe, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Ibget, ctx);
    const detail::Strided shape{sizeof(T), bsize, nblocks, sst, dst};
    detail::move_strided(call, members, detail::Op::Get, source, dest, shape, pe);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void ibget(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize,
                          size_t nblocks, int pe, const Group &group = {}) {
    symheap::ibget(SHMEM_CTX_DEFAULT, dest, source, dst, sst, bsize, nblocks, pe, group);
}

// A put, and then SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD on `sig_addr` once the data is there.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_signal(shmem_ctx_t ctx, T *dest, const T *source, size_t count,
                               uint64_t *sig_addr, uint64_t signal, int sig_op, int pe,
                               const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::PutSignal, ctx);
    detail::put_signal_bytes(call, members, dest, source, call.bytes_of(count, sizeof(T)), sig_addr,
                             signal, sig_op, pe, detail::Blocking::yes);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_signal(T *dest, const T *source, size_t count, uint64_t *sig_addr,
                               uint64_t signal, int sig_op, int pe, const Group &group = {}) {
    symheap::put_signal(SHMEM_CTX_DEFAULT, dest, source, count, sig_addr, signal, sig_op, pe,
                        group);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_signal_nbi(shmem_ctx_t ctx, T *dest, const T *source, size_t count,
                                   uint64_t *sig_addr, uint64_t signal, int sig_op, int pe,
                                   const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::PutSignalNbi, ctx);
    detail::put_signal_bytes(call, members, dest, source, call.bytes_of(count, sizeof(T)), sig_addr,
                             signal, sig_op, pe, detail::Blocking::no);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void put_signal_nbi(T *dest, const T *source, size_t count, uint64_t *sig_addr,
                                   uint64_t signal, int sig_op, int pe, const Group &group = {}) {
    symheap::put_signal_nbi(SHMEM_CTX_DEFAULT, dest, source, count, sig_addr, signal, sig_op, pe,
                            group);
}

// A get, and then SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD on this PE's own `local_sig` once `dest`
// holds the data. That needs no further call.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get_signal_nbi(shmem_ctx_t ctx, T *dest, const T *source, size_t count,
                                   uint64_t *local_sig, uint64_t signal, int sig_op, int pe,
                                   const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::GetSignalNbi, ctx);
    detail::get_signal_bytes(call, members, dest, source, call.bytes_of(count, sizeof(T)), local_sig,
                             signal, sig_op, pe);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void get_signal_nbi(T *dest, const T *source, size_t count, uint64_t *local_sig,
                                   uint64_t signal, int sig_op, int pe, const Group &group = {}) {
    symheap::get_signal_nbi(SHMEM_CTX_DEFAULT, dest, source, count, local_sig, signal, sig_op, pe,
                            group);
}

SYMHEAP_DEVICE inline void signal_set(shmem_ctx_t ctx, uint64_t *sig_addr, uint64_t signal,
                                      int pe) {
    const detail::Call call(detail::Routine::SignalSet, ctx);
    detail::signal(call, sig_addr, detail::Amo::Swap, signal, pe);
}

SYMHEAP_DEVICE inline void signal_set(uint64_t *sig_addr, uint64_t signal, int pe) {
    symheap::signal_set(SHMEM_CTX_DEFAULT, sig_addr, signal, pe);
}

SYMHEAP_DEVICE inline void signal_add(shmem_ctx_t ctx, uint64_t *sig_addr, uint64_t signal,
                                      int pe) {
    const detail::Call call(detail::Routine::SignalAdd, ctx);
    detail::signal(call, sig_addr, detail::Amo::Add, signal, pe);
}

SYMHEAP_DEVICE inline void signal_add(uint64_t *sig_addr, uint64_t signal, int pe) {
    symheap::signal_add(SHMEM_CTX_DEFAULT, sig_addr, signal, pe);
}

// At each PE, what kernels issued on the context before the call arrives before what follows it.
template <class Group = detail::Alone>
SYMHEAP_DEVICE void fence(shmem_ctx_t ctx, const Group &group = {}) {
    if (ctx == SHMEM_CTX_INVALID) return;
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Fence, ctx);
    detail::by_leader(members, [&] { detail::fence_rings(call.queue()); });
}

template <class Group = detail::Alone, class = std::enable_if_t<std::is_class_v<Group>>>
SYMHEAP_DEVICE void fence(const Group &group = {}) {
    symheap::fence(SHMEM_CTX_DEFAULT, group);
}

// Returns when all that kernels issued on the context before the call is complete.
template <class Group = detail::Alone>
SYMHEAP_DEVICE void quiet(shmem_ctx_t ctx, const Group &group = {}) {
    if (ctx == SHMEM_CTX_INVALID) return;
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Quiet, ctx);
    detail::by_leader(members, [&] { detail::quiet_rings(call.queue()); });
}

template <class Group = detail::Alone, class = std::enable_if_t<std::is_class_v<Group>>>
SYMHEAP_DEVICE void quiet(const Group &group = {}) {
    symheap::quiet(SHMEM_CTX_DEFAULT, group);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap
