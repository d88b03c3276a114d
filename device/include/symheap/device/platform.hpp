// Chooses the platform by compiler. Each platform header supplies the same few things:
//
//   SYMHEAP_DEVICE                   marks a function that kernels call
//   SYMHEAP_OUTLINED, SYMHEAP_PATH   mark one that is never inlined, and one that is where it pays
//   SYMHEAP_DEAD_END                 marks one that never returns
//   SYMHEAP_ROLLED                   marks a loop that must not be unrolled
//   INTERLEAVE_COPIES                whether neighbouring members copy neighbouring bytes
//   IN_LOCKSTEP                      whether a thread that leaves a loop may wait for its siblings
//   IS_RELEASE_CHEAP                 whether a release costs no wait for the bus
//   load, store, exchange, fetch_*, compare_swap, system_fence    atomics on 4 or 8 bytes
//   store_pair, store_byte           stores for the proxy: two words, each whole, or one byte
//   take_ticket                      adds one to a counter that many threads share, and runs
//                                    other work while that is under way
//   will_write                       hints that the caller is about to write a cache line
//   afresh                           hints that a value is better recomputed from than kept
//   pause, give_way                  what to do between the polls of a wait, and of a program
//   TICK_PAUSES, LASTING_PAUSES      the pauses in a slow tick, and in 50 ms or more
//   is_sampled                       picks the polls that the host is told of
//   ExitFlag, halted                 how to leave a loop, and to mark a dead end
//   half, bfloat16, half_to_float, float_to_half
//   block_index, item_index          who is calling
//   members_of                       a user's group as rank, size, block, sync and broadcast
//   state, attach                    where the state lives, and how it gets there
//   checked_state                    the state, for a caller that has already called `state`
#pragma once

#if defined(__HIP__)
#include "attach_hip.hpp"
#elif defined(__CUDACC__)
#include "attach_cuda.hpp"
#elif defined(SYCL_LANGUAGE_VERSION)
#include "attach_sycl.hpp"
#else
#include "platform_host.hpp"
#endif

#include "bits.hpp"

// The inline namespace lets one program link kernels of several platforms.
namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// The group of a call that names none: the caller alone.
struct Alone {
    SYMHEAP_DEVICE unsigned rank() const { return 0; }
    SYMHEAP_DEVICE unsigned size() const { return 1; }
    SYMHEAP_DEVICE unsigned block() const { return block_index(); }
    SYMHEAP_DEVICE void sync() const {}
    SYMHEAP_DEVICE uint64_t broadcast(uint64_t value) const { return value; }
};

SYMHEAP_DEVICE inline Alone members_of(Alone alone) { return alone; }

// Only host threads can show a wait for their siblings. A GPU's barrier runs no code of ours.
template <class Group>
SYMHEAP_DEVICE void note_call(const Group &, Routine) {}

// The caller's part in work that is divided with no meeting. Code that takes this in place of a
// group is compiled once for every kind of group.
struct Share {
    unsigned rank, size;
};

template <class Group>
SYMHEAP_DEVICE Share share_of(const Group &group) {
    return {group.rank(), group.size()};
}

// The leader does `work` between two meetings of the group, so it covers what every member did
// before the call, and every member sees its outcome.
template <class Group, class Work>
SYMHEAP_DEVICE void by_leader(const Group &group, Work work) {
    group.sync();
    if (group.rank() == 0) work();
    group.sync();
}

// Likewise, and every member gets the result.
template <class Group, class Work>
SYMHEAP_DEVICE uint64_t from_leader(const Group &group, Work work) {
    group.sync();
    return group.broadcast(group.rank() == 0 ? uint64_t(work()) : 0);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
