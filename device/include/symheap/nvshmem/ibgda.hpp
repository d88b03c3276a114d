// The calls that DeepEP makes of its own ibgda_device.cuh, on the default context's rings.
//
// There, a PE and a number name a reliable connection of an InfiniBand NIC. DeepEP relies on its
// order: a word that is written or added to arrives after the puts that were started on it earlier,
// by any thread, with no fence. Here the two name a ring. The target applies a word's update in its
// turn, as it does a put's signal.
#pragma once

#include "../compat/nvshmem.h"

// DeepEP's own header checks this first, and could only fail later in many obscure ways.
#define NVSHMEMI_IBGDA_MIN_QP_DEPTH \
    _Pragma("GCC error \"symheap: replace ibgda_device.cuh with NVSHMEM_HOME/share/deep_ep's\"") 64

#if defined(__CUDACC__) || defined(SYMHEAP_NVSHMEM_SIMULATED_)

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

SYMHEAP_DEVICE inline detail::Call on_connection(detail::Call call, int pe, int number) {
    call.ring = detail::shared_ring(unsigned(pe) + unsigned(number));
    return call;
}

// Updates a word after the connection's puts. Release pairs with the acquire of the kernel that
// polls the word. Whether those puts were direct or by ring, it passes on what other threads did
// before they synchronized with this one.
SYMHEAP_DEVICE inline void update_in_turn(const detail::Call &call, void *word, unsigned width,
                                          detail::Amo amo, uint64_t operand, int pe) {
    const detail::Target target = call.word(word, width, pe);
    if (!detail::can_modify_directly(call.state, target)) {
        return detail::enqueue_atomic(call.queue(), target, width, amo, operand,
                                      detail::Order::release);
    }
    detail::count_direct(call.state, target.place);
    detail::apply<detail::Order::acq_rel>(target.mapped, width, amo, operand, 0);
}

// Passes on the value that a kernel has polled by a load of its own. A far PE's add is a GPU job, and
// a grid that fills the chip leaves no room for the service kernel. So the polls serve the inbox.
template <class T>
SYMHEAP_DEVICE T polled(T value) {
    detail::after_failed_poll(detail::checked_state());
    return value;
}

// Every number names a connection. DeepEP asserts that there is one for each of a GPU's experts, of
// which it allows this many, and calls a quiet for each.
struct Connections {
    static constexpr int num_rc_per_pe = 1024, num_devices_initialized = 1;

    SYMHEAP_DEVICE const Connections *operator->() const { return this; }
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem

static inline __device__ symheap::nvshmem::Connections ibgda_get_state() { return {}; }

// Every put is posted at once, so nothing here depends on the flag or on the message's index.
template <bool posts_at_once = false>
static inline __device__ void nvshmemi_ibgda_put_nbi_warp(uint64_t dest, uint64_t source,
                                                          size_t bytes, int pe, int number,
                                                          int /*lane*/, int /*message*/) {
    namespace detail = symheap::detail;
    namespace nv = symheap::nvshmem;
    const auto warp = detail::members_of(nv::warp());
    const auto call = nv::on_connection(detail::call_by(warp, nv::Routine::PutNbi), pe, number);
    // As with a NIC, the source is on the heap. One that only the proxy can reach would go by ring
    // even to a neighbour, and a direct update would overtake it.
    const char *const from = call.own(reinterpret_cast<void *>(source), bytes, 1).mapped;
    detail::put_bytes(call, warp, reinterpret_cast<void *>(dest), from, bytes, pe,
                      detail::Blocking::no);
}

static inline __device__ void nvshmemi_ibgda_rma_p(int *dest, int value, int pe, int number) {
    namespace nv = symheap::nvshmem;
    const auto call = nv::on_connection(symheap::detail::Call(nv::Routine::P), pe, number);
    nv::update_in_turn(call, dest, sizeof value, symheap::detail::Amo::Swap, unsigned(value), pe);
}

// A word that `is_local` has 8 bytes, and any other 4.
static inline __device__ void nvshmemi_ibgda_amo_nonfetch_add(void *dest, int value, int pe,
                                                              int number, bool is_local = false) {
    namespace nv = symheap::nvshmem;
    const auto call = nv::on_connection(symheap::detail::Call(nv::Routine::AtomicAdd), pe, number);
    nv::update_in_turn(call, dest, is_local ? 8 : 4, symheap::detail::Amo::Add,
                       is_local ? uint64_t(int64_t{value}) : unsigned(value),
                       is_local ? int(call.state.me) : pe);
}

static inline __device__ void nvshmemi_ibgda_quiet(int pe, int number) {
    namespace nv = symheap::nvshmem;
    nv::await_ring(nv::on_connection(symheap::detail::Call(nv::Routine::Quiet), pe, number));
    symheap::detail::system_fence();
}

// Where the caller has `pe`'s copy mapped, or 0.
static inline __device__ uint64_t nvshmemi_get_p2p_ptr(uint64_t address, int me, int pe) {
    if (pe == me) return address;
    return reinterpret_cast<uint64_t>(symheap::ptr(reinterpret_cast<void *>(address), pe));
}

#endif
