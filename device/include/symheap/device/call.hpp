// The start of every call from a kernel: checking its arguments, turning a symmetric address into a
// space and a target's copy, and reporting bad input to the host.
#pragma once

#include "openshmem.hpp"
#include "ring.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Indices in `SpaceTable::spaces`: that of the teams' areas, and one that stands for no space.
constexpr unsigned AREAS = SPACE_COUNT, NO_SPACE = ENTRY_COUNT;

// A symmetric address of this PE's, and the index of its space. All else is looked up where it is
// used, so that a GPU's thread holds few registers while it waits.
struct Place {
    unsigned index;
    uint64_t address;
    // The space's `COUNTED` and `ONLY_POLLED` bits when it was found, shifted down by 32.
    uint32_t flags = 0;

    SYMHEAP_DEVICE bool exists() const { return index != NO_SPACE; }

    SYMHEAP_DEVICE const Space &space(const State &state) const {
        return state.table->spaces[opaque(index)];
    }

    SYMHEAP_DEVICE uint64_t offset(const State &state) const { return address - space(state).base; }

    // Where kernels can reach `pe`'s copy, or null.
    SYMHEAP_DEVICE char *on(const State &state, uint32_t pe) const {
        // An atomic load, so that the compiler leaves it where it is asked for.
        const uint64_t distance =
            load<Order::relaxed, Scope::block>(&state.distances[opaque(index) * state.npes + pe]);
        return reinterpret_cast<char *>(distance ? address + distance - 1 : 0);
    }
};

// A symmetric address on one PE.
struct Target {
    Place place;
    uint32_t pe;
    // Where the caller has it mapped, or null if only the proxy can reach it.
    char *mapped;

    // Fills in all of an entry but its payload, for the bytes that start `skip` further on.
    SYMHEAP_DEVICE void describe(const State &state, Entry &entry, Op op, size_t skip, size_t bytes,
                                 Local local = Local::Inline, unsigned local_index = 0,
                                 Amo amo = Amo::Load) const {
        entry.descriptor.len = static_cast<uint32_t>(bytes);
        entry.descriptor.op = static_cast<uint8_t>(op);
        entry.descriptor.amo = static_cast<uint8_t>(amo);
        entry.descriptor.space = place.space(state).id;
        entry.descriptor.offset = place.offset(state) + skip;
        entry.pe = pe;
        entry.local = static_cast<uint16_t>(local);
        entry.local_index = static_cast<uint16_t>(local_index);
    }

    SYMHEAP_DEVICE Target plus(size_t bytes) const {
        return {{place.index, place.address + bytes, place.flags},
                pe,
                mapped ? mapped + bytes : nullptr};
    }
};

SYMHEAP_DEVICE inline Target target_at(const State &state, Place place, uint32_t pe) {
    return {place, pe, place.on(state, pe)};
}

// Whether the place's space holds `bytes` from `offset` on. It also sets the place's `flags`.
SYMHEAP_DEVICE inline bool holds(const State &state, Place &place, uint64_t offset, size_t bytes) {
    const uint64_t word = load<Order::relaxed, Scope::block>(&place.space(state).size);
    const uint64_t size = word & ~(COUNTED | ONLY_POLLED);
    place.flags = uint32_t((word ^ size) >> 32);
    return offset < size && bytes <= size - offset;
}

// Whether some of this PE's own symmetric memory may be out of the kernel's reach.
SYMHEAP_DEVICE inline bool is_partial(const State &state) {
    return load<Order::relaxed, Scope::block>(&state.table->is_partial) != 0;
}

// Whether a range of this PE's own copy lies in one pinned piece.
SYMHEAP_PATH SYMHEAP_DEVICE inline bool is_pinned(const State &state, uint64_t address,
                                                  size_t bytes) {
    SYMHEAP_ROLLED
    for (unsigned piece = 0;; ++piece) {
        const uint64_t *ends = state.table->pinned[opaque(piece)];
        const uint64_t start = load<Order::relaxed, Scope::block>(&ends[0]);
        if (start == 0) return false;
        if (start > address) continue;
        if (address + bytes <= load<Order::relaxed, Scope::block>(&ends[1])) return true;
    }
}

// Of the library's spaces, only the nearest below an address can hold it.
struct Guess {
    Place place;
    uint64_t offset;

    SYMHEAP_DEVICE Guess(const State &state, const void *address)
        : place{0, address_of(address)}, offset(place.address - state.bases[0]) {
        for (unsigned index = 1; index < SPACE_COUNT; ++index) {
            const uint64_t into = place.address - state.bases[index];
            if (into < offset) offset = into, place.index = index;
        }
    }

    SYMHEAP_DEVICE bool is_right(const State &state, size_t bytes) {
        return __builtin_expect(holds(state, place, offset, bytes), true);
    }
};

// Goes on from a guess that was wrong.
SYMHEAP_PATH SYMHEAP_DEVICE inline Place find_elsewhere(const State &state, Place place,
                                                        size_t bytes) {
    place.index += OWN_ONLY;
    if (is_partial(state) && holds(state, place, place.offset(state), bytes)) {
        if (!is_pinned(state, place.address, bytes)) place.index += UNPINNED - OWN_ONLY;
        return place;
    }
    const SpaceTable &table = *state.table;
    // Look among the created spaces. Relaxed: the program has ordered this call after the creation
    // of the space that it names. Other spaces may be coming and going, so only their extents are
    // read.
    const unsigned slot = unsigned(place.address / SLOT_BYTES) % unsigned(DIRECTORY_SLOTS);
    const auto indices = unsigned(load<Order::relaxed, Scope::block>(&table.directory[slot]));
    // In C++20, nvcc reads `.index <` as a template if any function has that name, as libc's does.
    SYMHEAP_ROLLED
    for (place.index = indices & 0xffff; indices >> 16 > place.index; ++place.index) {
        const uint64_t extent = load<Order::relaxed, Scope::block>(&table.extents[place.index]);
        const unsigned into = unsigned(place.address / EXTENT_BYTES) - unsigned(extent);
        if (into >= unsigned(extent >> 32)) continue;
        if (holds(state, place, place.offset(state), bytes)) return place;
    }
    return {NO_SPACE, place.address};
}

// Finds the space that holds all of a range. The place does not exist if there is none.
SYMHEAP_PATH SYMHEAP_DEVICE inline Place find(const State &state, const void *address,
                                              size_t bytes) {
    Guess guess(state, address);
    return guess.is_right(state, bytes) ? guess.place : find_elsewhere(state, guess.place, bytes);
}

// False for a symmetric address in a space that only the proxy can reach.
SYMHEAP_DEVICE inline bool can_reach(const State &state, Place local) {
    return !local.exists() || local.on(state, state.me);
}

SYMHEAP_DEVICE inline bool can_reach(const State &state, const void *local, size_t bytes) {
    return !is_partial(state) || can_reach(state, find(state, local, bytes));
}

// Reports a fault to the proxy, which prints the message and ends the job. `amend` may add to the
// report. Every member of a group calls this, because one that only waited might keep the reporter
// from running. It uses no ring, so that nothing can hold it up.
template <class Amend>
SYMHEAP_IN_REGISTERS void report_with(Routine routine, Fault fault, uint64_t first, uint64_t second,
                                      uint32_t pe, Amend amend) {
    const State &state = checked_state();
    if (fetch_store<Order::relaxed, Scope::device>(&state.counters->fault_lock, 1u) == 0) {
        Report &slot = state.rings->fault;
        amend(slot);
        slot.entry.pe = pe;
        slot.entry.payload[0] = static_cast<uint64_t>(routine);
        slot.entry.payload[1] = static_cast<uint64_t>(fault);
        slot.entry.payload[2] = first;
        slot.entry.payload[3] = second;
        // Release pairs with the acquire in the proxy's `Rings::fault`.
        store<Order::release, Scope::system>(&slot.stamp, uint64_t{1});
    }
    SYMHEAP_ROLLED
    while (load<Order::relaxed, Scope::device>(&state.counters->fault_lock)) pause(LASTING_PAUSES);
}

SYMHEAP_NORETURN SYMHEAP_DEVICE inline void report(Routine routine, Fault fault, uint64_t first,
                                                   uint64_t second) {
    report_with(routine, fault, first, second, 0, [](Report &) {});
    halted();
}

// One call from a kernel: its routine, its context, and the checks of its arguments. A check that
// fails does not return.
struct Call {
    const State &state;
    Routine routine;
    unsigned ring;
    // The team whose ranks the call takes for PEs, or null for the world.
    const Team *ranks = nullptr;

    // `block` is the index of the calling group's block, which chooses a shared ring.
    SYMHEAP_DEVICE explicit Call(Routine called, shmem_ctx_t context = SHMEM_CTX_DEFAULT,
                                 unsigned block = block_index())
        : state(detail::state()), routine(called), ring(shared_ring(block)) {
        if (context == SHMEM_CTX_DEFAULT) return;
        const uint64_t handle = address_of(context);
        const Context &found = state.contexts[handle % CONTEXT_COUNT];
        require(handle != 0 && found.handle == handle, Fault::NoSuchContext, handle);
        ranks = &state.teams[found.team];
        if (found.ring != 0) ring = found.ring;
    }

    // For a function that is not inlined. Through `state` it would have to load what a CUDA kernel
    // has in constant memory.
    SYMHEAP_DEVICE Call own_copy() const { return {checked_state(), *this}; }

    SYMHEAP_DEVICE Call(const State &same, const Call &other)
        : state(same), routine(other.routine), ring(other.ring), ranks(other.ranks) {}

    SYMHEAP_DEVICE Queue queue() const { return {state, ring}; }

    SYMHEAP_DEVICE void require(bool ok, Fault fault, uint64_t first = 0,
                                uint64_t second = 0) const {
        if (__builtin_expect(!ok, false)) report(routine, fault, first, second);
    }

    SYMHEAP_DEVICE size_t bytes_of(size_t count, size_t size) const {
        // With SIZE_MAX itself, clang emits an intrinsic that the SYCL CPU runtime cannot link.
        const bool fits = (count | size) >> 32 == 0 || size == 0 || count <= (SIZE_MAX - 1) / size;
        require(fits, Fault::Overflow, count, size);
        return count * size;
    }

    SYMHEAP_DEVICE const Team &team(shmem_team_t team) const {
        const uint64_t handle = address_of(team);
        const Team &found = state.teams[(handle - 1) % TEAM_COUNT];
        require(handle != 0 && found.handle == handle, Fault::NoSuchTeam, handle);
        return found;
    }

    // The world's number for a PE that the program named.
    SYMHEAP_DEVICE uint32_t translate(int pe) const {
        const uint32_t size = ranks ? ranks->size : state.npes;
        require(uint32_t(pe) < size, Fault::NoSuchPe, uint64_t(int64_t{pe}), size);
        return ranks ? ranks->members[pe].pe : uint32_t(pe);
    }

    SYMHEAP_DEVICE Place place(const void *address, size_t bytes) const {
        return existing(find(state, address, bytes), bytes);
    }

    SYMHEAP_DEVICE Place existing(Place found, size_t bytes) const {
        require(found.exists(), Fault::Range, found.address, bytes);
        return found;
    }

    // Every acquire empties a GPU's first cache, and each load that misses it takes 140 ns on an
    // H100. So the distance is loaded together with the size that says whether it applies.
    SYMHEAP_PATH SYMHEAP_DEVICE Target locate(const void *address, size_t bytes,
                                              uint32_t pe) const {
        Guess guess(state, address);
        char *const mapped = guess.place.on(state, pe);
        if (guess.is_right(state, bytes)) return {guess.place, pe, mapped};
        return target_at(state, existing(find_elsewhere(state, guess.place, bytes), bytes), pe);
    }

    SYMHEAP_DEVICE void require_aligned(const void *address, unsigned width) const {
        require((address_of(address) & (width - 1)) == 0, Fault::Misaligned, address_of(address),
                width);
    }

    // Checks a range on `pe`. An empty range may have any address, and has no place.
    SYMHEAP_PATH SYMHEAP_DEVICE Target range(const void *address, size_t bytes, int pe) const {
        const uint32_t target = translate(pe);
        if (bytes == 0) return {{NO_SPACE, address_of(address)}, target, nullptr};
        return locate(address, bytes, target);
    }

    SYMHEAP_PATH SYMHEAP_DEVICE Target word(const void *address, unsigned width, int pe) const {
        const Target target = range(address, width, pe);
        require_aligned(address, width);
        return target;
    }

    // Checks a range of this PE's that the kernel must touch itself, in elements of `width` bytes.
    SYMHEAP_PATH SYMHEAP_DEVICE Target own(const void *address, size_t bytes,
                                           unsigned width) const {
        if (bytes == 0) return {{NO_SPACE, address_of(address)}, state.me, nullptr};
        const Target target = locate(address, bytes, state.me);
        require_aligned(address, width);
        require(target.mapped, Fault::Unreachable, address_of(address));
        return target;
    }
};

template <class Group>
SYMHEAP_DEVICE Call call_by(const Group &group, Routine routine,
                            shmem_ctx_t context = SHMEM_CTX_DEFAULT) {
    note_call(group, routine);
    return Call(routine, context, group.block());
}

// Counts, for the statistics, a direct operation that may be a poll.
SYMHEAP_DEVICE inline void count_fetch(const State &state, Place place) {
    if (place.flags & uint32_t(COUNTED >> 32)) {
        fetch_add<Order::relaxed, Scope::device>(&state.counters->direct, uint64_t{1});
    }
}

// Records that kernels do more than poll, if the hang monitor has asked. See polls.hpp.
SYMHEAP_DEVICE inline void note_work(const State &state, Place place) {
    if (place.flags & uint32_t(ONLY_POLLED >> 32)) {
        fetch_and<Order::relaxed, Scope::device>(&state.table->spaces[opaque(place.index)].size,
                                                 ~ONLY_POLLED);
    }
}

// Counts a direct operation that is not a poll, and records it as work.
SYMHEAP_DEVICE inline void count_direct(const State &state, Place place) {
    if (__builtin_expect(place.flags != 0, false)) count_fetch(state, place), note_work(state, place);
}

// A place whose only use is its `flags`, freshly loaded. A transfer gets them from here, which
// costs less than holding them in a register throughout.
SYMHEAP_DEVICE inline Place flags_only(const State &state, unsigned index = AREAS) {
    Place place{index, 0};
    holds(state, place, 0, 0);
    return place;
}

SYMHEAP_DEVICE inline void count_direct(const State &state, unsigned index = AREAS) {
    count_direct(state, flags_only(state, index));
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
