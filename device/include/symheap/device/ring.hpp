// The kernel's end of a ring, through which it asks the proxy for what it cannot do itself.
//
// A producer takes a ticket, waits until that ticket's slot is free, and publishes its entry there.
// The proxy reads tickets in order and reports two positions: `consumed`, below which slots are
// free, and `completed`, below which entries have taken effect. The proxy's `ring/loom_tests` has a
// model of this file and of ordering.hpp.
//
// Sibling threads may run in lockstep or one after another, so none may wait for a sibling's
// ticket. In lockstep, whoever takes a ticket publishes it inside the loop that waits for its slot
// (retry.hpp).
#pragma once

#include "retry.hpp"
#include "slot.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// The most entries that one enqueue may take. It must leave room in the ring for others.
constexpr unsigned BATCH_ENTRIES = 64;
static_assert(BATCH_ENTRIES <= RING_SLOTS);
// How many slots ahead a producer prefetches.
constexpr unsigned LOOKAHEAD = 16;

// All of a block's entries on the shared rings use one of them, and so stay in ticket order.
SYMHEAP_DEVICE inline unsigned shared_ring(unsigned block) { return block % SHARED_RINGS; }

// A producer's handle to one ring. It keeps the ring's index and not its addresses, which would
// cost a GPU's thread three more registers.
class Queue {
public:
    const State &state;
    const unsigned index;

    SYMHEAP_DEVICE bool is_private() const { return index >= SHARED_RINGS; }

    // One past the last ticket taken. Relaxed: only those that happened before the call matter.
    SYMHEAP_DEVICE uint64_t end() const {
        return load<Order::relaxed, Scope::device>(&producer().tickets);
    }

    SYMHEAP_PATH SYMHEAP_DEVICE bool has_consumed(uint64_t end) const {
        return has_room(end + RING_SLOTS);
    }

    SYMHEAP_PATH SYMHEAP_DEVICE bool has_completed(uint64_t end) const {
        const uint64_t cached = load_cached(&producer().completed);
        return cached >= end || refresh(&producer().completed, cached, &ring().completed, 0) >= end;
    }

    SYMHEAP_PATH SYMHEAP_DEVICE void await_consumed(uint64_t end) const {
        retry(state, [&] { return has_consumed(end); });
    }

    SYMHEAP_PATH SYMHEAP_DEVICE void await_completed(uint64_t end) const {
        retry(state, [&] {
            if (has_completed(end)) return true;
            if (is_sharing_core()) {
                // Relaxed: the proxy takes it only as a hint to keep the core.
                const uint64_t awaited = end * RING_COUNT + index;
                store<Order::relaxed, Scope::system>(&state.rings->awaited, awaited);
            }
            return false;
        });
    }

    // The bounce buffers of consecutive slots are adjacent, up to the end of the ring.
    SYMHEAP_DEVICE char *bounce(uint64_t ticket) const {
        return reinterpret_cast<char *>(ring().bounce) + ticket % RING_SLOTS * BOUNCE_BYTES;
    }

    // Takes `count` tickets for the group. When their slots are free, every member calls
    // `fill(first ticket)`, and between them they must publish each. Returns, to the leader, one
    // past the last ticket.
    template <class Group, class Fill>
    SYMHEAP_DEVICE uint64_t enqueue(const Group &group, unsigned count, Fill fill) const {
        uint64_t end = 0, room = 0;
        // Taking tickets and loading `room` each go to a GPU's L2 cache, so the two are overlapped.
        const auto meanwhile = [&] { room = load_cached(&producer().room); };
        if (group.rank() == 0) end = take_tickets(count, meanwhile) + count;
        const bool had_room = room >= end;
        // This does what `when_granted` does, in fewer registers. The filling is inside the loop
        // only where lockstep requires that.
        if constexpr (IN_LOCKSTEP && std::is_same_v<Group, Alone>) {
            retry(state, [&] { return (had_room || has_room(end)) && (fill(end - count), true); });
        } else {
            if (!had_room) await_room(*this, end);
            fill(group.broadcast(end) - count);
            group.sync();
        }
        return end;
    }

    // One thread enqueues an entry, which starts as zeros and which `describe(entry)` fills in.
    template <class Describe>
    SYMHEAP_DEVICE uint64_t enqueue_one(Order order, Describe describe) const {
        // This reads the space's entry while that is still in a GPU's first cache.
        Entry entry{};
        describe(entry);
        return enqueue(Alone{}, 1, [&](uint64_t ticket) { publish(ticket, entry, order); });
    }

    // With release, the proxy acts on the entry only after the caller's earlier loads and stores.
    // On a GPU that is a system-wide fence, so an entry that is complete in itself is relaxed.
    SYMHEAP_IN_REGISTERS void publish(uint64_t ticket, const Entry &entry, Order order) const {
        publish(ticket, entry, [&](unsigned word) { return entry.payload[word]; }, order);
    }

    // The same, with the words that `payload(index)` gives in place of the entry's payload.
    template <class Payload>
    SYMHEAP_IN_REGISTERS void publish(uint64_t ticket, const Entry &entry, Payload payload,
                                      Order order) const {
        write_slot(ring(), ticket, entry, payload, order);
        // The proxy read that slot a lap ago, and taking its cache line back is most of an
        // enqueue's time.
        will_write(&ring().slots[(ticket + LOOKAHEAD) % RING_SLOTS]);
    }

private:
    SYMHEAP_DEVICE Ring &ring() const { return state.rings->rings[opaque(index)]; }
    SYMHEAP_DEVICE Producer &producer() const { return state.counters->producers[opaque(index)]; }

    template <class Meanwhile>
    SYMHEAP_DEVICE uint64_t take_tickets(unsigned count, Meanwhile meanwhile) const {
        if (count == 1) return take_ticket(&producer().tickets, meanwhile);
        const auto first = fetch_add<Order::relaxed, Scope::device>(&producer().tickets, uint64_t{count});
        meanwhile();
        return first;
    }

    // It takes the queue by value, so that the caller's can stay in registers.
    SYMHEAP_SLOW_PATH SYMHEAP_DEVICE static void await_room(Queue queue, uint64_t end) {
        retry(queue.state, [&] { return queue.has_room(end); });
    }

    // Whether the slots of the tickets below `end` are free.
    SYMHEAP_PATH SYMHEAP_DEVICE bool has_room(uint64_t end) const {
        const uint64_t cached = load_cached(&producer().room);
        if (cached >= end) return true;
        if (cached == 0) {
            // This is the ring's first use. Relaxed: the release in `refresh` passes these stores
            // on to every producer that finds `room` set.
            fetch_or<Order::relaxed, Scope::device>(&state.counters->rings_in_use,
                                                    1u << opaque(index));
            store<Order::relaxed, Scope::system>(&ring().in_use, uint64_t{1});
        }
        return refresh(&producer().room, cached, &ring().consumed, RING_SLOTS) >= end;
    }

    SYMHEAP_DEVICE static uint64_t load_cached(const uint64_t *cache) {
        // Acquire pairs with the release in `refresh`, which passes on the proxy's.
        return load<Order::acquire, Scope::device>(cache);
    }

    // Reads the proxy's position, adds `lead`, and caches the sum. Racing writers may move the
    // cache back, which costs only another refresh.
    SYMHEAP_DEVICE static uint64_t refresh(uint64_t *cache, uint64_t cached,
                                           const uint64_t *position, uint64_t lead) {
        // Acquire pairs with the release in `Consumer::release` or `Consumer::complete`.
        const uint64_t fresh = load<Order::acquire, Scope::system>(position) + lead;
        if (fresh > cached) store<Order::release, Scope::device>(cache, fresh);
        return fresh;
    }
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
