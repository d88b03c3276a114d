// Puts a wait that lasts on show, for the host's watchdog. It comes after a platform's atomics.
#pragma once

#include "base.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// An odd turn puts a wait on show, and the next takes it off.
SYMHEAP_DEVICE inline void next_turn(Wait &wait) {
    const uint32_t turn = load<Order::relaxed, Scope::system>(&wait.turn);
    // Release pairs with the acquire in the host's `waits::read`.
    store<Order::release, Scope::system>(&wait.turn, turn + 1);
}

struct Shown {
    unsigned pauses = 0, held = WAIT_COUNT;

    // It may take one of the first `slots`.
    template <class Describe>
    SYMHEAP_DEVICE void tick(const State &state, Describe describe, unsigned slots = WAIT_COUNT) {
        if (pauses < LASTING_PAUSES || held != WAIT_COUNT) return;
        const unsigned slot = pauses / TICK_PAUSES % slots;
        // Acquire pairs with the last holder's release in `end`.
        if (exchange<Order::acquire, Scope::device>(&state.words->wait_locks[slot], 1u) != 0) return;
        held = slot;
        describe(state.waits[slot]);
        next_turn(state.waits[slot]);
    }

    SYMHEAP_DEVICE void end(const State &state) const {
        if (held == WAIT_COUNT) return;
        next_turn(state.waits[held]);
        store<Order::release, Scope::system>(&state.words->wait_locks[held], 0u);
    }
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
