// Reductions, on bytes.
//
// A few bytes travel inside one exchange. More are sent eagerly, and every member combines them in
// rank order. Otherwise each member owns a piece of the arrays, and during the call nobody else
// touches that piece on any member. So all get the same bits, `dest` may be `source`, and the
// blocks of a grid can each take a slice of the piece with no more exchanges.
#pragma once

#include "collectives.hpp"
#include "combine.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Reads a member's bytes, and gives them to the group by `use(offset, values, bytes)`, in one or
// more chunks. Then it syncs the group.
template <class Group, class Use>
SYMHEAP_DEVICE void read_from(const Queue &queue, const Group &group, const Target &from,
                              size_t bytes, Use use) {
    if (from.mapped) use(0, from.mapped, bytes);
    SYMHEAP_ROLLED
    for (size_t done = from.mapped ? bytes : 0; done < bytes;) {
        done += fetch_through_cells(
            queue, group, from.plus(done), {Op::Get, bytes - done},
            [&](const char *filled, size_t fetched) { use(done, filled, fetched); });
    }
    group.sync();
}

// Combines `left` with `from`, into `total`, and syncs the group.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void combine_from(const Collective &collective, const Group &group,
                                                  Arithmetic how, char *total, const char *left,
                                                  const Target &from, size_t bytes) {
    read_from(collective.call.queue(), group, from, bytes,
              [&](size_t at, const char *read, size_t len) {
                  combine(share_of(group), how, {total + at, left + at, read}, len);
              });
}

// Where a group has the proxy put the values of the members that it cannot read itself. Each gets
// a *room* in the team's scratch, so all of them are fetched at once.
struct Rooms {
    // Where the first room is in the scratch. It lines up with the arrays.
    unsigned start = 0;
    // Whether the next rank's room is the result, which holds nothing yet. That spares the cache.
    bool uses_result = false;
    // What each holds. It is 0 if there are no rooms, and the values then come through cells.
    size_t bytes = 0;

    // The groups of `grid` share the scratch.
    SYMHEAP_DEVICE Rooms(const Collective &collective, Place array, bool in_place, Share grid) {
        const Team &team = collective.team;
        unsigned count = 0;
        SYMHEAP_ROLLED
        for (unsigned step = 1; step < team.size && team.nodes > 1; ++step) {
            if (collective.on(rank_after(team, step), array).mapped) continue;
            const bool is_spared = step == 1 && !in_place;
            uses_result |= is_spared, count += !is_spared;
        }
        if (count == 0) {
            bytes = uses_result ? SIZE_MAX : 0;
        } else if (has_scratch(team)) {
            const auto each = unsigned(sizeof(Scratch::halves) - 16) / grid.size / count / 16 * 16;
            start = unsigned(offsetof(Scratch, halves) + array.address % 16);
            start += grid.rank * count * each;
            bytes = each < CELL_BYTES ? 0 : each;
        }
    }

    // The room of the member that is `step` ranks on. `taken` counts the bytes of those before it.
    SYMHEAP_DEVICE Target take(const Collective &collective, unsigned step, const Target &result,
                               size_t &taken) const {
        if (step == 1 && uses_result) return result;
        taken += bytes;
        return in_scratch(collective, collective.team.rank, start + taken - bytes);
    }
};

// Reduces the same range on every member into `total`. `own` is this PE's copy of the range.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void reduce_range(const Collective &collective, const Group &group,
                                                  Arithmetic how, const Target &total,
                                                  const Target &own, size_t bytes, Share grid) {
    const Team &team = collective.team;
    if (team.size == 1) {
        move(collective, share_of(group), Route::direct, Op::Get, 0, own.place, total, bytes);
    }
    if (bytes == 0) return;
    const Rooms rooms(collective, own.place, total.mapped == own.mapped, grid);
    SYMHEAP_ROLLED
    for (size_t done = 0, count; done < bytes; done += count) {
        count = rooms.bytes ? least(rooms.bytes, bytes - done) : bytes;
        const Place there = own.plus(done).place;
        const auto fill_rooms = [&] {
            size_t taken = 0;
            SYMHEAP_ROLLED
            for (unsigned step = 1; step < team.size; ++step) {
                const unsigned peer = rank_after(team, step);
                if (collective.on(peer, there).mapped) continue;
                const Target room = rooms.take(collective, step, total.plus(done), taken);
                move(collective, {0, 1}, Route::ring, Op::Get, peer, there, room, count);
            }
            await_moves(collective);
        };
        if (rooms.bytes) by_leader(group, fill_rooms);
        size_t taken = 0;
        SYMHEAP_ROLLED
        for (unsigned step = 1; step < team.size; ++step) {
            Target from = collective.on(rank_after(team, step), there);
            if (!from.mapped && rooms.bytes) {
                from = rooms.take(collective, step, total.plus(done), taken);
            }
            combine_from(collective, group, how, total.mapped + done,
                         (step == 1 ? own : total).mapped + done, from, count);
        }
    }
}

// Delivers the arrays, and combines those of the first `count` ranks into `dest`, in that order.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void combine_eagerly(const Collective &collective,
                                                     const Group &group, Arithmetic how,
                                                     Delivery delivery, char *dest, unsigned count,
                                                     Part part) {
    // Every member's array lines up with the first.
    delivery.spacing = (delivery.bytes + 15) / 16 * 16;
    if (part.does(Stage::open)) deliver(collective, group, delivery);
    if (!part.does(Stage::bulk)) return;
    const Piece slice = part.slice(delivery.bytes);
    const char *const first = delivered(collective, delivery).mapped + slice.start;
    char *const total = dest + slice.start;
    if (count == 0) clear_bytes(share_of(group), total, slice.bytes);
    if (count == 1) copy_delivered(share_of(group), total, first, slice.bytes);
    SYMHEAP_ROLLED
    for (unsigned rank = 1; rank < count; ++rank) {
        const Operands arrays{total, rank == 1 ? first : total, first + rank * delivery.spacing};
        combine(share_of(group), how, arrays, slice.bytes);
        group.sync();
    }
    group.sync();
}

// The element type, as a collective's signature holds it.
SYMHEAP_DEVICE inline unsigned type_code(Arithmetic how) {
    return unsigned(how.number) << 4 | how.width;
}

// Each member reduces its piece, and writes it to all.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void reduce_bytes(const Call &call, const Group &group,
                                                  shmem_team_t team, void *dest, const void *source,
                                                  size_t bytes, Arithmetic how, Part part = {}) {
    static_assert(int(Routine::ProdReduce) - int(Routine::AndReduce) == int(Reduction::Prod));
    const auto kind = Routine(int(Routine::AndReduce) + int(how.reduction));
    const Collective collective(call, team, kind, bytes, type_code(how));
    const Target to = call.own(dest, bytes, how.width), from = call.own(source, bytes, how.width);
    if (bytes <= collective.capacity()) {
        const Contribution input{unsigned(bytes), how, from.mapped, unsigned(bytes)};
        return by_leader(group, [&] { exchange_into(collective, to.mapped, input); });
    }
    const unsigned size = collective.team.size;
    if (bytes <= collective.team.tuning.eager_reduce) {
        const Delivery delivery{from, unsigned(bytes), to.place, from.place, 0, size};
        return combine_eagerly(collective, group, how, delivery, to.mapped, size, part);
    }
    const Piece piece(bytes, size, collective.team.rank);
    if (part.does(Stage::open)) begin_collective(collective, group, bytes, to.place, from.place);
    if (part.does(Stage::bulk)) {
        const Piece slice = part.slice(piece.bytes);
        const Target mine = to.plus(piece.start + slice.start);
        reduce_range(collective, group, how, mine, from.plus(piece.start + slice.start),
                     slice.bytes, part.grid);
        put_to_all(collective, share_of(group), Route::direct, mine.place, mine, slice.bytes);
    }
    if (part.does(Stage::close)) {
        const Target mine = to.plus(piece.start);
        put_to_all(collective, share_of(group), Route::ring, mine.place, mine, piece.bytes);
        end_collective(collective, group);
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
