// The *exchange*, on which every collective rests: all members of a team synchronize, and may
// combine a few bytes.
//
// It goes in rounds, by recursive doubling. If the team's size is not a power of two, the first few
// odd ranks are *extra*: each hands its bytes to the rank below in a first round, and gets the
// result back in a last one. In each round a member writes to its partner's slot for that round,
// and then to that slot's *stamp*, a word with the exchange's number and the call's signature.
// Nobody can be more than one exchange ahead, so two sets of slots, used in turn, need no
// acknowledgement.
//
// Members compare their calls bit for bit. For a call that fits in one exchange, the signature
// holds all that they must agree on. A larger call's first exchange carries its arguments too, in
// the slot.
#pragma once

#include "rma.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

constexpr unsigned MOST_ROUNDS = 32;

// The symmetric memory that a member keeps for a team's exchanges.
struct Area {
    // How many exchanges this member has entered.
    uint64_t exchanges;
    // Where this member's part of a collect starts. A stream's later launches read it here.
    uint64_t collected;
    // A stamp for each parity of the exchange, and each round. It holds the low byte of the
    // exchange's number, above the sender's signature.
    uint64_t stamps[2][MOST_ROUNDS];
    // Buffers of equal size: the total so far, that of lower ranks, and then the slots.
    char buffers[AREA_BYTES - 16 - sizeof stamps];
};
static_assert(sizeof(Area) == AREA_BYTES && offsetof(Area, buffers) % 16 == 0);

// One thread copies an exchange's bytes to or from the program's array. They are often one word.
SYMHEAP_DEVICE inline void copy_few(char *to, const char *from, unsigned bytes) {
    if ((bytes == 4 || bytes == 8) && ((address_of(to) | address_of(from)) & (bytes - 1)) == 0) {
        return write_element(to, bytes, read_element(from, bytes));
    }
    copy({0, 1}, to, from, bytes);
}

// One member's part in one collective.
struct Collective {
    const Call &call;
    const Team &team;
    // What the members must agree on. See `Fault::Mismatch`.
    uint64_t signature;

    SYMHEAP_DEVICE Collective(const Call &called, shmem_team_t handle, Routine kind,
                              size_t bytes = 0, unsigned detail = 0)
        : call(called),
          team(called.team(handle)),
          signature(uint64_t(kind) << 48 | uint64_t{detail} << 16 | bytes % HAS_ARGUMENTS) {}

    SYMHEAP_DEVICE Collective(const Call &called, const Team &found, uint64_t agreed)
        : call(called), team(found), signature(agreed) {}

    // The same collective, for an exchange whose bytes start with the call's arguments.
    SYMHEAP_DEVICE Collective with_arguments() const {
        Collective first = *this;
        first.signature |= HAS_ARGUMENTS;
        return first;
    }

    // How many rounds of doubling there are, which leaves out the two for extra ranks.
    SYMHEAP_DEVICE unsigned doublings() const {
        unsigned count = 0;
        SYMHEAP_ROLLED
        while (team.size >> count > 1) ++count;
        return count;
    }

    // The most bytes that an exchange combines. One thread handles them, so they are few.
    SYMHEAP_DEVICE unsigned capacity() const {
        return unsigned(
            least(unsigned(sizeof(Area::buffers)) / (2 * doublings() + 4) / 16 * 16, 256));
    }

    SYMHEAP_DEVICE Target on(unsigned rank, Place place) const {
        return target_at(call.state, place, team.members[rank].pe);
    }

    SYMHEAP_DEVICE Target area(unsigned rank) const {
        return on(rank, {AREAS, call.state.areas + team.members[rank].area * AREA_BYTES});
    }

    SYMHEAP_DEVICE Area &own_area() const {
        return reinterpret_cast<Area *>(call.state.areas)[team.area];
    }
};

// What a member puts into an exchange: `bytes` that are zero, except for `own_bytes` from `offset`
// on.
struct Contribution {
    unsigned bytes = 0;
    Arithmetic how = {Reduction::Or, Number::Unsigned, 1};
    const char *own = nullptr;
    unsigned own_bytes = 0, offset = 0;
    // Whether the result combines the lower ranks only. Such a contribution is all `own`.
    bool exclusive = false;
    // How many of the first bytes are the call's arguments, which are compared and not combined.
    unsigned argument_bytes = 0;
};

SYMHEAP_DEVICE inline uint64_t word_of(const char *buffer, unsigned index) {
    return reinterpret_cast<const Element<uint64_t> *>(buffer)[index].bits;
}

SYMHEAP_DEVICE inline WordPair &pair_at(char *buffer) {
    return *reinterpret_cast<WordPair *>(buffer);
}

// Reports that the sender made another call. `theirs` is the slot that it wrote. That and this
// member's total start with arguments if their stamps say so.
SYMHEAP_NORETURN SYMHEAP_DEVICE inline void report_mismatch(const Collective &collective,
                                                            unsigned sender, uint64_t stamp,
                                                            uint64_t seen, const char *theirs) {
    const uint32_t pe = collective.team.members[sender].pe;
    const char *ours = collective.own_area().buffers;
    report_with(collective.call.routine, Fault::Mismatch, stamp, seen, pe, [&](Report &report) {
        SYMHEAP_ROLLED
        for (unsigned index = 0; index < ARGUMENT_WORDS; ++index) {
            report.arguments[0][index] = word_of(ours, index);
            report.arguments[1][index] = word_of(theirs, index);
        }
    });
    halted();
}

// Waits for the sender to write a value to `word` that the caller `accepts`, and returns that.
template <class Accepts>
SYMHEAP_DEVICE uint64_t await_member(const Collective &collective, const uint64_t *word,
                                     unsigned sender, Accepts accepts) {
    const Call &call = collective.call;
    uint64_t seen;
    retry_recorded(
        call.state,
        // Acquire pairs with the release in the sender's `send_signal`.
        [&] { return accepts(seen = load<Order::acquire, Scope::system>(word)); },
        [&](Wait &wait) {
            wait.routine = static_cast<uint8_t>(call.routine);
            wait.compare = wait.is_signed = 0;
            wait.width = sizeof *word;
            wait.address = address_of(word);
            wait.value = collective.team.handle;
            wait.count = collective.team.members[sender].pe;
        });
    return seen;
}

// One thread makes an exchange with the other members. The result is valid until this member's next
// exchange. It has the same bits on all members, because lower ranks are always the left operand.
SYMHEAP_BOUNDED SYMHEAP_DEVICE inline char *exchange(const Collective &original,
                                                     const Contribution &contribution = {}) {
    // Copies stay in registers. The originals would be chains of cache misses after each acquire.
    const Call call = original.call.own_copy();
    const Team team = original.team;
    const Collective collective(call, team, original.signature);
    const Contribution input = contribution;
    const Queue queue = collective.call.queue();
    const unsigned rank = collective.team.rank, doublings = collective.doublings();
    const unsigned pairs = collective.team.size - (1u << doublings), bytes = input.bytes;
    const bool paired = rank < 2 * pairs, is_extra = paired && rank % 2;
    const unsigned index = paired ? rank / 2 : rank - pairs, capacity = collective.capacity();

    Area &area = collective.own_area();
    const uint64_t number = ++area.exchanges, stamp = number << 56 | collective.signature;
    char *total = area.buffers, *below = total + capacity;
    SYMHEAP_ROLLED
    for (unsigned at = 0; at < bytes; at += 16) pair_at(total + at) = pair_at(below + at) = {};
    note_work(queue.state, flags_only(queue.state));
    if (input.own_bytes != 0) copy_few(total + input.offset, input.own, input.own_bytes);

    // The first and the last round are between an extra rank and the rank below it, and share slot
    // 0.
    SYMHEAP_ROLLED
    for (unsigned round = 0; round <= doublings + 1; ++round) {
        const bool in_pair = round == 0 || round > doublings;
        if (in_pair ? !paired : is_extra) continue;
        const unsigned other = in_pair ? 0 : index ^ 1u << (round - 1), slot = in_pair ? 0 : round;
        const unsigned partner = in_pair ? rank ^ 1 : other < pairs ? 2 * other : other + pairs;
        const bool sends = !in_pair || is_extra == (round == 0);
        uint64_t *word = &area.stamps[number % 2][slot];
        char *theirs = area.buffers + (2 + 2 * slot + number % 2) * capacity;
        if (sends) {
            if (input.exclusive && round > doublings) {
                combine_few(input.how, total, below, input.own, bytes);
            }
            const Target far = collective.area(partner);
            const Target there = far.plus(address_of(theirs) - address_of(&area));
            if (far.mapped) {
                SYMHEAP_ROLLED
                for (unsigned at = 0; at < bytes; at += 16) {
                    pair_at(there.mapped + at) = pair_at(total + at);
                }
            } else {
                // An earlier stamp said that the slot has been read, and hardware keeps this put
                // after that acquire.
                enqueue_copied(queue, Alone{}, there, total, bytes, CHEAP_RELEASE);
            }
            send_signal(queue, far.plus(address_of(word) - address_of(&area)), Amo::Swap, stamp);
            if (in_pair) continue;
        }
        const uint64_t seen = await_member(collective, word, partner,
                                           [=](uint64_t any) { return any >> 56 == stamp >> 56; });
        const unsigned argument_bytes = opaque(input.argument_bytes);
        uint64_t differs = seen ^ stamp;
        // An extra rank's arguments have been checked by its partner, and it gets only the result.
        SYMHEAP_ROLLED
        for (unsigned at = 0; at < argument_bytes / 8 && !is_extra; ++at) {
            differs |= word_of(theirs, at) ^ word_of(total, at);
        }
        if (differs) report_mismatch(original, partner, stamp, seen, theirs);
        if (is_extra) return theirs;
        if (bytes == argument_bytes) continue;
        const bool lower = partner < rank;
        if (input.exclusive && lower) combine_few(input.how, below, theirs, below, bytes);
        theirs += argument_bytes;
        char *const sum = total + argument_bytes;
        combine_few(input.how, sum, lower ? theirs : sum, lower ? sum : theirs,
                    bytes - argument_bytes);
    }
    return input.exclusive ? below : total;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
