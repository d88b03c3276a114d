// Collectives of middle size, whose data is sent *eagerly*: before its receiver has arrived.
//
// Each sender puts its data in every receiver's scratch, with a notice behind it. Only then do the
// members compare their arguments, in the same exchange with which a large collective starts. So
// the data travels during that exchange, and members that chose different algorithms still meet in
// it. No member touches another's arrays, so there is no second exchange.
#pragma once

#include "moves.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// What one member sends and gets.
struct Delivery {
    // This member's source, and how much of it a receiver gets.
    Target from;
    unsigned bytes;
    // The arrays that the members compare.
    Place dest, source;
    // This member gets the data of these ranks. If it is among them, it sends its own.
    unsigned first_sender, senders;
    // It sends to the ranks from this one on.
    unsigned first_receiver = 0;
    // Whether each receiver gets a part of its own, in rank order.
    bool has_part_for_each = false;
    // How far apart the senders' data lies in the scratch.
    unsigned spacing = bytes;

    // Where the first sender's data lies in a scratch. It lines up with `dest` for wide accesses.
    SYMHEAP_DEVICE size_t start(uint64_t number) const {
        return offsetof(Scratch, halves) + number % 2 * SCRATCH_HALF_BYTES + dest.address % 16;
    }
};

// Copies to or from a scratch. It is outlined so that a kernel holds the loops once.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void copy_delivered(Share share, char *to, const char *from,
                                                           size_t bytes) {
    copy(share, to, from, bytes);
}

// Returns when this member's scratch has all that it gets, and its source may change.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void deliver(const Collective &collective, const Group &group,
                                             const Delivery &delivery) {
    const Team &team = collective.team;
    const Queue queue = collective.call.queue();
    const unsigned bytes = delivery.bytes, index = team.rank - delivery.first_sender;
    group.sync();
    const uint64_t number = collective.own_area().exchanges + 1;
    const size_t offset = delivery.start(number) + index * delivery.spacing;
    // Up to the size that a blocking put copies, the source is free without a round trip.
    const bool is_copied = bytes <= COPIED_PUT_BYTES;
    // This member's own copy comes last.
    SYMHEAP_ROLLED
    for (unsigned step = 1; step <= team.size && index < delivery.senders; ++step) {
        const unsigned rank = rank_after(team, step);
        if (rank < delivery.first_receiver) continue;
        const Target here = delivery.from.plus(delivery.has_part_for_each ? rank * bytes : 0);
        const Target there = in_scratch(collective, rank, offset);
        if (there.mapped) {
            copy_delivered(share_of(group), there.mapped, here.mapped, bytes);
        } else if (is_copied) {
            // As in `exchange`, an earlier stamp said that the owner has read this memory.
            enqueue_copied(queue, group, there, here.mapped, bytes, CHEAP_RELEASE);
        } else {
            move(collective, share_of(group), Route::ring, Op::Put, rank, there.place, here, bytes);
        }
        group.sync();
        if (group.rank() == 0 && rank != team.rank) send_notice(collective, rank, number);
    }
    by_leader(group, [&] {
        const uint64_t sent = is_copied || index >= delivery.senders ? 0 : queue.end();
        exchange_arguments(collective, bytes, delivery.dest, delivery.source);
        await_notices(collective, delivery.first_sender, delivery.first_sender + delivery.senders);
        queue.await_completed(sent);
    });
}

// Where the first sender's data is, after `deliver`.
SYMHEAP_DEVICE inline Target delivered(const Collective &collective, const Delivery &delivery) {
    const size_t start = delivery.start(collective.own_area().exchanges);
    return in_scratch(collective, collective.team.rank, start);
}

// Delivers the senders' data to `dest`, in rank order.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void copy_eagerly(const Collective &collective, const Group &group,
                                                  Delivery delivery, Part part) {
    if (part.does(Stage::open)) deliver(collective, group, delivery);
    if (!part.does(Stage::bulk)) return;
    const unsigned rank = collective.team.rank;
    const Piece slice = part.slice(delivery.senders * delivery.bytes);
    const Target here = delivered(collective, delivery).plus(slice.start);
    const Target to = collective.on(rank, delivery.dest).plus(slice.start);
    // An alltoall's `dest` may be memory that only the proxy can reach.
    const Route route = to.mapped ? Route::direct : Route::ring;
    move(collective, share_of(group), route, Op::Put, rank, to.place, here, slice.bytes);
    if (route == Route::ring && group.rank() == 0) await_moves(collective);
    group.sync();
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
