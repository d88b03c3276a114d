// What large collectives are made of. The members compare their arguments in an exchange, move the
// data by puts and gets, and then synchronize again. The whole group shares the moves. Both arrays
// are symmetric, so the proxy can move any part of them in place.
#pragma once

#include "parts.hpp"
#include "scratch.hpp"
#include "strided.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Moves are started one route at a time. The blocks of a grid share the direct ones in slices,
// while those by ring stay whole, which suits the network.
enum class Route : bool { direct, ring };

// Starts the caller's share of a put from `here` to a member's `there`, or of a get the other way.
// It does nothing unless `route` is the route to that member.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void move(const Collective &collective, Share share,
                                                 Route route, Op op, unsigned rank, Place there,
                                                 Target here, size_t bytes) {
    if (bytes == 0 || (route == Route::ring && share.rank != 0)) return;
    const Target target = collective.on(rank, there);
    if (route == Route::ring) {
        if (!target.mapped) enqueue_in_place(collective.call.queue(), op, target, here.place, bytes);
    } else if (target.mapped && target.mapped != here.mapped) {
        const bool put = op == Op::Put;
        copy(share, put ? target.mapped : here.mapped, put ? here.mapped : target.mapped, bytes);
    }
}

// The rank `step` places after this member's. Visiting in this order, members start at different
// ranks.
SYMHEAP_DEVICE inline unsigned rank_after(const Team &team, unsigned step) {
    return team.rank + step - (team.rank + step < team.size ? 0 : team.size);
}

// Starts the caller's share of a put to every member on that route but `except`.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void put_to_all(const Collective &collective, Share share,
                                                       Route route, Place there, Target here,
                                                       size_t bytes, unsigned except = ~0u) {
    SYMHEAP_ROLLED
    for (unsigned step = 0; step < collective.team.size && bytes != 0; ++step) {
        const unsigned rank = rank_after(collective.team, step);
        if (rank != except) move(collective, share, route, Op::Put, rank, there, here, bytes);
    }
}

SYMHEAP_DEVICE inline void await_moves(const Collective &collective) {
    const Queue queue = collective.call.queue();
    queue.await_completed(queue.end());
}

// Encodes an array for members to compare: its space's id, above its offset. They must agree on
// both, because each reaches the others' arrays at its own offset.
SYMHEAP_DEVICE inline uint64_t argument_of(const State &state, Place array) {
    return array.exists() ? uint64_t{array.space(state).id} << 48 | array.offset(state) : 0;
}

// One thread makes the first exchange of a large collective, in which members compare their
// arguments. See `Fault::Mismatch`.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void exchange_arguments(const Collective &collective,
                                                               size_t bytes, Place dest,
                                                               Place source,
                                                               const Strided *gaps = nullptr) {
    const State &state = collective.call.state;
    const uint64_t arguments[ARGUMENT_WORDS] = {
        argument_of(state, dest), bytes,
        gaps ? uint64_t(gaps->remote_stride) : argument_of(state, source),
        gaps ? uint64_t(gaps->local_stride) : 0};
    Contribution input{sizeof arguments};
    input.own = reinterpret_cast<const char *>(arguments);
    input.own_bytes = input.argument_bytes = sizeof arguments;
    exchange(collective.with_arguments(), input);
}

// Stands for an array that only its own member touches, and so need not be compared.
SYMHEAP_DEVICE inline Place local_array() { return {NO_SPACE, 0}; }

template <class Group>
SYMHEAP_DEVICE void begin_collective(const Collective &collective, const Group &group, size_t bytes,
                                     Place dest, Place source, const Strided *gaps = nullptr) {
    by_leader(group, [&] { exchange_arguments(collective, bytes, dest, source, gaps); });
}

// One thread returns once the other members have finished with this one's arrays, and this one's
// moves are complete.
//
// An exchange can start only when the moves are complete, since it passes the word on through third
// members. A notice to each member can follow the moves at once.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void finish_moves(const Collective &collective) {
    const Team &team = collective.team;
    const Queue queue = collective.call.queue();
    const uint64_t moves = queue.end();
    const auto notify = [&](Route route) {
        SYMHEAP_ROLLED
        for (unsigned step = 1; step < team.size && team.tuning.ends_with_notices; ++step) {
            const unsigned rank = rank_after(team, step);
            if (route != (collective.area(rank).mapped ? Route::direct : Route::ring)) continue;
            send_notice(collective, rank, collective.own_area().exchanges);
        }
    };
    notify(Route::ring);
    queue.await_completed(moves);
    // A direct notice would have overtaken a move to memory that is not pinned.
    notify(Route::direct);
    if (team.tuning.ends_with_notices) return await_notices(collective, 0, team.size);
    exchange(collective);
}

// Ends a large collective.
template <class Group>
SYMHEAP_DEVICE void end_collective(const Collective &collective, const Group &group) {
    by_leader(group, [&] { finish_moves(collective); });
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
