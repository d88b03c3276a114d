// Reduce-scatter, for the NVSHMEM headers: a reduction that leaves each member one piece of the
// result.
#pragma once

#include "reductions.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// `source` has `bytes` for each member, and `dest` gets the reduction of this member's.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void reduce_scatter_bytes(const Call &call, const Group &group,
                                                          shmem_team_t team, void *dest,
                                                          const void *source, size_t bytes,
                                                          Arithmetic how, Part part = {}) {
    const Collective collective(call, team, call.routine, bytes, SCATTERED | type_code(how));
    const unsigned rank = collective.team.rank, size = collective.team.size;
    const Target to = call.own(dest, bytes, how.width);
    const Target from = call.own(source, call.bytes_of(size, bytes), how.width);
    if (bytes != 0 && bytes <= collective.team.tuning.eager_each) {
        Delivery delivery{from, unsigned(bytes), local_array(), from.place, 0, size};
        delivery.has_part_for_each = true;
        return combine_eagerly(collective, group, how, delivery, to.mapped, size, part);
    }
    const Target own = from.plus(rank * bytes);
    // If the call is in place, rank 0 still has to read the start of this member's array. So the
    // sum is made in `own`, which nobody else reads, and is moved afterwards.
    const Piece slice = part.slice(bytes);
    const Target sum = (dest == source ? own : to).plus(slice.start);
    if (part.does(Stage::open)) {
        begin_collective(collective, group, bytes, local_array(), from.place);
    }
    if (part.does(Stage::bulk)) {
        reduce_range(collective, group, how, sum, own.plus(slice.start), slice.bytes, part.grid);
    }
    if (part.does(Stage::close)) end_collective(collective, group);
    if (part.does(Stage::after) && dest == source) {
        move(collective, share_of(group), Route::direct, Op::Get, rank, sum.place,
             to.plus(slice.start), slice.bytes);
        group.sync();
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
