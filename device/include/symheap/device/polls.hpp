// Lets the hang monitor see a kernel that waits in a loop of its own, by calling a test, a get or a
// fetching atomic again and again. Each such call is a *poll*.
//
// A GPU's thread keeps nothing from one call to the next, so a few polls are sampled into a log,
// and the host looks there for words that stay the same (device/src/polls.rs). It then asks whether
// the kernels do anything else. To answer, a polling thread sets the flag `ONLY_POLLED` in every
// space's `size` word, and any other work clears it. Calls load that word anyway to check their
// bounds, so testing the flag costs them no load.
#pragma once

#include "call.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Sets `ONLY_POLLED` on every space. Returns whether any lacked it, as it does after other work.
SYMHEAP_PATH SYMHEAP_DEVICE inline bool set_only_polled(const State &state) {
    bool has_worked = false;
    SYMHEAP_ROLLED
    for (unsigned index = 0; index < ENTRY_COUNT; ++index) {
        uint64_t *size = &state.table->spaces[opaque(index)].size;
        // Relaxed: the bit orders nothing.
        if (load<Order::relaxed, Scope::device>(size) & ONLY_POLLED) continue;
        fetch_or<Order::relaxed, Scope::device>(size, ONLY_POLLED);
        has_worked = true;
    }
    return has_worked;
}

// One thread logs its poll, which `describe(poll)` fills in, and answers the host's latest
// question. It does nothing if another thread is logging.
template <class Describe>
SYMHEAP_DEVICE void log_poll(const State &state, Describe describe) {
    uint32_t *lock = &state.counters->poll_lock;
    // The plain load keeps a crowd off the lock. Acquire pairs with the last holder's release.
    if (load<Order::relaxed, Scope::device>(lock) != 0 ||
        fetch_store<Order::acquire, Scope::device>(lock, 1u) != 0) {
        return;
    }
    PollLog &log = *state.polls;
    const uint32_t number = state.counters->polls_logged++;
    describe(log.polls[number % POLL_COUNT]);
    // Release pairs with the acquire in the host's `Polls::take`.
    store<Order::release, Scope::system>(&log.written, number + 1);
    const uint32_t question = load<Order::relaxed, Scope::system>(&log.question);
    if (question != state.counters->question_answered) {
        state.counters->question_answered = question;
        store<Order::relaxed, Scope::system>(&log.answer, 2 * question + set_only_polled(state));
    }
    store<Order::release, Scope::system>(lock, 0u);
}

// Samples a call that has fetched `seen` from one word. Returns `seen`.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t note_fetch(const Call &call, const Target &target,
                                                       unsigned width, bool by_ring,
                                                       uint64_t seen) {
    if (__builtin_expect(!is_sampled(call.state, by_ring), true)) return seen;
    log_poll(call.state, [&](Poll &poll) {
        poll.routine = static_cast<uint8_t>(call.routine);
        poll.compare = 0;
        poll.width = uint8_t(width);
        poll.pe = target.pe;
        poll.address = target.place.address;
        poll.seen = seen;
    });
    // As in a wait, this very kernel may keep the service kernel from delivering what it polls for.
    // `fetch_signal` has served the inbox already.
    if (call.routine != Routine::SignalFetch && call.state.inbox.shared) {
        serve_inbox(call.state.inbox);
    }
    return seen;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
