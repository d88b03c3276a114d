// Barriers, and the collectives that only move bytes.
//
// A few bytes travel inside one exchange (exchange.hpp). More are sent eagerly (eager.hpp), up to a
// size that the host has chosen for the team. The rest are moved in place (moves.hpp).
//
// A stream runs a large collective in stages (parts.hpp). Its messages are the same, so it pairs
// with a member whose kernel makes the call in one piece.
#pragma once

#include "eager.hpp"
#include "ordering.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Does a small collective, as one exchange, and stores its result. `add_own` turns an exclusive
// scan into an inclusive one.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void exchange_into(const Collective &collective, char *dest,
                                                          const Contribution &input,
                                                          bool add_own = false) {
    const char *result = exchange(collective, input);
    if (add_own) {
        combine_few(input.how, dest, result, input.own, input.bytes);
    } else if (input.bytes != 0) {
        copy_few(dest, result, input.bytes);
    }
}

// A barrier is a quiet of the default context, and then a sync.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void sync_team(const Call &call, const Group &group,
                                                  shmem_team_t team, bool barrier) {
    const Collective collective(call, team, Routine::Sync);
    by_leader(group, [&] {
        if (barrier) quiet_rings(call.queue(), collective.team.size > 1);
        exchange(collective);
    });
}

// Each member but the root fetches one piece from it, and passes that to the others.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void broadcast_bytes(const Call &call, const Group &group,
                                                     shmem_team_t team, void *dest,
                                                     const void *source, size_t bytes, int PE_root,
                                                     Part part = {}) {
    const auto root = unsigned(PE_root);
    const Collective collective(call, team, Routine::Broadcast, bytes, root);
    const unsigned rank = collective.team.rank, size = collective.team.size;
    call.require(root < size, Fault::NoSuchPe, uint64_t(int64_t{PE_root}), size);
    const Target to = call.own(dest, bytes, 1), from = call.own(source, bytes, 1);
    const bool is_root = rank == root;
    if (bytes <= collective.capacity()) {
        Contribution input{unsigned(bytes)};
        if (is_root) input.own = from.mapped, input.own_bytes = input.bytes;
        return by_leader(group, [&] { exchange_into(collective, to.mapped, input); });
    }
    if (bytes <= collective.team.tuning.eager_broadcast) {
        const Delivery delivery{from, unsigned(bytes), to.place, from.place, root, 1};
        return copy_eagerly(collective, group, delivery, part);
    }
    const Piece piece = is_root ? Piece(bytes, 1, 0) : Piece(bytes, size - 1, rank - (rank > root));
    const Target mine = to.plus(piece.start), original = from.plus(piece.start);
    const Share share = share_of(group);
    if (part.does(Stage::open)) {
        by_leader(group, [&] {
            exchange_arguments(collective, bytes, to.place, from.place);
            move(collective, {0, 1}, Route::ring, Op::Get, root, original.place, mine, piece.bytes);
            await_moves(collective);
        });
    }
    if (part.does(Stage::bulk)) {
        const Piece slice = part.slice(piece.bytes);
        const Target here = mine.plus(slice.start);
        move(collective, share, Route::direct, Op::Get, root, original.plus(slice.start).place, here,
             slice.bytes);
        group.sync();
        if (!is_root) {
            put_to_all(collective, share, Route::direct, here.place, here, slice.bytes, root);
        }
    }
    if (part.does(Stage::close)) {
        if (!is_root) {
            put_to_all(collective, share, Route::ring, mine.place, mine, piece.bytes, root);
        }
        end_collective(collective, group);
    }
}

// The rest of a collect, after its first exchange: it puts `from` to every member's `to`.
template <class Group>
SYMHEAP_DEVICE void finish_collect(const Collective &collective, const Group &group,
                                   const Target &to, const Target &from, size_t bytes, Part part) {
    const Share share = share_of(group);
    if (part.does(Stage::open)) put_to_all(collective, share, Route::ring, to.place, from, bytes);
    if (part.does(Stage::bulk)) {
        const Piece slice = part.slice(bytes);
        put_to_all(collective, share, Route::direct, to.plus(slice.start).place,
                   from.plus(slice.start), slice.bytes);
    }
    if (part.does(Stage::close)) end_collective(collective, group);
}

// `bytes` may differ between members. The first exchange sums those of the lower ranks.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void collect_bytes(const Call &call, const Group &group,
                                                   shmem_team_t team, void *dest,
                                                   const void *source, size_t bytes,
                                                   Part part = {}) {
    const Collective collective(call, team, Routine::Collect);
    const Target from = call.own(source, bytes, 1);
    if (part.does(Stage::open)) {
        by_leader(group, [&] {
            const Arithmetic sum{Reduction::Sum, Number::Unsigned, 8};
            const uint64_t words[] = {argument_of(call.state, find(call.state, dest, 1)), bytes};
            const char *const own = reinterpret_cast<const char *>(words);
            const Contribution input{16, sum, own, 16, 0, true, 8};
            collective.own_area().collected =
                word_of(exchange(collective.with_arguments(), input), 1);
        });
    }
    const size_t start = collective.own_area().collected;
    finish_collect(collective, group, call.own(dest, start + bytes, 1).plus(start), from, bytes,
                   part);
}

template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void fcollect_bytes(const Call &call, const Group &group,
                                                    shmem_team_t team, void *dest,
                                                    const void *source, size_t bytes,
                                                    Part part = {}) {
    const Collective collective(call, team, Routine::Fcollect, bytes);
    const size_t total = call.bytes_of(collective.team.size, bytes);
    const size_t start = collective.team.rank * bytes;
    const Target to = call.own(dest, total, 1), from = call.own(source, bytes, 1);
    if (total <= collective.capacity()) {
        Contribution input{unsigned(total)};
        input.own = from.mapped, input.own_bytes = unsigned(bytes), input.offset = unsigned(start);
        return by_leader(group, [&] { exchange_into(collective, to.mapped, input); });
    }
    if (bytes <= collective.team.tuning.eager_each) {
        const unsigned size = collective.team.size;
        const Delivery delivery{from, unsigned(bytes), to.place, local_array(), 0, size};
        return copy_eagerly(collective, group, delivery, part);
    }
    if (part.does(Stage::open)) begin_collective(collective, group, bytes, to.place, local_array());
    finish_collect(collective, group, to.plus(start), from, bytes, part);
}

// Starts the caller's share of an alltoall's puts on one route, which the groups of `grid` share.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void start_alltoall(const Collective &collective,
                                                           Share share, Route route,
                                                           Target to, Target from,
                                                           const Strided &shape, Share grid) {
    // Here a piece's `start` and `bytes` count the shape's blocks.
    const Piece slice(shape.count, grid.size, grid.rank, SLICE_GRAIN / 16);
    Strided sliced = shape;
    sliced.count = slice.bytes;
    const Place there = to.plus(shape.offset(slice.start, shape.remote_stride)).place;
    const auto touching = ptrdiff_t(shape.block);
    SYMHEAP_ROLLED
    for (unsigned step = 0; step < collective.team.size && sliced.count != 0; ++step) {
        const unsigned rank = rank_after(collective.team, step);
        const Target here =
            from.plus(shape.offset(rank * shape.count + slice.start, shape.local_stride));
        if (shape.remote_stride == touching && shape.local_stride == touching) {
            move(collective, share, route, Op::Put, rank, there, here,
                 sliced.count * shape.block * shape.width);
        } else if (const Target target = collective.on(rank, there);
                   route == (target.mapped ? Route::direct : Route::ring)) {
            start_strided(collective.call.queue(), share, Op::Put, target, here.mapped, sliced);
        }
    }
}

// Member `i`'s `j`th piece becomes member `j`'s `i`th. `shape` is that of one piece, whose remote
// side is in `dest`.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void alltoall_bytes(const Call &call, const Group &group,
                                                    shmem_team_t team, void *dest,
                                                    const void *source, const Strided &shape,
                                                    Part part = {}) {
    const size_t bytes = call.bytes_of(call.bytes_of(shape.count, shape.block), shape.width);
    // Without gaps, the width of an element makes no difference.
    const auto touching = ptrdiff_t(shape.block);
    const bool has_gaps =
        bytes != 0 && (shape.remote_stride != touching || shape.local_stride != touching);
    const Collective collective(call, team, Routine::Alltoall, bytes,
                                has_gaps ? unsigned(shape.width) : 0);
    Target to{}, from{};
    Place first = local_array();
    if (bytes != 0) {
        Strided whole = shape;
        whole.count = call.bytes_of(shape.count, collective.team.size);
        to.place = first = place_of(call, dest, whole, shape.remote_stride);
        to = to.plus(shape.offset(collective.team.rank * shape.count, shape.remote_stride));
        call.require(can_reach(call.state, place_of(call, source, whole, shape.local_stride)),
                     Fault::Unreachable, address_of(source));
        from = call.own(source, 1, 1);
        if (!has_gaps && bytes <= collective.team.tuning.eager_each) {
            Delivery delivery{from, unsigned(bytes), first, local_array(), 0, collective.team.size};
            delivery.has_part_for_each = true;
            return copy_eagerly(collective, group, delivery, part);
        }
    }
    if (part.does(Stage::open)) {
        begin_collective(collective, group, bytes, first, local_array(),
                         has_gaps ? &shape : nullptr);
        start_alltoall(collective, share_of(group), Route::ring, to, from, shape, {0, 1});
    }
    if (part.does(Stage::bulk)) {
        start_alltoall(collective, share_of(group), Route::direct, to, from, shape, part.grid);
    }
    if (part.does(Stage::close)) end_collective(collective, group);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
