// Scans, on bytes. They have a reduction's three sizes. In a large one, each member owns a piece of
// every member's arrays.
#pragma once

#include "reductions.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// One group's scan of the same range on every member, in rank order.
//
// The running sum needs memory that both the group and the proxy can reach, so it is kept in this
// PE's `dest`, whose own result comes last. Each method starts and ends with the group synced.
template <class Group>
struct Scan {
    const Collective &collective;
    const Group &group;
    Arithmetic sum;
    // This PE's copies of the range.
    Target dest, source;
    size_t bytes;
    bool exclusive;

    // For a `dest` that is not `source`. The sum goes up the ranks, and each gets a copy. That has
    // overwritten this member's own result, which is then computed again.
    SYMHEAP_DEVICE void out_of_place() const {
        const unsigned me = collective.team.rank, size = collective.team.size;
        SYMHEAP_ROLLED
        for (unsigned rank = 0; rank < size; ++rank) {
            advance_to(rank);
            transfer(Op::Put, rank, dest.place);
        }
        if (me == size - 1) return;
        if (me > unsigned{exclusive}) transfer(Op::Get, me - 1, dest.place);
        advance_to(me);
    }

    // For a `dest` that is `source`. This member's values are where the sum must go, so they first
    // change places with rank 0's. The sum then goes up the ranks and leaves in each what it was on
    // arrival, which is an exclusive scan. For an inclusive one it comes down again, and moves each
    // result one rank lower.
    SYMHEAP_DEVICE void in_place() const {
        const unsigned me = collective.team.rank, size = collective.team.size;
        const auto holder = [me](unsigned member) { return member == me ? 0 : member; };
        if (me != 0) swap_with(0);
        SYMHEAP_ROLLED
        for (unsigned rank = 1; rank < size; ++rank) swap_with(holder(rank), true);
        if (exclusive) clear();
        SYMHEAP_ROLLED
        for (unsigned rank = exclusive ? 0 : size - 1; rank != 0; --rank) swap_with(holder(rank));
        if (me != 0) swap_with(0);
    }

private:
    // Turns the sum from the result of the rank below into that of `rank`.
    SYMHEAP_DEVICE void advance_to(unsigned rank) const {
        const unsigned first = exclusive;
        if (rank < first) return clear();
        if (rank == first) return transfer(Op::Get, 0, source.place);
        combine_from(collective, group, sum, dest.mapped, dest.mapped,
                     collective.on(rank - first, source.place), bytes);
    }

    SYMHEAP_OUTLINED SYMHEAP_DEVICE void clear() const {
        clear_bytes(share_of(group), dest.mapped, bytes);
        group.sync();
    }

    // Copies the sum to or from a member's `there`.
    SYMHEAP_OUTLINED SYMHEAP_DEVICE void transfer(Op op, unsigned rank, Place there) const {
        const Route route = collective.on(rank, there).mapped ? Route::direct : Route::ring;
        move(collective, share_of(group), route, op, rank, there, dest, bytes);
        if (route == Route::ring && group.rank() == 0) await_moves(collective);
        group.sync();
    }

    // Swaps the sum with a member's `dest`. If `adds`, the new sum is the old one plus those
    // values.
    SYMHEAP_OUTLINED SYMHEAP_DEVICE void swap_with(unsigned rank, bool adds = false) const {
        const Queue queue = collective.call.queue();
        const Target theirs = collective.on(rank, dest.place);
        if (theirs.mapped) {
            swap_bytes(share_of(group), dest.mapped, theirs.mapped, bytes);
            group.sync();
            if (!adds) return;
        }
        read_from(queue, group, theirs, bytes, [&](size_t at, const char *read, size_t len) {
            const Target here = dest.plus(at), there = theirs.plus(at);
            if (!there.mapped) {
                by_leader(group, [&] {
                    queue.await_completed(enqueue_in_place(queue, Op::Put, there, here.place, len));
                });
            }
            if (!adds) return copy(share_of(group), here.mapped, read, len);
            combine(share_of(group), sum, {here.mapped, here.mapped, read}, len);
        });
    }
};

template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void scan_bytes(const Call &call, const Group &group,
                                                shmem_team_t team, void *dest, const void *source,
                                                size_t bytes, Arithmetic how, bool exclusive,
                                                Part part = {}) {
    const Collective collective(call, team, exclusive ? Routine::SumExscan : Routine::SumInscan,
                                bytes, type_code(how));
    const Target to = call.own(dest, bytes, how.width), from = call.own(source, bytes, how.width);
    if (bytes <= collective.capacity()) {
        const Contribution input{unsigned(bytes), how, from.mapped, unsigned(bytes), 0, true};
        return by_leader(group, [&] { exchange_into(collective, to.mapped, input, !exclusive); });
    }
    const unsigned rank = collective.team.rank;
    if (bytes <= collective.team.tuning.eager_reduce) {
        Delivery delivery{from, unsigned(bytes), to.place, from.place, 0, rank + 1};
        delivery.first_receiver = rank;
        const unsigned count = rank + !exclusive;
        return combine_eagerly(collective, group, how, delivery, to.mapped, count, part);
    }
    const Piece piece(bytes, collective.team.size, rank);
    const Piece slice = part.slice(piece.bytes);
    if (part.does(Stage::open)) begin_collective(collective, group, bytes, to.place, from.place);
    if (part.does(Stage::bulk) && slice.bytes != 0) {
        const size_t start = piece.start + slice.start;
        const Scan<Group> scan{collective,       group,       how,      to.plus(start),
                               from.plus(start), slice.bytes, exclusive};
        dest == source ? scan.in_place() : scan.out_of_place();
    }
    if (part.does(Stage::close)) end_collective(collective, group);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
