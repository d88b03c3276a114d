// Chooses the platform by compiler, and defines what a group of threads is on all of them.
//
// A platform's header holds all that differs in kernels' code. Each supplies what follows, except
// that a GPU platform's `attach` is in its attach_*.hpp:
//
//   SYMHEAP_DEVICE                 marks a function that kernels call
//   SYMHEAP_OUTLINED               marks a function that is never inlined
//   SYMHEAP_BOUNDED                optional: such a function that a barrier or a fetch calls
//   SYMHEAP_PATH                   marks a step of a call, inlined only where that pays
//   SYMHEAP_FAST_PATH, _SLOW_PATH  optional: such a step that is taken in tight loops, or seldom
//   SYMHEAP_NORETURN               marks a function that never returns
//   SYMHEAP_ROLLED                 marks a loop that must not be unrolled
//   INTERLEAVE_COPIES              whether neighbouring threads should copy neighbouring bytes
//   IN_LOCKSTEP                    whether a thread that leaves a loop may wait for its siblings
//   IS_RELEASE_CHEAP               whether a release costs no wait for the bus
//   IS_RELEASE_A_FENCE             whether a release waits for earlier stores, as system_fence does
//   load, store, fetch_*, compare_swap, system_fence    atomics on 4 or 8 bytes
//   store_pair, store_byte         stores for the proxy to read: two words, each whole, or a byte
//   take_ticket                    adds one to a counter that many threads share, and runs other
//                                  work while that is under way
//   will_write                     hints that the caller is about to write a cache line
//   opaque                         hides a value from the optimizer, so that what is derived from
//                                  it is computed again and not kept in registers
//   pause                          backs off between the polls of one of the library's waits
//   yield_core                     lets other threads run between the polls of a program's loop
//   is_sharing_core                whether the caller may be keeping the proxy from running
//   TICK_PAUSES                    how many pauses lie between a wait's periodic checks
//   LASTING_PAUSES                 how many pauses take 50 ms or more, and so make a wait long
//   is_sampled                     picks the polls that are logged for the hang monitor
//   ExitFlag                       the type of the flag that ends a wait's loop
//   halted                         marks a point that is never reached
//   half, bfloat16, half_to_float, float_to_half
//   block_index, item_index        the caller's block and thread in the grid
//   members_of                     adapts a user's group to rank, size, block, sync and broadcast
//   state, attach                  where the state lives, and how it gets there
//   checked_state                  the state, for a caller that has already called `state`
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

#ifndef SYMHEAP_BOUNDED
#define SYMHEAP_BOUNDED SYMHEAP_OUTLINED
#endif

#ifndef SYMHEAP_FAST_PATH
#define SYMHEAP_FAST_PATH SYMHEAP_PATH
#define SYMHEAP_SLOW_PATH SYMHEAP_PATH
#endif

// What follows a blocking transfer's own loads, on a platform where later ones could pass them.
#ifndef SYMHEAP_END_BLOCKING
#define SYMHEAP_END_BLOCKING() static_cast<void>(0)
#endif

#include "bits.hpp"

// The inline namespace lets one program link kernels of several platforms.
namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// For an access that needs no release on a GPU, where one would cost more than all else in the
// call. Host threads have it for nothing, and ThreadSanitizer wants it.
constexpr Order CHEAP_RELEASE = IS_RELEASE_CHEAP ? Order::release : Order::relaxed;

// The group of a call that names none: the caller alone.
struct Alone {
    SYMHEAP_DEVICE unsigned rank() const { return 0; }
    SYMHEAP_DEVICE unsigned size() const { return 1; }
    SYMHEAP_DEVICE unsigned block() const { return block_index(); }
    SYMHEAP_DEVICE void sync() const {}
    SYMHEAP_DEVICE uint64_t broadcast(uint64_t value) const { return value; }
};

SYMHEAP_DEVICE inline Alone members_of(Alone alone) { return alone; }

// Tells a group which routine it is in, so that it can record a long wait for its own members. Only
// host threads can, because a GPU's barrier runs no code of ours.
template <class Group>
SYMHEAP_DEVICE void note_call(const Group &, Routine) {}

// The caller's part in work that a group divides without synchronizing. Code that takes this in
// place of a group is compiled only once, whatever the kinds of group.
struct Share {
    unsigned rank, size;
};

template <class Group>
SYMHEAP_DEVICE Share share_of(const Group &group) {
    return {group.rank(), group.size()};
}

// The leader, which is rank 0, does `work` between two syncs of the group. So the work comes after
// what every member did before the call, and every member sees its outcome.
template <class Group, class Work>
SYMHEAP_DEVICE void by_leader(const Group &group, Work work) {
    group.sync();
    if (group.rank() == 0) work();
    group.sync();
}

// As `by_leader`, and every member gets the result.
template <class Group, class Work>
SYMHEAP_DEVICE uint64_t from_leader(const Group &group, Work work) {
    group.sync();
    return group.broadcast(group.rank() == 0 ? uint64_t(work()) : 0);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
