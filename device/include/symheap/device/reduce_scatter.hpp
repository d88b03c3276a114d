// A reduction whose result is cut into one piece for each member. NVSHMEM has it.
#pragma once

#include "collectives.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// `source` has `bytes` for each member, and `dest` gets the reduction of this member's.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void reduce_scatter_bytes(const Call &call, const Group &group,
                                                          shmem_team_t team, void *dest,
                                                          const void *source, size_t bytes,
                                                          Arithmetic how) {
    // Tells it from a whole reduction of the same size.
    constexpr unsigned SCATTERED = 0x100;
    const Collective collective(call, team, call.routine, bytes, SCATTERED | type_code(how));
    const unsigned rank = collective.team.rank, size = collective.team.size;
    const Target to = call.own(dest, bytes, how.width);
    const Target part = call.own(source, call.bytes_of(size, bytes), how.width).plus(rank * bytes);
    // In place, the first member still reads what `dest` holds. Nobody else reads `part`.
    const bool in_place = dest == source;
    const Target sum = in_place ? part : to;
    enter(collective, group);
    move(collective, share_of(group), Op::Get, rank, part.place, sum, bytes);
    group.sync();
    SYMHEAP_ROLLED
    for (unsigned step = 1; step < size && bytes != 0; ++step) {
        absorb(collective, group, how, rank_after(collective.team, step), part.place, sum.mapped,
               bytes);
    }
    settle(collective, group);
    if (in_place) {
        move(collective, share_of(group), Op::Get, rank, sum.place, to, bytes);
        group.sync();
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
