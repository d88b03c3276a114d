// A kernel's fence and quiet. A fence waits until the proxy has consumed the entries in a context's
// rings, and a quiet until they have completed. One thread makes the call. `own` is the ring that
// this thread would enqueue to, and stands for the context.
#pragma once

#include "ring.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Visits those of a context's rings that have ever had an entry: its private one, or shared ones.
template <class Visit>
SYMHEAP_DEVICE void for_each_ring(const Queue &own, Visit visit) {
    static_assert(RING_COUNT < 32);
    // Relaxed: only entries that happened before the call need be covered.
    const unsigned in_use = load<Order::relaxed, Scope::device>(&own.state.counters->rings_in_use);
    const unsigned rings = in_use & (own.is_private() ? 1u << own.index : (1u << SHARED_RINGS) - 1);
    SYMHEAP_ROLLED
    for (unsigned ring = own.is_private() ? own.index : 0; rings >> ring != 0; ++ring) {
        if (rings >> ring & 1) visit(Queue{own.state, ring});
    }
}

// A caller that `will_release` before it returns needs no second fence.
SYMHEAP_PATH SYMHEAP_DEVICE inline void quiet_rings(const Queue &own, bool will_release = false) {
    for_each_ring(own, [](const Queue &queue) { queue.await_completed(queue.end()); });
    if (!(IS_RELEASE_A_FENCE && will_release)) system_fence();
}

SYMHEAP_PATH SYMHEAP_DEVICE inline void fence_rings(const Queue &own) {
    bool in_flight = false;
    for_each_ring(own, [&](const Queue &queue) {
        const uint64_t end = queue.end();
        if (queue.has_completed(end)) return;
        in_flight = true;
        // The fence entry must reach the proxy after this ring's entries. Within its own ring, the
        // order of tickets sees to that.
        if (queue.index != own.index) queue.await_consumed(end);
    });
    if (in_flight) {
        // What follows may use another ring or the direct route, so it must not start earlier.
        own.await_consumed(own.enqueue_one(
            Order::relaxed, [](Entry &entry) { entry.descriptor.op = uint8_t(Op::Fence); }));
    }
    system_fence();
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
