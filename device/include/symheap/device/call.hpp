// Checking a call's arguments, and finding the bytes that they name.
#pragma once

#include "ring.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// A symmetric address. `space` is null if there is none.
struct Place {
    const Space *space;
    uint64_t offset;
};

// A symmetric address on one PE.
struct Target {
    Place place;
    uint32_t pe;
    // Where the caller has it mapped, or null if only the proxy can reach it.
    char *mapped;

    // Fills in all of an entry but its payload, for the bytes that start `skip` further on.
    SYMHEAP_DEVICE void describe(Entry &entry, Op op, size_t skip, size_t bytes,
                                 Local local = Local::Inline, unsigned local_index = 0) const {
        entry.descriptor = {static_cast<uint8_t>(op), 0, place.space->id,
                            static_cast<uint32_t>(bytes), place.offset + skip};
        entry.pe = pe;
        entry.local = static_cast<uint16_t>(local);
        entry.local_index = static_cast<uint16_t>(local_index);
    }
};

SYMHEAP_DEVICE inline Target target_at(const State &state, Place place, uint32_t pe) {
    const Space &space = *place.space;
    uint64_t address = space.base + place.offset;
    if (pe != state.me) {
        const int32_t neighbour = state.neighbours[pe];
        const bool mapped = neighbour >= 0 && space.window != 0;
        address = mapped ? space.window + uint64_t(neighbour) * space.stride + place.offset : 0;
    }
    return {place, pe, reinterpret_cast<char *>(address)};
}

// The space that holds all of a range.
SYMHEAP_DEVICE inline Place find(const State &state, const void *address, size_t bytes) {
    for (const Space &space : state.spaces) {
        const uint64_t size = load<Order::relaxed, Scope::block>(&space.size);
        const uint64_t offset = reinterpret_cast<uintptr_t>(address) - space.base;
        if (offset < size && bytes <= size - offset) return {&space, offset};
    }
    return {nullptr, 0};
}

// Tells the proxy, which prints the message and ends the job. Every member of a group reports,
// because one that only waited might keep the reporter from running.
SYMHEAP_COLD SYMHEAP_DEVICE inline void report(const State &state, Routine routine, Fault fault,
                                               uint64_t first, uint64_t second) {
    Entry entry{};
    entry.descriptor.op = static_cast<uint8_t>(Op::Fault);
    entry.payload[0] = static_cast<uint64_t>(routine);
    entry.payload[1] = static_cast<uint64_t>(fault);
    entry.payload[2] = first;
    entry.payload[3] = second;
    const Queue queue(state, block_index());
    queue.enqueue(entry);
    queue.await_consumed(UINT64_MAX);
}

// One call from a kernel. A check that fails does not return.
struct Call {
    const State &state;
    Routine routine;

    SYMHEAP_DEVICE explicit Call(Routine called) : state(detail::state()), routine(called) {}

    SYMHEAP_DEVICE void require(bool ok, Fault fault, uint64_t first, uint64_t second = 0) const {
        if (ok) return;
        report(state, routine, fault, first, second);
        halted();
    }

    template <class T>
    SYMHEAP_DEVICE size_t bytes_of(size_t count) const {
        require(count <= SIZE_MAX / sizeof(T), Fault::Overflow, count, sizeof(T));
        return count * sizeof(T);
    }

    // An empty range may have any address, and has no place.
    SYMHEAP_DEVICE Target range(const void *address, size_t bytes, int pe) const {
        require(uint32_t(pe) < state.npes, Fault::NoSuchPe, uint64_t(int64_t{pe}));
        if (bytes == 0) return {{nullptr, 0}, uint32_t(pe), nullptr};
        const Place place = find(state, address, bytes);
        require(place.space, Fault::Range, reinterpret_cast<uintptr_t>(address), bytes);
        return target_at(state, place, uint32_t(pe));
    }

    template <class T>
    SYMHEAP_DEVICE Target word(const T *address, int pe) const {
        const Target target = range(address, sizeof(T), pe);
        const auto bits = reinterpret_cast<uintptr_t>(address);
        require(bits % sizeof(T) == 0, Fault::Misaligned, bits, sizeof(T));
        return target;
    }
};

SYMHEAP_DEVICE inline void count_direct(const State &state) {
    if (load<Order::relaxed, Scope::block>(&state.counting)) {
        fetch_add<Order::relaxed, Scope::device>(&state.words->direct, uint64_t{1});
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
