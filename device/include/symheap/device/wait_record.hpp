// Records a kernel's long wait. The record is in host memory, where the hang monitor reads it
// (device/src/waits.rs). Include it after a platform's atomics.
#pragma once

#include "base.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// A record is valid while its sequence number is odd, so this publishes or withdraws it.
SYMHEAP_DEVICE inline void advance_sequence(Wait &wait) {
    const uint32_t sequence = load<Order::relaxed, Scope::system>(&wait.sequence);
    // Release pairs with the acquire in the host's `waits::read`.
    store<Order::release, Scope::system>(&wait.sequence, sequence + 1);
}

// One wait's count of pauses, and the index of the record that it holds, or `WAIT_COUNT` for none.
struct WaitRecorder {
    unsigned pauses = 0, held = WAIT_COUNT;

    // Once the wait has lasted, tries to lock one of the first `slots` records and fill it in.
    template <class Describe>
    SYMHEAP_DEVICE void tick(const State &state, Describe describe, unsigned slots = WAIT_COUNT) {
        if (pauses < LASTING_PAUSES || held != WAIT_COUNT) return;
        const unsigned slot = pauses / TICK_PAUSES % slots;
        // Acquire pairs with the last holder's release in `end`.
        if (fetch_store<Order::acquire, Scope::device>(&state.counters->wait_locks[slot], 1u) != 0) {
            return;
        }
        held = slot;
        describe(state.waits[slot]);
        advance_sequence(state.waits[slot]);
    }

    SYMHEAP_DEVICE void end(const State &state) const {
        if (held == WAIT_COUNT) return;
        advance_sequence(state.waits[held]);
        store<Order::release, Scope::system>(&state.counters->wait_locks[held], 0u);
    }
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
