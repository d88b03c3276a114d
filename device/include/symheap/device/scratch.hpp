// A team's *scratch*: symmetric memory where data lands before a collective stores or combines it.
// Only the teams in a PE's first few areas have one.
//
// Beside the data are *notices*, a word for each sender. A notice follows its sender's data on the
// same route, and holds the number of the collective's first exchange. Nobody can be more than one
// exchange ahead, so two sets of notices and two halves of the data, used in turn, need no
// acknowledgement.
#pragma once

#include "exchange.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

struct Scratch {
    uint64_t notices[2][NOTICE_COUNT];
    char halves[2][SCRATCH_HALF_BYTES];
};
static_assert(sizeof(Scratch) == SCRATCH_BYTES && SCRATCH_HALF_BYTES % 16 == 0);

SYMHEAP_DEVICE inline bool has_scratch(const Team &team) {
    return team.members[team.rank].area < SCRATCH_COUNT;
}

// The byte at `offset` in a member's scratch.
SYMHEAP_DEVICE inline Target in_scratch(const Collective &collective, unsigned rank,
                                        size_t offset) {
    const size_t start = SCRATCH_OFFSET + collective.team.members[rank].area * SCRATCH_BYTES;
    return collective.on(rank, {AREAS, collective.call.state.areas + start + offset});
}

// The word in `receiver`'s scratch that `sender` sets to `number`.
SYMHEAP_DEVICE inline Target notice_of(const Collective &collective, unsigned receiver,
                                       unsigned sender, uint64_t number) {
    return in_scratch(collective, receiver, (number % 2 * NOTICE_COUNT + sender) * sizeof number);
}

// One thread sends a member this one's notice, after all that it has sent there by the same route.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void send_notice(const Collective &collective, unsigned rank,
                                                        uint64_t number) {
    const Target word = notice_of(collective, rank, collective.team.rank, number);
    send_signal(collective.call.queue(), word, Amo::Swap, number);
}

// One thread waits for the latest exchange's notices from the other members among some ranks.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void await_notices(const Collective &collective,
                                                          unsigned first, unsigned end) {
    const uint64_t number = collective.own_area().exchanges;
    SYMHEAP_ROLLED
    for (unsigned sender = first; sender < end; ++sender) {
        if (sender == collective.team.rank) continue;
        const char *word = notice_of(collective, collective.team.rank, sender, number).mapped;
        await_member(collective, reinterpret_cast<const uint64_t *>(word), sender,
                     [=](uint64_t seen) { return seen == number; });
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
