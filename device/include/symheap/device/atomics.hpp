// Atomics and signals, by either route.
#pragma once

#include "call.hpp"
#include "cells.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

SYMHEAP_DEVICE inline bool can_modify_directly(const Target &target) {
    return target.mapped && target.place.space->native_atomics;
}

template <Amo amo, class T>
SYMHEAP_DEVICE T fetch_atomic(Routine routine, T *dest, T value, T expected, int pe) {
    static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                  "symheap: atomics act on integers of 4 or 8 bytes");
    using Word = Bits<T>;
    const Call call(routine);
    const Target target = call.word(dest, pe);
    if (can_modify_directly(target)) {
        count_direct(call.state);
        Word *word = reinterpret_cast<Word *>(target.mapped);
        // Acquire and release, as by ring, so that a lock made of these protects its data.
        if constexpr (amo == Amo::Add) {
            return T(fetch_add<Order::acq_rel, Scope::system>(word, Word(value)));
        } else {
            static_assert(amo == Amo::CompareSwap);
            return T(
                compare_swap<Order::acq_rel, Scope::system>(word, Word(expected), Word(value)));
        }
    }
    return T(fetch_word<Word>(call.state, [&](Entry &entry, unsigned cell) {
        target.describe(entry, Op::FetchAtomic, 0, sizeof(T), Local::Cell, cell);
        entry.descriptor.amo = static_cast<uint8_t>(amo);
        entry.payload[0] = Word(value);
        entry.payload[1] = Word(expected);
    }));
}

// Sets (Amo::Swap) or adds to a signal, after the caller's direct stores and its entries in
// `queue`. Clear `target.mapped` if such entries must come first. Returns whether it went directly.
SYMHEAP_DEVICE inline bool send_signal(const Queue &queue, const Target &target, Amo amo,
                                       uint64_t value) {
    uint64_t *word = reinterpret_cast<uint64_t *>(target.mapped);
    // Each release pairs with the acquire in the target's `wait_for`. By ring, the stamp is the
    // release, and the proxy passes it on.
    if (amo == Amo::Swap && word) {
        store<Order::release, Scope::system>(word, value);
        return true;
    }
    if (can_modify_directly(target)) {
        fetch_add<Order::release, Scope::system>(word, value);
        return true;
    }
    Entry entry{};
    target.describe(entry, Op::Atomic, 0, sizeof value);
    entry.descriptor.amo = static_cast<uint8_t>(amo);
    entry.payload[0] = value;
    queue.enqueue(entry);
    return false;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
