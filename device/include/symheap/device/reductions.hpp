// Reductions, on bytes.
//
// A few bytes travel inside one exchange. Otherwise each member owns a piece of the arrays, and
// between two exchanges nobody else touches that piece on any member. So all get the same bits,
// `dest` may be `source`, and the blocks of a grid can each take a slice of the piece with no more
// exchanges.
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
            [&](const char *cells, size_t fetched) { use(done, cells, fetched); });
    }
    group.sync();
}

// Combines `left` with a member's `there`, into `total`, and syncs the group.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void combine_from(const Collective &collective, const Group &group,
                                                  Arithmetic how, char *total, const char *left,
                                                  unsigned rank, Place there, size_t bytes) {
    read_from(collective.call.queue(), group, collective.on(rank, there), bytes,
              [&](size_t at, const char *values, size_t count) {
                  combine(share_of(group), how, {total + at, left + at, values}, count);
              });
}

// Reduces the same range on every member into `total`. `own` is this PE's copy of the range.
template <class Group>
SYMHEAP_DEVICE void reduce_range(const Collective &collective, const Group &group, Arithmetic how,
                                 const Target &total, const Target &own, size_t bytes) {
    if (collective.team.size == 1) {
        move(collective, share_of(group), Route::direct, Op::Get, 0, own.place, total, bytes);
    }
    SYMHEAP_ROLLED
    for (unsigned step = 1; step < collective.team.size && bytes != 0; ++step) {
        combine_from(collective, group, how, total.mapped, step == 1 ? own.mapped : total.mapped,
                     rank_after(collective.team, step), own.place, bytes);
    }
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
    const Piece piece(bytes, collective.team.size, collective.team.rank);
    if (part.does(Stage::open)) begin_collective(collective, group, bytes, to.place, from.place);
    if (part.does(Stage::bulk)) {
        const Piece slice = part.slice(piece.bytes);
        const Target mine = to.plus(piece.start + slice.start);
        reduce_range(collective, group, how, mine, from.plus(piece.start + slice.start), slice.bytes);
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
