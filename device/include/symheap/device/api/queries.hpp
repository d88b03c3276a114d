// What a kernel can ask about PEs and teams.
#pragma once

#include "../call.hpp"

namespace symheap {
inline namespace SYMHEAP_PLATFORM {

SYMHEAP_DEVICE inline int my_pe() { return int(detail::state().me); }

SYMHEAP_DEVICE inline int n_pes() { return int(detail::state().npes); }

// The queries give -1 for SHMEM_TEAM_INVALID.
SYMHEAP_DEVICE inline int team_my_pe(shmem_team_t team) {
    const detail::Call call(detail::Routine::TeamMyPe);
    return team == SHMEM_TEAM_INVALID ? -1 : int(call.team(team).rank);
}

SYMHEAP_DEVICE inline int team_n_pes(shmem_team_t team) {
    const detail::Call call(detail::Routine::TeamNPes);
    return team == SHMEM_TEAM_INVALID ? -1 : int(call.team(team).size);
}

SYMHEAP_DEVICE inline int team_translate_pe(shmem_team_t src_team, int src_pe,
                                            shmem_team_t dest_team) {
    const detail::Call call(detail::Routine::TeamTranslatePe);
    if (src_team == SHMEM_TEAM_INVALID || dest_team == SHMEM_TEAM_INVALID) return -1;
    const detail::Team &from = call.team(src_team), &to = call.team(dest_team);
    if (unsigned(src_pe) >= from.size) return -1;
    const uint32_t pe = from.members[src_pe].pe;
    if (dest_team == SHMEM_TEAM_WORLD) return int(pe);
    SYMHEAP_ROLLED
    for (unsigned rank = 0; rank < to.size; ++rank) {
        if (to.members[rank].pe == pe) return int(rank);
    }
    return -1;
}

// Where this kernel can load and store `pe`'s copy of `dest`, or null if it cannot.
template <class T>
SYMHEAP_DEVICE T *ptr(T *dest, int pe) {
    const detail::State &state = detail::state();
    const detail::Place place = detail::find(state, dest, 1);
    if (!place.exists() || unsigned(pe) >= state.npes) return nullptr;
    return static_cast<T *>(static_cast<void *>(place.on(state, unsigned(pe))));
}

template <class T>
SYMHEAP_DEVICE T *team_ptr(shmem_team_t team, T *dest, int pe) {
    const detail::Call call(detail::Routine::TeamPtr);
    if (team == SHMEM_TEAM_INVALID) return nullptr;
    const detail::Team &found = call.team(team);
    return unsigned(pe) < found.size ? symheap::ptr(dest, int(found.members[pe].pe)) : nullptr;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap
