// The kernel that does a host's reduction or scan of GPU memory. Either is a *fold*: it combines
// the members' arrays in rank order. device/src/reducer/ launches it.
//
// The host may have given up on a launch by the time it runs, so a block asks before it acts. Only
// some of the blocks may find room, so the arrays are cut into *tiles*, which blocks claim from a
// counter, and any one block can do them all.
#pragma once

#include "combine.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// One thread tells the host that the launch has arrived, and waits to hear whether it may act.
SYMHEAP_DEVICE inline bool may_act(FoldControl &control, uint64_t ticket) {
    store<Order::relaxed, Scope::system>(&control.arrived, ticket);
    uint64_t answer;
    unsigned pauses = 0;
    SYMHEAP_ROLLED
    // Acquire pairs with the release in the host's `Reducer::answer`.
    while ((answer = load<Order::acquire, Scope::system>(&control.answer)) / 2 < ticket) {
        pause(pauses++);
    }
    // An answer to a later launch means that this one is over.
    return answer == 2 * ticket + 1;
}

// Folds `bytes` from `start` on, in rank order, as the CPU would. `room` holds two running totals.
template <class Group>
SYMHEAP_DEVICE void fold_tile(const FoldLaunch &launch, const FoldMember *members,
                              const Group &group, char *room, size_t start, size_t bytes) {
    const Arithmetic how{Reduction(launch.reduction), Number(launch.number), launch.width};
    const auto kind = FoldKind(launch.kind);
    const Share share = share_of(group);
    const auto deliver = [&](unsigned rank, const char *result) {
        const uint64_t dest = members[rank].dest;
        if (dest != 0) copy(share, reinterpret_cast<char *>(dest + start), result, bytes);
    };
    // The totals are aligned like the arrays. The two alternate, since an exclusive scan needs the
    // previous one.
    room += members[0].source % VECTOR_BYTES;
    const auto total = [room](unsigned rank) { return room + rank % 2 * FOLD_TOTAL_BYTES; };
    SYMHEAP_ROLLED
    for (unsigned rank = 0; rank < launch.members; ++rank) {
        const char *const values = reinterpret_cast<const char *>(members[rank].source + start);
        char *const below = total(rank + 1);
        if (rank != 0) {
            combine(share, how, {total(rank), below, values}, bytes);
        } else {
            copy(share, total(0), values, bytes);
            if (kind == FoldKind::ExclusiveScan) clear_bytes(share, below, bytes);
        }
        group.sync();
        if (kind == FoldKind::Reduction) continue;
        deliver(rank, kind == FoldKind::InclusiveScan ? total(rank) : below);
        group.sync();
    }
    SYMHEAP_ROLLED
    for (unsigned rank = 0; kind == FoldKind::Reduction && rank < launch.members; ++rank) {
        // Members whose results go to the staging buffer share one `dest`.
        const bool repeats = rank != 0 && members[rank].dest == members[rank - 1].dest;
        if (!repeats) deliver(rank, total(launch.members - 1));
    }
}

// The body of the kernel. `index` is the block's place in the grid.
template <class Block>
SYMHEAP_DEVICE void run_fold(const FoldLaunch &launch, const Block &block, unsigned index) {
    const auto group = members_of(block);
    FoldControl &control = *reinterpret_cast<FoldControl *>(launch.control);
    FoldScratch &scratch = *reinterpret_cast<FoldScratch *>(launch.scratch);
    const unsigned parity = launch.ticket % 2;
    if (index == 0 && group.rank() == 0) scratch.taken[!parity] = scratch.finished[!parity] = 0;
    if (!from_leader(group, [&] { return may_act(control, launch.ticket); })) return;

    const uint64_t tiles = (launch.bytes + FOLD_TILE_BYTES - 1) / FOLD_TILE_BYTES;
    const auto take = [&] {
        return fetch_add<Order::relaxed, Scope::device>(&scratch.taken[parity], uint64_t{1});
    };
    SYMHEAP_ROLLED
    for (uint64_t tile; (tile = from_leader(group, take)) < tiles;) {
        const size_t start = tile * FOLD_TILE_BYTES;
        fold_tile(launch, control.members, group, reinterpret_cast<char *>(&scratch.totals[index]),
                  start, least(launch.bytes - start, FOLD_TILE_BYTES));
        by_leader(group, [&] {
            // The last block acquires the others' results here, and releases them all to the
            // acquire in the host's `Reducer::poll`.
            const uint64_t before =
                fetch_add<Order::acq_rel, Scope::device>(&scratch.finished[parity], uint64_t{1});
            if (before + 1 == tiles) {
                store<Order::release, Scope::system>(&control.finished, launch.ticket);
            }
        });
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
