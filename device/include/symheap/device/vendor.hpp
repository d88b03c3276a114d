// What the NVSHMEM and Intel SHMEM headers share. It is not for programs to include.
//
// Both name a team by an integer. Here that is its index in State::teams: 0 is the world, 1 the
// shared team, 2 the node, and 3 the PEs that have this one's place in their nodes. -1 is no team.
#pragma once

#include "call.hpp"

namespace symheap::detail {

// `routine` is a static string, which messages name.
extern "C" {
// Like shmem_init_thread, and makes teams 2 and 3. Returns the level provided, or -1.
int symheap_device_init(const char *routine, int thread_level);
// The same, starting from shmemx.h's unique ID, which is the 124 bytes at `id`, or from an
// all-gather.
void symheap_device_get_uniqueid(const char *routine, void *id);
int symheap_device_init_with_uniqueid(const char *routine, int thread_level, const void *id, int pe,
                                      int npes);
int symheap_device_init_with_allgather(const char *routine, int thread_level,
                                       int (*allgather)(const void *mine, void *all, size_t size,
                                                        void *context),
                                       void *context, int pe, int npes);
void symheap_device_finalize(const char *routine);

// These use the heap that SHMEMX_MALLOC_DEVICE does. Hang reports say that a block was allocated at
// `caller`: pass __builtin_return_address(0), from a function that is not inlined.
void *symheap_device_allocate(const char *routine, void *caller, size_t count, size_t size,
                              size_t alignment, bool zeroed);
// With a size of 0 this frees the block.
void *symheap_device_reallocate(const char *routine, void *caller, void *block, size_t size);

// Gives the host a team's handle. It ends the job unless `number` is a live team or -1.
shmem_team_t symheap_device_team(const char *routine, int number);

// The proxy calls `handler` for each host call (ishmem/host_calls.hpp), with the entry's payload
// and its slot's bounce buffer.
void symheap_device_set_host_call_handler(void (*handler)(const uint64_t *payload,
                                                          const char *bounce));

// Ends the job. `reason` says why, and what to do instead.
[[noreturn]] void symheap_device_not_offered(const char *routine, const char *reason);
}

inline int number_of(shmem_team_t team) {
    return team == SHMEM_TEAM_INVALID ? -1
                                      : int((reinterpret_cast<uintptr_t>(team) - 1) % TEAM_COUNT);
}

inline namespace SYMHEAP_PLATFORM {

// Gives a kernel a team's handle. A bad number becomes a bad handle, which the call then reports.
SYMHEAP_DEVICE inline shmem_team_t team_numbered(int number) {
    const uint64_t wide = unsigned(number);
    if (number >= -1 && number <= 1) return reinterpret_cast<shmem_team_t>(uintptr_t(number + 1));
    const uint64_t handle = wide < TEAM_COUNT ? state().teams[wide].handle : 0;
    return reinterpret_cast<shmem_team_t>(handle != 0 ? handle : NUMBERED | wide);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
