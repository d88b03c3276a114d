// The collectives, on bytes.
//
// A few bytes ride in one meeting. More move between two meetings, shared among the whole group.
// Both arrays are symmetric, so the proxy can move any part of them in place.
#pragma once

#include "meeting.hpp"
#include "ordering.hpp"
#include "strided.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Starts the caller's share of a put from `here` to a member's `there`, or of a get the other way.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void move(const Collective &collective, Share share, Op op,
                                                 unsigned rank, Place there, const Target &here,
                                                 size_t bytes) {
    if (bytes == 0) return;
    const Target target = collective.on(rank, there);
    if (!target.mapped) {
        if (share.rank == 0) enqueue_in_place(collective.call.queue(), op, target, here.place, bytes);
    } else if (target.mapped != here.mapped) {
        const bool put = op == Op::Put;
        copy(share, put ? target.mapped : here.mapped, put ? here.mapped : target.mapped, bytes);
    }
}

// The rank `step` after this member's. Members that visit all others start apart.
SYMHEAP_DEVICE inline unsigned rank_after(const Team &team, unsigned step) {
    return team.rank + step - (team.rank + step < team.size ? 0 : team.size);
}

// Starts the caller's share of a put to every member but `except`.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void spread(const Collective &collective, Share share,
                                                   Place there, const Target &here, size_t bytes,
                                                   unsigned except = ~0u) {
    SYMHEAP_ROLLED
    for (unsigned step = 0; step < collective.team.size; ++step) {
        const unsigned rank = rank_after(collective.team, step);
        if (rank != except) move(collective, share, Op::Put, rank, there, here, bytes);
    }
}

SYMHEAP_DEVICE inline void await_moves(const Collective &collective) {
    const Queue queue = collective.call.queue();
    queue.await_completed(queue.end());
}

template <class Group>
SYMHEAP_DEVICE void enter(const Collective &collective, const Group &group) {
    by_leader(group, [&] { meet(collective); });
}

// Returns when every member's moves are complete.
template <class Group>
SYMHEAP_DEVICE void settle(const Collective &collective, const Group &group) {
    by_leader(group, [&] {
        await_moves(collective);
        meet(collective);
    });
}

// Combines a member's bytes into this PE's own, and syncs the group.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void absorb(const Collective &collective, const Group &group,
                                            Arithmetic how, unsigned rank, Place there, char *here,
                                            size_t bytes) {
    const Target target = collective.on(rank, there);
    if (target.mapped) combine(share_of(group), how, here, here, target.mapped, bytes);
    SYMHEAP_ROLLED
    for (size_t done = target.mapped ? bytes : 0; done < bytes;) {
        const auto take = [&](const char *cells, size_t fetched) {
            combine(share_of(group), how, here + done, here + done, cells, fetched);
        };
        done += fetch_through_cells(collective.call.queue(), group, target.plus(done),
                                    {Op::Get, bytes - done}, take);
    }
    group.sync();
}

// Piece `index` of a range that is cut into at most `count`, none but the last under `smallest`.
struct Piece {
    size_t start, bytes;

    SYMHEAP_DEVICE Piece(size_t whole, unsigned count, size_t index, size_t smallest = 1024) {
        const size_t even = (whole / count / 16 + 1) * 16, each = even < smallest ? smallest : even;
        start = index < count ? least(index * each, whole) : whole;
        bytes = least(each, whole - start);
    }
};

// A collective that is one meeting.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void meet_into(const Collective &collective, char *dest,
                                                      const Offer &offer, bool add_own = false) {
    const char *result = meet(collective, offer);
    if (add_own) {
        combine({0, 1}, offer.how, dest, result, offer.own, offer.bytes);
    } else if (offer.bytes != 0) {
        copy({0, 1}, dest, result, offer.bytes);
    }
}

// A barrier is a quiet of the default context, and then a sync.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void sync_team(const Call &call, const Group &group,
                                                  shmem_team_t team, bool barrier) {
    const Collective collective(call, team, Routine::Sync);
    by_leader(group, [&] {
        if (barrier) quiet_rings(call.queue());
        meet(collective);
    });
}

// Each member but the root fetches one piece from it, and passes that to the others.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void broadcast_bytes(const Call &call, const Group &group,
                                                     shmem_team_t team, void *dest,
                                                     const void *source, size_t bytes, int root) {
    const Collective collective(call, team, Routine::Broadcast, bytes, unsigned(root));
    const unsigned rank = collective.team.rank, size = collective.team.size;
    call.require(unsigned(root) < size, Fault::NoSuchPe, uint64_t(int64_t{root}), size);
    const Target to = call.own(dest, bytes, 1), from = call.own(source, bytes, 1);
    const bool is_root = rank == unsigned(root);
    if (bytes <= collective.capacity()) {
        Offer offer{unsigned(bytes)};
        if (is_root) offer.own = from.mapped, offer.own_bytes = offer.bytes;
        return by_leader(group, [&] { meet_into(collective, to.mapped, offer); });
    }
    const Piece piece = is_root ? Piece(bytes, 1, 0)
                                : Piece(bytes, size - 1, rank - (rank > unsigned(root)));
    const Target mine = to.plus(piece.start);
    enter(collective, group);
    move(collective, share_of(group), Op::Get, root, from.plus(piece.start).place, mine,
         piece.bytes);
    by_leader(group, [&] { await_moves(collective); });
    if (!is_root) spread(collective, share_of(group), mine.place, mine, piece.bytes, root);
    settle(collective, group);
}

// `bytes` may differ between members. The first meeting sums those of the lower ranks.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void collect_bytes(const Call &call, const Group &group,
                                                   shmem_team_t team, void *dest,
                                                   const void *source, size_t bytes) {
    const Collective collective(call, team, Routine::Collect);
    const Target from = call.own(source, bytes, 1);
    const size_t start = from_leader(group, [&] {
        const Arithmetic sum{Reduction::Sum, Number::Unsigned, 8};
        const Offer offer{8, sum, reinterpret_cast<const char *>(&bytes), 8, 0, true};
        return read_element(meet(collective, offer), 8);
    });
    const Target to = call.own(dest, start + bytes, 1);
    spread(collective, share_of(group), to.plus(start).place, from, bytes);
    settle(collective, group);
}

template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void fcollect_bytes(const Call &call, const Group &group,
                                                    shmem_team_t team, void *dest,
                                                    const void *source, size_t bytes) {
    const Collective collective(call, team, Routine::Fcollect, bytes);
    const size_t total = call.bytes_of(collective.team.size, bytes);
    const size_t start = collective.team.rank * bytes;
    const Target to = call.own(dest, total, 1), from = call.own(source, bytes, 1);
    if (total <= collective.capacity()) {
        Offer offer{unsigned(total)};
        offer.own = from.mapped, offer.own_bytes = unsigned(bytes), offer.offset = unsigned(start);
        return by_leader(group, [&] { meet_into(collective, to.mapped, offer); });
    }
    enter(collective, group);
    spread(collective, share_of(group), to.plus(start).place, from, bytes);
    settle(collective, group);
}

// Member `i`'s `j`th piece becomes member `j`'s `i`th. `shape` is that of one piece, whose remote
// side is in `dest`.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void alltoall_bytes(const Call &call, const Group &group,
                                                    shmem_team_t team, void *dest,
                                                    const void *source, const Strided &shape) {
    const size_t bytes = call.bytes_of(call.bytes_of(shape.count, shape.block), shape.width);
    const Collective collective(call, team, Routine::Alltoall, bytes);
    const unsigned size = bytes == 0 ? 0 : collective.team.size;
    Place to{};
    Target from{};
    if (bytes != 0) {
        Strided whole = shape;
        whole.count = call.bytes_of(shape.count, size);
        to = place_of(call, dest, whole, shape.remote_stride);
        to.address += shape.offset(collective.team.rank * shape.count, shape.remote_stride);
        place_of(call, source, whole, shape.local_stride);
        from = call.own(source, 1, 1);
    }
    const auto touching = ptrdiff_t(shape.block);
    enter(collective, group);
    SYMHEAP_ROLLED
    for (unsigned step = 0; step < size; ++step) {
        const unsigned rank = rank_after(collective.team, step);
        const Target here = from.plus(shape.offset(rank * shape.count, shape.local_stride));
        if (shape.remote_stride == touching && shape.local_stride == touching) {
            move(collective, share_of(group), Op::Put, rank, to, here, bytes);
        } else {
            start_strided(call.queue(), share_of(group), Op::Put, collective.on(rank, to),
                          here.mapped, shape);
        }
    }
    settle(collective, group);
}

SYMHEAP_DEVICE inline unsigned type_code(Arithmetic how) {
    return unsigned(how.number) << 4 | how.width;
}

// Each member reduces one piece and writes it to all, so all get the same bits. Nobody else reads
// that piece of any source, so it works in place.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void reduce_bytes(const Call &call, const Group &group,
                                                  shmem_team_t team, void *dest, const void *source,
                                                  size_t bytes, Arithmetic how) {
    static_assert(int(Routine::ProdReduce) - int(Routine::AndReduce) == int(Reduction::Prod));
    const auto kind = Routine(int(Routine::AndReduce) + int(how.reduction));
    const Collective collective(call, team, kind, bytes, type_code(how));
    const Target to = call.own(dest, bytes, how.width), from = call.own(source, bytes, how.width);
    if (bytes <= collective.capacity()) {
        const Offer offer{unsigned(bytes), how, from.mapped, unsigned(bytes)};
        return by_leader(group, [&] { meet_into(collective, to.mapped, offer); });
    }
    const unsigned rank = collective.team.rank, size = collective.team.size;
    const Piece piece(bytes, size, rank);
    const Target mine = to.plus(piece.start);
    const Place part = from.plus(piece.start).place;
    enter(collective, group);
    move(collective, share_of(group), Op::Get, rank, part, mine, piece.bytes);
    group.sync();
    SYMHEAP_ROLLED
    for (unsigned step = 1; step < size && piece.bytes != 0; ++step) {
        absorb(collective, group, how, rank_after(collective.team, step), part, mine.mapped,
               piece.bytes);
    }
    spread(collective, share_of(group), mine.place, mine, piece.bytes);
    settle(collective, group);
}

// Pieces flow up the ranks in a pipeline, with a meeting for each beat, and each member adds the
// sums of the one below to its own. An exclusive scan then moves every result one rank up, the
// highest first. So it needs no scratch, even in place.
template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void scan_bytes(const Call &call, const Group &group,
                                                shmem_team_t team, void *dest, const void *source,
                                                size_t bytes, Arithmetic how, bool exclusive) {
    const Collective collective(call, team, exclusive ? Routine::SumExscan : Routine::SumInscan,
                                bytes, type_code(how));
    const Target to = call.own(dest, bytes, how.width), from = call.own(source, bytes, how.width);
    if (bytes <= collective.capacity()) {
        const Offer offer{unsigned(bytes), how, from.mapped, unsigned(bytes), 0, true};
        return by_leader(group, [&] { meet_into(collective, to.mapped, offer, !exclusive); });
    }
    constexpr size_t SMALLEST = 32 << 10;
    const unsigned rank = collective.team.rank, size = collective.team.size;
    const auto pieces = unsigned(least((bytes + SMALLEST - 1) / SMALLEST, 2 * size));
    const unsigned beats = pieces + size - 1;
    group.sync();
    move(collective, share_of(group), Op::Get, rank, from.place, to, bytes);
    SYMHEAP_ROLLED
    for (unsigned beat = 0; beat < (exclusive ? 2 * beats : beats); ++beat) {
        const bool summing = beat < beats;
        // Before this member's turn the index wraps, and the piece is empty.
        const Piece piece(bytes, pieces, summing ? beat - rank : beat - beats - (size - 1 - rank));
        const Target mine = to.plus(piece.start);
        if (rank != 0 && summing) {
            absorb(collective, group, how, rank - 1, mine.place, mine.mapped, piece.bytes);
        } else if (rank != 0) {
            move(collective, share_of(group), Op::Get, rank - 1, mine.place, mine, piece.bytes);
        } else if (!summing) {
            SYMHEAP_ROLLED
            for (size_t i = group.rank(); i < piece.bytes / how.width; i += group.size()) {
                write_element(mine.mapped + i * how.width, how.width, 0);
            }
        }
        settle(collective, group);
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
