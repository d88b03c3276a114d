// The step that every collective rests on: all members of a team meet, and may combine a few bytes.
//
// They pair off by recursive doubling. If the size is not a power of two, the first few odd ranks
// first hand their part to the rank below, and get the result back last. A member writes its
// partner's slot for the step, and then that slot's stamp. Nobody can be more than one meeting
// ahead, so two sets of slots, used in turn, need no acknowledgement.
//
// Members compare their calls bit for bit. The stamp says all about a call of one meeting. A longer
// call's first meeting carries its arguments too, in the slot.
#pragma once

#include "rma.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

constexpr unsigned MOST_STEPS = 32;

// What a member keeps for a team.
struct Area {
    // The meetings that this member has entered.
    uint64_t meetings;
    // Where this member's part of a collect starts, for the launches that follow its meeting.
    uint64_t collected;
    // By the meeting's parity and the step: the low byte of its number, above the signature.
    uint64_t stamps[2][MOST_STEPS];
    // Buffers of equal size: the total so far, that of lower ranks, and then the slots.
    char buffers[AREA_BYTES - 16 - sizeof stamps];
};
static_assert(sizeof(Area) == AREA_BYTES && offsetof(Area, buffers) % 16 == 0);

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

    // For a meeting whose offer starts with arguments.
    SYMHEAP_DEVICE Collective with_arguments() const {
        Collective first = *this;
        first.signature |= HAS_ARGUMENTS;
        return first;
    }

    // The rounds of doubling.
    SYMHEAP_DEVICE unsigned rounds() const {
        unsigned count = 0;
        SYMHEAP_ROLLED
        while (team.size >> count > 1) ++count;
        return count;
    }

    // The most bytes that a meeting combines. One thread handles them, so they are few.
    SYMHEAP_DEVICE unsigned capacity() const {
        return unsigned(least(unsigned(sizeof(Area::buffers)) / (2 * rounds() + 4) / 16 * 16, 256));
    }

    SYMHEAP_DEVICE Target on(unsigned rank, Place place) const {
        return target_at(call.state, place, team.members[rank].pe);
    }

    SYMHEAP_DEVICE Target area(unsigned rank) const {
        return on(rank, {AREAS, call.state.areas + team.members[rank].area * AREA_BYTES});
    }

    SYMHEAP_DEVICE Area &own_area() const {
        return *reinterpret_cast<Area *>(area(team.rank).mapped);
    }
};

// What a member brings to a meeting: `bytes` of zeros, but for `own_bytes` from `offset` on.
struct Offer {
    unsigned bytes = 0;
    Arithmetic how = {Reduction::Or, Number::Unsigned, 1};
    const char *own = nullptr;
    unsigned own_bytes = 0, offset = 0;
    // Whether the result is the sum over lower ranks only. Such an offer is all `own`.
    bool exclusive = false;
    // The first bytes that are the call's arguments, on which all must agree.
    unsigned agreed = 0;
};

SYMHEAP_DEVICE inline uint64_t word_of(const char *buffer, unsigned index) {
    return reinterpret_cast<const Element<uint64_t> *>(buffer)[index].bits;
}

// `theirs` is the sender's slot. It and this member's total have arguments if their stamps say so.
SYMHEAP_DEAD_END SYMHEAP_DEVICE inline void report_mismatch(const Collective &collective,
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

// Returns the stamp that the sender writes for the same meeting as `stamp`.
SYMHEAP_DEVICE inline uint64_t await_stamp(const Collective &collective, const uint64_t *word,
                                           uint64_t stamp, unsigned sender) {
    const Call &call = collective.call;
    uint64_t seen;
    retry_on_show(
        call.state,
        // Acquire pairs with the release in the sender's `send_signal`.
        [&] { return (seen = load<Order::acquire, Scope::system>(word)) >> 56 == stamp >> 56; },
        [&](Wait &wait) {
            wait.routine = static_cast<uint8_t>(call.routine);
            wait.compare = wait.is_signed = 0;
            wait.width = sizeof stamp;
            wait.address = address_of(word);
            wait.value = collective.team.handle;
            wait.count = collective.team.members[sender].pe;
        });
    return seen;
}

// The caller alone meets the other members. The result is valid until this member's next meeting,
// and has the same bits on all of them, because lower ranks are always on the left.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline char *meet(const Collective &collective,
                                                  const Offer &offer = {}) {
    const Share alone{0, 1};
    const Queue queue = collective.call.queue();
    const unsigned rank = collective.team.rank, rounds = collective.rounds();
    const unsigned pairs = collective.team.size - (1u << rounds), bytes = offer.bytes;
    const bool paired = rank < 2 * pairs, aside = paired && rank % 2;
    const unsigned index = paired ? rank / 2 : rank - pairs, capacity = collective.capacity();

    Area &area = collective.own_area();
    const uint64_t number = ++area.meetings, stamp = number << 56 | collective.signature;
    char *total = area.buffers, *below = total + capacity;
    SYMHEAP_ROLLED
    for (unsigned at = 0; at < bytes; at += 16) {
        *reinterpret_cast<WordPair *>(total + at) = *reinterpret_cast<WordPair *>(below + at) = {};
    }
    note_work(queue.state, flags_only(queue.state));
    if (offer.own_bytes != 0) copy(alone, total + offer.offset, offer.own, offer.own_bytes);

    // The first and the last step are those within a pair, which share slot 0.
    SYMHEAP_ROLLED
    for (unsigned step = 0; step <= rounds + 1; ++step) {
        const bool in_pair = step == 0 || step > rounds;
        if (in_pair ? !paired : aside) continue;
        const unsigned other = in_pair ? 0 : index ^ 1u << (step - 1), slot = in_pair ? 0 : step;
        const unsigned partner = in_pair ? rank ^ 1 : other < pairs ? 2 * other : other + pairs;
        const bool sends = !in_pair || aside == (step == 0);
        uint64_t *word = &area.stamps[number % 2][slot];
        char *theirs = area.buffers + (2 + 2 * slot + number % 2) * capacity;
        if (sends) {
            if (offer.exclusive && step > rounds) {
                combine_few(offer.how, total, below, offer.own, bytes);
            }
            const Target far = collective.area(partner);
            const Target there = far.plus(address_of(theirs) - address_of(&area));
            if (far.mapped) {
                copy(alone, there.mapped, total, bytes);
            } else {
                // The partner has read the slot, as its last stamp said. Hardware keeps this store
                // after that acquire, but C++ and ThreadSanitizer want a release too.
                constexpr Order order = IS_RELEASE_CHEAP ? Order::release : Order::relaxed;
                enqueue_copied(queue, Alone{}, there, total, bytes, order);
            }
            send_signal(queue, far.plus(address_of(word) - address_of(&area)), Amo::Swap, stamp);
            if (in_pair) continue;
        }
        const uint64_t seen = await_stamp(collective, word, stamp, partner);
        const unsigned agreed = afresh(offer.agreed);
        uint64_t differs = seen ^ stamp;
        // A member that stood aside has been checked by its mate, and gets only the result.
        SYMHEAP_ROLLED
        for (unsigned at = 0; at < agreed / 8 && !aside; ++at) {
            differs |= word_of(theirs, at) ^ word_of(total, at);
        }
        if (differs) report_mismatch(collective, partner, stamp, seen, theirs);
        if (aside) return theirs;
        if (bytes == agreed) continue;
        const bool lower = partner < rank;
        if (offer.exclusive && lower) combine_few(offer.how, below, theirs, below, bytes);
        theirs += agreed;
        char *const sum = total + agreed;
        combine_few(offer.how, sum, lower ? theirs : sum, lower ? sum : theirs, bytes - agreed);
    }
    return offer.exclusive ? below : total;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
