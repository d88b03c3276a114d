// The GPU's end of the inbox, through which the CPU asks for atomics on the GPU's memory.
#pragma once

#include "words.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Applies the published orders, unless another thread holds the lock. It never waits, and
// `state.inbox` is not null.
SYMHEAP_PATH SYMHEAP_DEVICE inline void serve_inbox(const State &state) {
    // Looking first keeps a crowd of waiters off the lock, and the lock keeps them off the bus.
    // Acquire pairs with the last holder's release below.
    if (load<Order::relaxed, Scope::device>(&state.words->inbox_lock) != 0 ||
        exchange<Order::acquire, Scope::device>(&state.words->inbox_lock, 1u) != 0) {
        return;
    }
    // Acquire pairs with the host's release of `published`.
    auto left = unsigned(load<Order::acquire, Scope::system>(&state.inbox->published) -
                         state.words->inbox_next);
    if (left != 0) {
        SYMHEAP_ROLLED
        do {
            const unsigned index = state.words->inbox_next++ % INBOX_ORDERS;
            const AtomicOrder &order = state.inbox->orders[index];
            // Release pairs with the acquire of a wait on the word, which may be a signal.
            const uint64_t old =
                apply<Order::acq_rel>(reinterpret_cast<char *>(order.address), order.width,
                                      Amo(order.amo), order.operand, order.comparand);
            state.inbox->results[index] = old;
        } while (--left != 0);
        // Release pairs with the host's acquire of `applied`.
        store<Order::release, Scope::system>(&state.inbox->applied, state.words->inbox_next);
    }
    store<Order::release, Scope::device>(&state.words->inbox_lock, 0u);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
