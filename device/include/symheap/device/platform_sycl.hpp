// SYCL kernels. See platform.hpp for what a platform supplies.
#pragma once

#include <sycl/ext/oneapi/bfloat16.hpp>
#include <sycl/sycl.hpp>

#include "base.hpp"

#define SYMHEAP_PLATFORM on_sycl
#define SYMHEAP_DEVICE
#define SYMHEAP_OUTLINED __attribute__((noinline))
// Kernels are compiled when the program runs, so each path is compiled only once.
#define SYMHEAP_PATH __attribute__((noinline))
#define SYMHEAP_NORETURN __attribute__((noinline))
#define SYMHEAP_ROLLED _Pragma("nounroll")

namespace symheap {
inline namespace on_sycl {
using half = sycl::half;
using bfloat16 = sycl::ext::oneapi::bfloat16;
}  // namespace on_sycl
}  // namespace symheap

namespace symheap::detail {
inline namespace on_sycl {

constexpr bool INTERLEAVE_COPIES = true;
constexpr bool IN_LOCKSTEP = true;
constexpr bool IS_RELEASE_CHEAP = false;
constexpr bool IS_RELEASE_A_FENCE = false;

template <Order order>
constexpr sycl::memory_order NATIVE_ORDER = order == Order::relaxed   ? sycl::memory_order::relaxed
                                            : order == Order::acquire ? sycl::memory_order::acquire
                                            : order == Order::release ? sycl::memory_order::release
                                                                      : sycl::memory_order::acq_rel;

template <Scope scope, class Word>
using Atomic = sycl::atomic_ref<Word, sycl::memory_order::relaxed,
                                scope == Scope::block    ? sycl::memory_scope::work_group
                                : scope == Scope::device ? sycl::memory_scope::device
                                                         : sycl::memory_scope::system,
                                sycl::access::address_space::global_space>;

template <Order order, Scope scope, class Word>
Word load(const Word *word) {
    return Atomic<scope, Word>(*const_cast<Word *>(word)).load(NATIVE_ORDER<order>);
}

template <Order order, Scope scope, class Word>
void store(Word *word, Word value) {
    Atomic<scope, Word>(*word).store(value, NATIVE_ORDER<order>);
}

template <Order order, Scope scope, class Word>
Word fetch_add(Word *word, Word value) {
    return Atomic<scope, Word>(*word).fetch_add(value, NATIVE_ORDER<order>);
}

template <Order order, Scope scope, class Word>
Word fetch_store(Word *word, Word value) {
    return Atomic<scope, Word>(*word).exchange(value, NATIVE_ORDER<order>);
}

template <Order order, Scope scope, class Word>
Word fetch_and(Word *word, Word value) {
    return Atomic<scope, Word>(*word).fetch_and(value, NATIVE_ORDER<order>);
}

template <Order order, Scope scope, class Word>
Word fetch_or(Word *word, Word value) {
    return Atomic<scope, Word>(*word).fetch_or(value, NATIVE_ORDER<order>);
}

template <Order order, Scope scope, class Word>
Word fetch_xor(Word *word, Word value) {
    return Atomic<scope, Word>(*word).fetch_xor(value, NATIVE_ORDER<order>);
}

template <Order order, Scope scope, class Word>
Word compare_swap(Word *word, Word expected, Word value) {
    Atomic<scope, Word>(*word).compare_exchange_strong(expected, value, NATIVE_ORDER<order>,
                                                       sycl::memory_order::relaxed);
    return expected;
}

template <Order order>
void store_pair(uint64_t *words, uint64_t first, uint64_t second) {
    store<order, Scope::system>(words, first);
    store<Order::relaxed, Scope::system>(words + 1, second);
}

// SYCL has no atomics of one byte, and only the fence takes a plain store out of a GPU's caches.
inline void store_byte(uint8_t *byte, uint8_t value) {
    *static_cast<volatile uint8_t *>(byte) = value;
    sycl::atomic_fence(sycl::memory_order::release, sycl::memory_scope::system);
}

inline void system_fence() {
    sycl::atomic_fence(sycl::memory_order::seq_cst, sycl::memory_scope::system);
}

inline unsigned opaque(unsigned value) { return value; }

inline void will_write(const void *) {}

// SYCL cannot name the work-items that happen to be active, so each takes its own.
template <class Meanwhile>
uint64_t take_ticket(uint64_t *counter, Meanwhile meanwhile) {
    const uint64_t ticket = fetch_add<Order::relaxed, Scope::device>(counter, uint64_t{1});
    meanwhile();
    return ticket;
}

// A SYCL kernel can neither yield nor sleep, even on a CPU.
inline void pause(unsigned) {}
inline void yield_core() {}

inline bool is_sharing_core() { return false; }

// It has no clock either. `LASTING_PAUSES` polls take a CPU some 50 ms, and a GPU some seconds.
constexpr unsigned TICK_PAUSES = 64, LASTING_PAUSES = 1 << 24;

inline float half_to_float(uint16_t bits) { return sycl::bit_cast<half>(bits); }
inline uint16_t float_to_half(float value) { return sycl::bit_cast<uint16_t>(half(value)); }

// Work-items may run in lockstep, so the work of a loop's last pass must stay in the loop
// (retry.hpp). Without volatile the compiler would move it out.
using ExitFlag = volatile bool;

// It does nothing, because a compiler that runs work-items in lockstep needs every branch to
// rejoin.
inline void halted() {}

// Asking for three dimensions works for a kernel of fewer too. Any value would be correct, since
// these indices only spread callers out.
inline unsigned block_index() {
    return unsigned(sycl::ext::oneapi::this_work_item::get_nd_item<3>().get_group_linear_id());
}

inline unsigned item_index() {
    return unsigned(sycl::ext::oneapi::this_work_item::get_nd_item<3>().get_global_linear_id());
}

// A work-item has no clock and keeps nothing between calls, so blocks count their polls in shared
// counters. One poll in 1024 is picked, and every one by ring, since that may take a time slice.
inline bool is_sampled(const State &state, bool by_ring) {
    uint32_t *count = state.counters->poll_counts[block_index() % POLL_COUNTERS];
    // Racing polls may lose a count, which only puts the sample off.
    const uint32_t polls = load<Order::relaxed, Scope::device>(count) + 1;
    store<Order::relaxed, Scope::device>(count, polls);
    // The count is hashed, or a loop over several words might always be sampled at the same one.
    return by_ring || polls * 0x9e3779b9u >> 22 == 0;
}

template <class Group>
struct Members {
    Group group;

    unsigned rank() const { return unsigned(group.get_local_linear_id()); }
    unsigned size() const { return unsigned(group.get_local_linear_range()); }
    unsigned block() const { return block_index(); }
    void sync() const { sycl::group_barrier(group); }

    uint64_t broadcast(uint64_t value) const {
        // A broadcast alone does not order memory.
        sync();
        return sycl::group_broadcast(group, value);
    }
};

template <int dimensions>
Members<sycl::group<dimensions>> members_of(const sycl::group<dimensions> &group) {
    return {group};
}

inline Members<sycl::sub_group> members_of(const sycl::sub_group &group) { return {group}; }

inline sycl::ext::oneapi::experimental::device_global<const State *> state_pointer;

inline const State &checked_state() { return *state_pointer.get(); }

inline const State &state() {
    const State *known = state_pointer.get();
#ifdef __SYCL_DEVICE_ONLY__
    // This is what assert calls. It is called directly so that NDEBUG does not remove it.
    if (!known || !known->attached)
        __assert_fail(SYMHEAP_NOT_ATTACHED, __FILE__, __LINE__, "symheap");
#endif
    return *known;
}

}  // namespace on_sycl
}  // namespace symheap::detail
