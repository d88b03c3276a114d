// The one loop that every wait shares.
#pragma once

#include "inbox.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Repeats `attempt` until it returns true. What the attempt does on success happens inside the
// loop: in lockstep, code after a loop waits for every sibling to leave it, and a sibling may be
// waiting for that very code.
//
// On a slow tick it serves the inbox, since the program's grid may leave no room for the service
// kernel, and calls `tick(pauses so far)`.
template <class Attempt, class Tick>
SYMHEAP_DEVICE void retry(const State &state, Attempt attempt, Tick tick) {
    unsigned pauses = 0;
    ExitFlag done = false;
    SYMHEAP_ROLLED
    do {
        if (attempt()) {
            done = true;
        } else {
            pause(pauses);
            if (++pauses % TICK_PAUSES == 0) {
                if (state.inbox) serve_inbox(state);
                tick(pauses);
            }
        }
    } while (!done);
}

template <class Attempt>
SYMHEAP_DEVICE void retry(const State &state, Attempt attempt) {
    retry(state, attempt, [](unsigned) {});
}

// The leader repeats `attempt` until it gives something other than 0, and then every member calls
// `use` with that. A caller that is alone may have siblings in lockstep, so it stays in the loop.
template <class Group, class Attempt, class Use>
SYMHEAP_DEVICE void when_granted(const State &state, const Group &group, Attempt attempt, Use use) {
    uint64_t grant = 0;
    if constexpr (std::is_same_v<Group, Alone>) {
        retry(state, [&] {
            grant = attempt();
            if (grant != 0) use(grant);
            return grant != 0;
        });
    } else {
        if (group.rank() == 0) retry(state, [&] { return (grant = attempt()) != 0; });
        use(group.broadcast(grant));
        // Where members run one after another, the leader's next wait may need their part of this.
        group.sync();
    }
}

// An odd turn puts a wait on show, and the next takes it off.
SYMHEAP_DEVICE inline void next_turn(Wait &wait) {
    const uint32_t turn = load<Order::relaxed, Scope::system>(&wait.turn);
    // Release pairs with the acquire in the host's `waits::read`.
    store<Order::release, Scope::system>(&wait.turn, turn + 1);
}

// As `retry`, but a wait that lasts goes on show for the host's reports, as `describe(wait)` says.
template <class Attempt, class Describe>
SYMHEAP_DEVICE void retry_on_show(const State &state, Attempt attempt, Describe describe) {
    unsigned held = WAIT_COUNT;
    retry(state, attempt, [&](unsigned pauses) {
        if (pauses < LASTING_PAUSES || held != WAIT_COUNT) return;
        const unsigned slot = pauses / TICK_PAUSES % WAIT_COUNT;
        // Acquire pairs with the last holder's release below.
        if (exchange<Order::acquire, Scope::device>(&state.words->wait_locks[slot], 1u) != 0) return;
        held = slot;
        describe(state.waits[slot]);
        next_turn(state.waits[slot]);
    });
    if (held != WAIT_COUNT) {
        next_turn(state.waits[held]);
        store<Order::release, Scope::system>(&state.words->wait_locks[held], 0u);
    }
}

// What a poll that found nothing does before it returns: the program is probably in a loop.
SYMHEAP_DEVICE inline void help(const State &state) {
    if (state.inbox) serve_inbox(state);
    give_way();
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
