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
    // The host publishes a bounded number ahead of `applied`, so this ends. Nothing is carried
    // from one pass to the next, because every wait pays for the registers that are used here.
    bool served = false;
    SYMHEAP_ROLLED
    // Acquire pairs with the host's release of `published`.
    while (load<Order::acquire, Scope::system>(&state.inbox->published) != state.words->inbox_next) {
        const AtomicOrder &order = state.inbox->orders[state.words->inbox_next % INBOX_ORDERS];
        // Release pairs with the acquire of a wait on the word, which may be a signal.
        const uint64_t old =
            apply<Order::acq_rel>(reinterpret_cast<char *>(order.address), order.width,
                                  Amo(order.amo), order.operand, order.comparand);
        state.inbox->results[state.words->inbox_next++ % INBOX_ORDERS] = old;
        served = true;
    }
    // Release pairs with the host's acquire of `applied`.
    if (served) store<Order::release, Scope::system>(&state.inbox->applied, state.words->inbox_next);
    store<Order::release, Scope::device>(&state.words->inbox_lock, 0u);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
