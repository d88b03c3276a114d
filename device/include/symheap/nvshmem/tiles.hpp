// NVSHMEM's routines on tiles of one or two dimensions. Its collectives need a switch that
// multicasts. These are gets and puts, so they work between any PEs.
//
// They synchronize as NVSHMEM's do. A reduction starts with a sync, and then reads the other
// members' tiles. Whatever writes to them is complete after the team's tile_collective_wait.
#pragma once

#include "kernels.hpp"
#include "tensors.hpp"

namespace cutlass {
struct half_t;
struct bfloat16_t;
}  // namespace cutlass

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

// symheap's type with the same bits as a tile's element.
template <class T>
using Plain = std::conditional_t<
    std::is_same_v<T, __half> || std::is_same_v<T, cutlass::half_t>, symheap::half,
    std::conditional_t<std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, cutlass::bfloat16_t>,
                       symheap::bfloat16, T>>;

// Programs pass any empty type for coordinates that they do not use.
template <size_t index, class Empty>
SYMHEAP_DEVICE int64_t element_or(const Empty &, int64_t otherwise) {
    static_assert(std::is_empty_v<Empty>, "symheap: make a tile's coordinates with make_shape");
    return otherwise;
}

template <size_t index, class... Elements>
SYMHEAP_DEVICE int64_t element_or(const cuda::std::tuple<Elements...> &tuple, int64_t otherwise) {
    static_assert(sizeof...(Elements) <= 2, "symheap: a tile has one dimension or two");
    if constexpr (index < sizeof...(Elements)) otherwise = int64_t(cuda::std::get<index>(tuple));
    return otherwise;
}

// One dimension of a source tile and its destination.
struct Axis {
    // `inside` is the part of `size` that lies before the boundary.
    int64_t size, inside, dest_size, source_stride, dest_stride;

    SYMHEAP_DEVICE bool is_contiguous() const { return source_stride == 1 && dest_stride == 1; }
};

template <size_t index, class Source, class Dest, class Point>
SYMHEAP_DEVICE Axis axis_of(const Source &source, const Dest &dest, Point start, Point boundary) {
    const int64_t size = element_or<index>(source.shape(), 1);
    const int64_t room = element_or<index>(boundary, size) - element_or<index>(start, 0);
    return {size, room < 0 ? 0 : room < size ? room : size, element_or<index>(dest.shape(), 1),
            element_or<index>(source.stride(), 0), element_or<index>(dest.stride(), 0)};
}

// A source tile and its destination, as rows that run along the contiguous axis, if there is one.
template <class T>
struct Tiles {
    // The elements in a thread's widest access.
    static constexpr int64_t VECTOR = sizeof(T) < 16 ? 16 / sizeof(T) : 1;

    const T *source;
    T *dest;
    Axis along, across;

    // Calls `visit(to, from, bytes)` for the caller's share of the rows' runs of up to `longest`.
    template <class Visit>
    SYMHEAP_DEVICE void for_each_run(detail::Share share, int64_t longest, Visit visit) const {
        if (along.inside == 0) return;
        const int64_t run = along.is_contiguous() ? longest : 1;
        const int64_t runs = (along.inside + run - 1) / run;
        SYMHEAP_ROLLED
        for (int64_t index = share.rank; index < runs * across.inside; index += share.size) {
            const int64_t row = index / runs, column = index % runs * run;
            const int64_t left = along.inside - column;
            visit(dest + row * across.dest_stride + column * along.dest_stride,
                  source + row * across.source_stride + column * along.source_stride,
                  size_t(left < run ? left : run) * sizeof(T));
        }
    }
};

template <class Source, class Dest, class Point>
SYMHEAP_DEVICE auto tiles_of(const Source &source, const Dest &dest, Point start, Point boundary) {
    const Axis first = axis_of<0>(source, dest, start, boundary);
    const Axis second = axis_of<1>(source, dest, start, boundary);
    const bool by_first = first.is_contiguous();
    return Tiles<typename Dest::value_type>{source.data(), dest.data(), by_first ? first : second,
                                            by_first ? second : first};
}

// Starts the caller's share of a put or a get. Threads interleave their direct accesses, while the
// proxy takes whole rows.
template <Routine routine, class T>
SYMHEAP_DEVICE void move_share(const detail::Call &call, detail::Share share, const Tiles<T> &tiles,
                               int pe) {
    constexpr bool puts = routine == Routine::PutNbi;
    if (tiles.along.inside == 0 || tiles.across.inside == 0) return;
    const bool is_mapped = call.range(puts ? tiles.dest : tiles.source, sizeof(T), pe).mapped;
    const auto start = [&](T *to, const T *from, size_t bytes) {
        if constexpr (puts) {
            detail::put_bytes(call, detail::Alone{}, to, from, bytes, pe, detail::Blocking::no);
        } else {
            detail::get_bytes(call, detail::Alone{}, to, from, bytes, pe, detail::Blocking::no);
        }
    };
    tiles.for_each_run(share, is_mapped ? Tiles<T>::VECTOR : tiles.along.inside, start);
}

template <Routine routine, class T, class Group = detail::Alone>
SYMHEAP_DEVICE int move_tile(const Tiles<T> &tiles, int pe, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, routine);
    members.sync();
    move_share<routine>(call, detail::share_of(members), tiles, pe);
    members.sync();
    return NVSHMEMX_SUCCESS;
}

// Puts the caller's tile to every member. In a gather, the members' tiles fill the destination in
// rank order, along its rows first.
template <bool gathers, class T, class Group = detail::Alone>
SYMHEAP_DEVICE int spread_tile(Tiles<T> tiles, nvshmem_team_t number, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, gathers ? Routine::Fcollect : Routine::Broadcast);
    const detail::Team &team = call.team(detail::team_numbered(number));
    if (const Axis &along = tiles.along; gathers) {
        const auto needed = uint64_t(along.size * tiles.across.size * team.size);
        const auto room = uint64_t(along.dest_size * tiles.across.dest_size);
        call.require(room == needed, detail::Fault::GatheredTile, room, needed);
        if (needed == 0) return NVSHMEMX_SUCCESS;
        const int64_t before = team.rank * along.size;
        tiles.dest += before % along.dest_size * along.dest_stride +
                      before / along.dest_size * tiles.across.size * tiles.across.dest_stride;
    }
    members.sync();
    SYMHEAP_ROLLED
    for (unsigned step = 0; step < team.size; ++step) {
        const int pe = int(team.members[detail::rank_after(team, step)].pe);
        move_share<Routine::PutNbi>(call, detail::share_of(members), tiles, pe);
    }
    members.sync();
    return NVSHMEMX_SUCCESS;
}

// One thread combines a run of every member's, in rank order, and writes the result to its own
// `to`, or to every member's.
template <detail::Reduction reduction, class T>
SYMHEAP_DEVICE void reduce_run(const detail::Call &call, const detail::Team &team, T *to,
                               const T *from, size_t bytes, bool shares_result) {
    constexpr auto BLOCKING = detail::Blocking::yes;
    constexpr detail::Arithmetic how = detail::arithmetic_of<reduction, Plain<T>>();
    detail::WordPair total{};
    SYMHEAP_ROLLED
    for (unsigned rank = 0; rank < team.size; ++rank) {
        detail::WordPair next{};
        const int pe = int(team.members[rank].pe);
        detail::get_bytes(call, detail::Alone{}, &next, from, bytes, pe, BLOCKING);
        total = rank == 0 ? next
                          : detail::WordPair{detail::combine_packed(how, total.low, next.low),
                                             detail::combine_packed(how, total.high, next.high)};
    }
    if (!shares_result) return void(memcpy(static_cast<void *>(to), &total, bytes));
    SYMHEAP_ROLLED
    for (unsigned rank = 0; rank < team.size; ++rank) {
        const int pe = int(team.members[rank].pe);
        detail::put_bytes(call, detail::Alone{}, to, &total, bytes, pe, BLOCKING);
    }
}

// Who works out a reduction, and for whom.
enum class Reducer { EachForItself, RootForItself, RootForAll };

// Members may name different roots, each for a tile of its own. One that has no tile names a rank
// past the last.
template <detail::Reduction reduction, Reducer reducer, class T, class Group = detail::Alone>
SYMHEAP_DEVICE int reduce_tile(const Tiles<T> &tiles, nvshmem_team_t number, int root,
                               const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, Routine(int(Routine::AndReduce) + int(reduction)));
    const shmem_team_t handle = detail::team_numbered(number);
    const detail::Team &team = call.team(handle);
    constexpr bool has_root = reducer != Reducer::EachForItself;
    call.require(!has_root || root >= 0, detail::Fault::NoSuchPe, uint64_t(root), team.size);
    detail::sync_team(call, members, handle, false);
    if (has_root && unsigned(root) != team.rank) return NVSHMEMX_SUCCESS;
    const auto reduce_one = [&](T *to, const T *from, size_t bytes) {
        reduce_run<reduction>(call, team, to, from, bytes, reducer == Reducer::RootForAll);
    };
    tiles.for_each_run(detail::share_of(members), Tiles<T>::VECTOR, reduce_one);
    members.sync();
    return NVSHMEMX_SUCCESS;
}

template <nvshmemx::tile_coll_algo_t algorithm>
constexpr bool PUSHES = algorithm == nvshmemx::NVLS_ONE_SHOT_PUSH_NBI ||
                        algorithm == nvshmemx::NVLS_TWO_SHOT_PUSH_NBI;

template <nvshmemx::tile_coll_algo_t algorithm>
constexpr Reducer FOR_ALL =
    algorithm == nvshmemx::NVLS_TWO_SHOT_PUSH_NBI ? Reducer::RootForAll : Reducer::EachForItself;

// A pull has written only this PE's memory, and had finished when it returned.
template <nvshmemx::tile_coll_algo_t algorithm, class Group = detail::Alone>
SYMHEAP_DEVICE int await_tiles(nvshmem_team_t number, const Group &group = {}) {
    if constexpr (PUSHES<algorithm>) return symheap::barrier(detail::team_numbered(number), group);
    detail::by_leader(detail::members_of(group), [] { detail::system_fence(); });
    return NVSHMEMX_SUCCESS;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
