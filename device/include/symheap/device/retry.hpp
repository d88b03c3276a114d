// The loop in which a kernel's call waits for the proxy or for another PE. While it waits, it backs
// off, serves the inbox (inbox.hpp), and records a long wait for the hang monitor
// (wait_record.hpp).
#pragma once

#include "inbox.hpp"
#include "wait_record.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Checking the inbox is a read across the bus, which a short wait must not pay for.
SYMHEAP_DEVICE inline bool is_time_to_serve(const InboxAccess &inbox, unsigned pauses) {
    return inbox.shared && pauses >= inbox.first_check &&
           ((pauses & inbox.check_mask) == 0 || has_backlog(inbox));
}

// Repeats `attempt` until it or `serve` returns true. What the attempt does on success happens
// inside the loop: in lockstep, code after a loop waits for every sibling to leave it, and a
// sibling may be waiting for that very code.
//
// After a few microseconds it starts to call `serve` to check the inbox, since this very kernel may
// keep the service kernel from running. It calls `tick` every `TICK_PAUSES` pauses.
template <class Attempt, class Serve, class Tick>
SYMHEAP_DEVICE void retry(const State &state, unsigned &pauses, Attempt attempt, Serve serve,
                          Tick tick) {
    ExitFlag done = false;
    SYMHEAP_ROLLED
    do {
        if (attempt()) {
            done = true;
        } else {
            pause(pauses);
            if (++pauses % TICK_PAUSES == 0) tick();
            if (is_time_to_serve(state.inbox, pauses) && serve()) done = true;
        }
    } while (!done);
}

template <class Attempt, class Tick>
SYMHEAP_DEVICE void retry(const State &state, unsigned &pauses, Attempt attempt, Tick tick) {
    retry(state, pauses, attempt, [&] { return serve_inbox(state.inbox), false; }, tick);
}

// For a wait on a ring or its cells. It needs no record, as the hang monitor sees the ring stand
// still.
template <class Attempt>
SYMHEAP_DEVICE void retry(const State &state, Attempt attempt) {
    unsigned pauses = 0;
    retry(state, pauses, attempt, [] {});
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

// As `retry`, but a long wait gets a record, which `describe(wait)` fills in.
template <class Attempt, class Describe>
SYMHEAP_DEVICE void retry_recorded(const State &state, Attempt attempt, Describe describe) {
    WaitRecorder recorder;
    retry(state, recorder.pauses, attempt, [&] { recorder.tick(state, describe); });
    recorder.end(state);
}

// The leader waits, as in `retry_recorded`, until `accepts(read())`, and every member gets that
// value. Meanwhile the whole group carries out the inbox's orders, which often hold the very data
// that the awaited signal follows.
template <class Group, class Read, class Accepts, class Describe>
SYMHEAP_DEVICE uint64_t retry_together(const State &state, const Group &group, Read read,
                                       Accepts accepts, Describe describe) {
    WaitRecorder recorder;
    SYMHEAP_ROLLED
    for (;;) {
        unsigned claimed = 0;
        const uint64_t seen = from_leader(group, [&] {
            uint64_t latest;
            retry(
                state, recorder.pauses, [&] { return accepts(latest = read()); },
                [&] { return (claimed = claim_as_waiter(state.inbox, group.size(), true)) != 0; },
                [&] { recorder.tick(state, describe); });
            return latest;
        });
        if (accepts(seen)) return recorder.end(state), seen;
        SYMHEAP_ROLLED
        while ((claimed = unsigned(group.broadcast(claimed))) != 0) {
            serve_order(state.inbox, group, claimed);
            if (group.rank() == 0) claimed = claim_as_waiter(state.inbox, group.size(), false);
        }
    }
}

// What a poll that found nothing does before it returns, since the program is probably in a loop.
// The loop's length is not known, so one in every few such polls on the whole GPU serves the inbox.
SYMHEAP_DEVICE inline void after_failed_poll(const State &state) {
    const InboxAccess &inbox = state.inbox;
    if (inbox.shared) {
        // Racing polls may lose a count, which only delays the check.
        const unsigned polls = load<Order::relaxed, Scope::device>(&progress_of(inbox).polls) + 1;
        store<Order::relaxed, Scope::device>(&progress_of(inbox).polls, polls);
        if (polls % TICK_PAUSES == 0 || has_backlog(inbox)) serve_inbox(inbox);
    }
    yield_core();
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
