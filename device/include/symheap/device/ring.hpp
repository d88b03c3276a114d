// The producing end of a ring.
//
// A producer takes a ticket, waits until that ticket's slot is free, fills it, and publishes it by
// storing the stamp. The proxy reads tickets in order and reports two positions: `consumed`, below
// which slots are free, and `completed`, below which entries have taken effect.
//
// Siblings may run in lockstep or one after another, so nobody may wait for a sibling's ticket:
// whoever takes one publishes it inside the loop that waits for its slot (see `retry`).
#pragma once

#include "platform.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// The most entries that one enqueue may take. It must leave room in the ring for others.
constexpr unsigned BATCH_ENTRIES = 64;
static_assert(BATCH_ENTRIES <= RING_SLOTS);
constexpr unsigned LOOKAHEAD = 16;

class Queue {
public:
    // All of a block's entries use one ring, and so stay in ticket order.
    SYMHEAP_DEVICE Queue(const State &state, unsigned block)
        : ring_(&state.rings->rings[block % RING_COUNT]),
          producer_(&state.words->producers[block % RING_COUNT]) {}

    // One past the last ticket taken. Relaxed: it covers what happened before the call.
    SYMHEAP_DEVICE uint64_t end() const {
        return load<Order::relaxed, Scope::device>(&producer_->tickets);
    }

    SYMHEAP_DEVICE bool has_consumed(uint64_t end) const {
        return has_reached(&ring_->consumed, &producer_->consumed, end);
    }

    SYMHEAP_DEVICE bool has_completed(uint64_t end) const {
        return has_reached(&ring_->completed, &producer_->completed, end);
    }

    SYMHEAP_DEVICE void await_consumed(uint64_t end) const {
        retry([&] { return has_consumed(end); });
    }

    SYMHEAP_DEVICE void await_completed(uint64_t end) const {
        retry([&] { return has_completed(end); });
    }

    SYMHEAP_DEVICE Entry &entry(uint64_t ticket) const { return slot(ticket).entry; }

    // The bounce buffers of consecutive slots are adjacent, up to the end of the ring.
    SYMHEAP_DEVICE char *bounce(uint64_t ticket) const {
        return reinterpret_cast<char *>(ring_->bounce) + ticket % RING_SLOTS * BOUNCE_BYTES;
    }

    // The group enqueues `count` entries, and each member gets one past the last ticket. Every
    // member calls `stage(first ticket)`, and then one calls `describe(entry, i)` for each.
    template <class Group, class Stage, class Describe>
    SYMHEAP_DEVICE uint64_t enqueue(const Group &group, unsigned count, Stage stage,
                                    Describe describe) const {
        const bool leader = group.rank() == 0;
        const uint64_t first = group.broadcast(leader ? take_tickets(count) : 0);
        const uint64_t end = first + count;
        retry([&] {
            if (!group.broadcast(leader && has_room(end))) return false;
            stage(first);
            group.sync();
            for (unsigned i = group.rank(); i < count; i += group.size()) {
                describe(entry(first + i), i);
                publish(first + i);
            }
            return true;
        });
        return end;
    }

    // The caller alone enqueues one entry, and gets one past its ticket.
    SYMHEAP_DEVICE uint64_t enqueue(const Entry &whole) const {
        return enqueue(Alone{}, 1, [](uint64_t) {}, [&](Entry &entry, unsigned) { entry = whole; });
    }

private:
    SYMHEAP_DEVICE Slot &slot(uint64_t ticket) const { return ring_->slots[ticket % RING_SLOTS]; }

    SYMHEAP_DEVICE uint64_t take_tickets(uint64_t count) const {
        return count == 1 ? take_ticket(&producer_->tickets)
                          : fetch_add<Order::relaxed, Scope::device>(&producer_->tickets, count);
    }

    SYMHEAP_DEVICE bool has_room(uint64_t end) const {
        return has_consumed(end > RING_SLOTS ? end - RING_SLOTS : 0);
    }

    SYMHEAP_DEVICE void publish(uint64_t ticket) const {
        // Release pairs with the acquire in the proxy's `Consumer::peek`.
        store<Order::release, Scope::system>(&slot(ticket).stamp, ticket + 1);
        store<Order::relaxed, Scope::system>(&ring_->recent, ticket + 1);
        // The proxy read that slot a lap ago, and taking its line back is most of an enqueue.
        will_write(&slot(ticket + LOOKAHEAD));
    }

    // Asks the cache before the proxy's own word. Racing writers may move the cache back, which
    // costs only another look.
    SYMHEAP_DEVICE static bool has_reached(const uint64_t *position, uint64_t *cache,
                                           uint64_t end) {
        // Acquire pairs with the release below, which passes on the proxy's.
        const uint64_t cached = load<Order::acquire, Scope::device>(cache);
        if (cached >= end) return true;
        // Acquire pairs with the release in `Consumer::release` or `Consumer::complete`.
        const uint64_t fresh = load<Order::acquire, Scope::system>(position);
        if (fresh > cached) store<Order::release, Scope::device>(cache, fresh);
        return fresh >= end;
    }

    Ring *ring_;
    Producer *producer_;
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
