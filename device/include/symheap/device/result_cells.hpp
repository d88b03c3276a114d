// Fetching through the proxy, into memory that the proxy cannot write, such as a kernel's stack.
//
// The proxy leaves the data in *result cells*, which are small buffers in host memory. The caller
// locks some, enqueues an entry for each, waits for those to complete, and copies the data out.
#pragma once

#include "call.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// The most cells that one caller holds, which is how much of a long get is in flight.
constexpr unsigned BATCH_CELLS = 16;
static_assert(BATCH_CELLS <= BATCH_ENTRIES && BATCH_CELLS <= PRIVATE_CELLS);

// What to fetch: a range, or the old value of an atomic's word.
struct Fetch {
    Op op;
    size_t bytes;
    Amo amo = Amo::Load;
    uint64_t operand = 0, comparand = 0;
};

// The caller may just have stored to a word of its own PE. A direct access would come after that
// store, so an entry must too. An entry for any other PE gets the order `otherwise`.
SYMHEAP_DEVICE inline Order order_for(const State &state, const Target &target, Order otherwise) {
    return target.pe == state.me ? Order::release : otherwise;
}

// Locks as many adjacent cells as are free and needed, without waiting for any, and has the proxy
// fill them. Returns the first one's index times 256, plus how many; or 0 if none was free.
SYMHEAP_PATH SYMHEAP_DEVICE inline unsigned try_fill_cells(const Queue &queue, const Target &target,
                                                           const Fetch &fetch, unsigned attempt) {
    const bool own = queue.is_private();
    const unsigned start = own ? SHARED_CELLS + (queue.index - SHARED_RINGS) * PRIVATE_CELLS : 0;
    const auto count = unsigned(own ? PRIVATE_CELLS : SHARED_CELLS);
    // Callers start at different cells, and an odd stride visits every cell. A private ring has
    // only a few, so a long get there starts at the first and takes them all.
    const bool from_start = own && fetch.bytes > CELL_BYTES;
    const unsigned first = start + (from_start ? 0 : attempt * (BATCH_CELLS + 1) & (count - 1));
    const auto wanted = unsigned(least((fetch.bytes + CELL_BYTES - 1) / CELL_BYTES,
                                       least(BATCH_CELLS, start + count - first)));
    uint32_t *locks = queue.state.counters->cell_locks + first;
    unsigned held = 0;
    // Acquire pairs with the last holder's release in `fetch_through_cells`.
    SYMHEAP_ROLLED
    while (held < wanted && compare_swap<Order::acquire, Scope::device>(&locks[held], 0u, 1u) == 0) {
        ++held;
    }
    if (held == 0) return 0;
    queue.await_completed(queue.enqueue(Alone{}, held, [&](uint64_t ticket) {
        SYMHEAP_ROLLED
        for (unsigned i = 0; i < held; ++i) {
            Entry entry{};
            const size_t skip = i * CELL_BYTES;
            target.describe(queue.state, entry, fetch.op, skip,
                            least(fetch.bytes - skip, CELL_BYTES), Local::Cell, first + i, fetch.amo);
            entry.payload[0] = fetch.operand;
            entry.payload[1] = fetch.comparand;
            // The proxy must not write a cell before its last holder has read it. Hardware keeps the
            // entry after the lock's acquire.
            queue.publish(ticket + i, entry, order_for(queue.state, target, CHEAP_RELEASE));
        }
    }));
    return first << 8 | held;
}

// Fetches as much of `fetch` as the free cells hold, gives it to every member by `take(cells,
// bytes)`, and returns how many bytes that was.
//
// It locks cells before it takes tickets, since a ticket held while waiting would stall the ring.
template <class Group, class Take>
SYMHEAP_DEVICE size_t fetch_through_cells(const Queue &queue, const Group &group,
                                          const Target &target, const Fetch &fetch, Take take) {
    unsigned attempt = item_index() + queue.index;
    size_t fetched = 0;
    when_granted(
        queue.state, group, [&] { return try_fill_cells(queue, target, fetch, attempt++); },
        [&](uint64_t grant) {
            const unsigned cell = unsigned(grant) >> 8, held = grant & 255;
            fetched = least(fetch.bytes, held * CELL_BYTES);
            take(reinterpret_cast<const char *>(queue.state.rings->cells) + cell * CELL_BYTES,
                 fetched);
            group.sync();
            SYMHEAP_ROLLED
            for (unsigned i = group.rank(); i < held; i += group.size()) {
                store<Order::release, Scope::device>(&queue.state.counters->cell_locks[cell + i],
                                                     0u);
            }
        });
    return fetched;
}

// One thread fetches one word.
SYMHEAP_BOUNDED SYMHEAP_DEVICE inline uint64_t fetch_word(unsigned ring, Target target,
                                                          Fetch fetch) {
    // A state that was passed here would have to be loaded. See `Call::own_copy`.
    const Queue queue{checked_state(), ring};
    uint64_t result = 0;
    fetch_through_cells(queue, Alone{}, target, fetch, [&](const char *cell, size_t width) {
        result = load_word<Order::relaxed>(cell, unsigned(width));
    });
    return result;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
