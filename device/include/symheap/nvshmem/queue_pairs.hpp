// NVSHMEM's queue pairs. Each is one of the default context's rings, so its quiet waits for that
// ring alone, while nvshmem_quiet and the barriers cover them all, as they do in NVSHMEM.
#pragma once

#include "transfers.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

// The predefined handles name no ring. With them a call takes its block's, as a plain call does.
SYMHEAP_DEVICE inline bool is_created(nvshmemx_qp_handle_t qp) {
    return qp > NVSHMEMX_QP_DEFAULT && qp != NVSHMEMX_QP_ANY;
}

SYMHEAP_DEVICE inline detail::Call on_pair(detail::Call call, nvshmemx_qp_handle_t qp) {
    call.require(qp >= 0, detail::Fault::NoSuchQueuePair, uint64_t(qp));
    if (is_created(qp)) call.ring = detail::shared_ring(unsigned(qp));
    return call;
}

template <Routine routine, class T, class Group = detail::Alone>
SYMHEAP_DEVICE void qp_transfer(T *dest, const T *source, size_t count, uint64_t *sig_addr,
                                uint64_t signal, int sig_op, int pe, nvshmemx_qp_handle_t qp,
                                const Group &group = {}) {
    const auto members = detail::members_of(group);
    carry_out<routine>(on_pair(detail::call_by(members, routine), qp), members,
                       {dest, source, count, sizeof(T), pe, sig_op, sig_addr, signal});
}

template <Routine routine, class T, class Group = detail::Alone>
SYMHEAP_DEVICE void qp_transfer(T *dest, const T *source, size_t count, int pe,
                                nvshmemx_qp_handle_t qp, const Group &group = {}) {
    qp_transfer<routine>(dest, source, count, nullptr, 0, 0, pe, qp, group);
}

template <class T>
SYMHEAP_DEVICE void qp_p(T *dest, T value, int pe, nvshmemx_qp_handle_t qp) {
    const auto call = on_pair(detail::Call(Routine::P), qp);
    detail::put_word(call, dest, sizeof(T), detail::to_bits(value), pe);
}

template <class T>
SYMHEAP_DEVICE T qp_g(const T *source, int pe, nvshmemx_qp_handle_t qp) {
    const auto call = on_pair(detail::Call(Routine::G), qp);
    return detail::from_bits<T>(detail::get_word(call, source, sizeof(T), pe));
}

SYMHEAP_DEVICE inline void qp_signal(uint64_t *sig_addr, uint64_t signal, int op, int pe,
                                     nvshmemx_qp_handle_t qp) {
    signal_by(on_pair(signalling(op), qp), sig_addr, signal, pe);
}

// Checks the arguments of a quiet or a fence, and returns whether they name only created pairs.
// A ring serves every PE, so `pe` narrows nothing.
SYMHEAP_DEVICE inline bool are_created(const detail::Call &call, int pe,
                                       const nvshmemx_qp_handle_t *pairs, int count) {
    if (pe != NVSHMEMX_PE_ALL) call.translate(pe);
    if (!pairs || count == NVSHMEMX_QP_ALL) return false;
    bool all = true;
    for (int index = 0; index < count; ++index) {
        on_pair(call, pairs[index]);
        all = all && is_created(pairs[index]);
    }
    return all;
}

SYMHEAP_DEVICE inline void await_ring(const detail::Call &call) {
    call.queue().await_completed(call.queue().end());
}

template <class Group = detail::Alone>
SYMHEAP_DEVICE void qp_quiet(int pe, const nvshmemx_qp_handle_t *pairs, int count,
                             const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, Routine::Quiet);
    if (!are_created(call, pe, pairs, count)) return symheap::quiet(group);
    detail::by_leader(members, [&] {
        for (int index = 0; index < count; ++index) await_ring(on_pair(call, pairs[index]));
        detail::system_fence();
    });
}

// The rings share a lane, and a fence acts on the lane. So it orders all of the pairs.
template <class Group = detail::Alone>
SYMHEAP_DEVICE void qp_fence(int pe, const nvshmemx_qp_handle_t *pairs, int count,
                             const Group &group = {}) {
    are_created(detail::call_by(detail::members_of(group), Routine::Fence), pe, pairs, count);
    symheap::fence(group);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
