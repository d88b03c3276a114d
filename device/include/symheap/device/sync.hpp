// Ordering and waiting: fence, quiet, waits and the barrier. Each is done by one caller.
#pragma once

#include <shmem.h>

#include "atomics.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// The leader does `work` between two meetings of the group, so it covers what every member did
// before the call, and every member sees its outcome.
template <class Group, class Work>
SYMHEAP_DEVICE void by_leader(const Group &group, Work work) {
    group.sync();
    if (group.rank() == 0) work();
    group.sync();
}

SYMHEAP_DEVICE inline void quiet_rings(const State &state) {
    for (unsigned ring = 0; ring < RING_COUNT; ++ring) {
        const Queue queue(state, ring);
        queue.await_completed(queue.end());
    }
    system_fence();
}

SYMHEAP_DEVICE inline void fence_rings(const State &state, unsigned block) {
    bool in_flight = false;
    for (unsigned ring = 0; ring < RING_COUNT; ++ring) {
        const Queue queue(state, ring);
        const uint64_t end = queue.end();
        if (queue.has_completed(end)) continue;
        in_flight = true;
        // The fence entry must reach the proxy after these. In its own ring, its ticket sees to
        // that.
        if (ring != block % RING_COUNT) queue.await_consumed(end);
    }
    if (in_flight) {
        Entry entry{};
        entry.descriptor.op = static_cast<uint8_t>(Op::Fence);
        // What follows may use another ring or the direct route, so it must not start earlier.
        const Queue queue(state, block);
        queue.await_consumed(queue.enqueue(entry));
    }
    system_fence();
}

template <class T>
SYMHEAP_DEVICE bool holds(T seen, int cmp, T value) {
    switch (cmp) {
        case SHMEM_CMP_EQ: return seen == value;
        case SHMEM_CMP_NE: return seen != value;
        case SHMEM_CMP_GT: return seen > value;
        case SHMEM_CMP_GE: return seen >= value;
        case SHMEM_CMP_LT: return seen < value;
        default: return seen <= value;
    }
}

template <class T>
SYMHEAP_DEVICE T wait_for(const char *word, int cmp, T value) {
    T seen;
    retry([&] {
        // Acquire pairs with the release of a signal, or with the sender's fence.
        seen = T(load_word<Order::acquire, Bits<T>>(word));
        return holds(seen, cmp, value);
    });
    return seen;
}

// Returns, to every member, the value that ended the wait.
template <class Group, class T>
SYMHEAP_DEVICE T wait(Routine routine, const Group &group, const T *ivar, int cmp, T value) {
    static_assert(std::is_integral_v<T> && IS_WORD<T>, "symheap: waits act on integers");
    static_assert(SHMEM_CMP_LE - SHMEM_CMP_EQ == 5, "the six comparisons are consecutive");
    const Call call(routine);
    call.require(cmp >= SHMEM_CMP_EQ && cmp <= SHMEM_CMP_LE, Fault::Comparison, uint64_t(cmp));
    const Target target = call.word(ivar, int(call.state.me));
    // What the leader waits for may depend on something that another member has still to do.
    group.sync();
    return T(
        group.broadcast(group.rank() == 0 ? uint64_t(wait_for(target.mapped, cmp, value)) : 0));
}

// The start of the system space.
struct BarrierWords {
    // Barriers that this PE's kernels have entered.
    uint64_t epoch;
    // By the epoch's parity and the round: the last epoch that the round's sender has reached.
    // A PE is at most one barrier ahead, so two signals in flight never share a word.
    uint64_t arrived[2][32];
};
static_assert(sizeof(BarrierWords) <= KERNEL_SYSTEM_BYTES);

// Dissemination: in each round, tell the PE that is twice as far on as the last.
SYMHEAP_DEVICE inline void barrier(const State &state, unsigned block) {
    quiet_rings(state);
    auto *words = reinterpret_cast<BarrierWords *>(state.system.base);
    const uint64_t epoch = ++words->epoch;
    const uint64_t *word = words->arrived[epoch % 2];
    for (uint64_t distance = 1; distance < state.npes; distance *= 2, ++word) {
        const Place place{&state.system, reinterpret_cast<uintptr_t>(word) - state.system.base};
        const Target target = target_at(state, place, uint32_t((state.me + distance) % state.npes));
        send_signal(Queue(state, block), target, Amo::Swap, epoch);
        wait_for(reinterpret_cast<const char *>(word), SHMEM_CMP_GE, epoch);
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
