// Cells, where the proxy leaves results for memory that it cannot write.
#pragma once

#include "copy.hpp"
#include "ring.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// The most cells that one caller holds, which is how much of a long get is in flight.
constexpr unsigned BATCH_CELLS = 16;
static_assert(BATCH_CELLS <= BATCH_ENTRIES);

// Locks up to `wanted` adjacent cells from `first` on, without waiting. Returns how many.
SYMHEAP_DEVICE inline unsigned try_lock_cells(uint32_t *locks, unsigned first, unsigned wanted) {
    unsigned held = 0;
    // Acquire pairs with the last holder's release in `fetch_through_cells`.
    while (held < wanted && first + held < CELL_COUNT &&
           compare_swap<Order::acquire, Scope::device>(&locks[first + held], 0u, 1u) == 0) {
        ++held;
    }
    return held;
}

// Takes from one to `wanted` adjacent cells, enqueues `describe(entry, i, cell)` for each, and
// gives every member the results by `take(bytes, cells held)`.
//
// The cells come before the tickets, since a ticket held while waiting would stall the ring. All
// the rest is inside the loop that tries for them, so no sibling is left holding one.
template <class Group, class Describe, class Take>
SYMHEAP_DEVICE void fetch_through_cells(const State &state, const Group &group, const Queue &queue,
                                        unsigned wanted, Describe describe, Take take) {
    const bool leader = group.rank() == 0;
    uint32_t *locks = state.words->cell_locks;
    // Callers start apart, and an odd step visits every cell.
    constexpr unsigned STEP = BATCH_CELLS + 1;
    unsigned attempt = unsigned(group.broadcast(item_index() + group.block()));
    retry([&] {
        const unsigned first = attempt++ * STEP % CELL_COUNT;
        const auto held =
            unsigned(group.broadcast(leader ? try_lock_cells(locks, first, wanted) : 0));
        if (held == 0) return false;
        if (leader) {
            const auto each = [&](Entry &entry, unsigned i) { describe(entry, i, first + i); };
            queue.await_completed(queue.enqueue(Alone{}, held, [](uint64_t) {}, each));
        }
        group.sync();
        take(reinterpret_cast<const char *>(state.rings->cells) + first * CELL_BYTES, held);
        group.sync();
        for (unsigned i = group.rank(); i < held; i += group.size()) {
            store<Order::release, Scope::device>(&locks[first + i], 0u);
        }
        return true;
    });
}

// The caller alone fetches one word, which `describe(entry, cell)` asks for.
template <class Word, class Describe>
SYMHEAP_DEVICE Word fetch_word(const State &state, Describe describe) {
    Word result = 0;
    fetch_through_cells(
        state, Alone{}, Queue(state, block_index()), 1,
        [&](Entry &entry, unsigned, unsigned cell) { describe(entry, cell); },
        [&](const char *cell, unsigned) { result = load_word<Order::relaxed, Word>(cell); });
    return result;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
