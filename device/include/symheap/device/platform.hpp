// Chooses the platform by compiler. Each platform header supplies the same few things:
//
//   SYMHEAP_DEVICE, SYMHEAP_COLD     how to mark a function that kernels call, and a rare one
//   load, store, fetch_add, compare_swap, system_fence    atomics on words of 4 or 8 bytes
//   take_ticket                      adds one to a counter that a whole block shares
//   will_write                       hints that the caller is about to write a cache line
//   Backoff, ExitFlag, halted        how to wait, to leave a loop, and to mark a dead end
//   block_index, item_index          who is calling
//   members_of                       a user's group as rank, size, block, sync and broadcast
//   state, attach                    where the state lives, and how it gets there
#pragma once

#if defined(__CUDACC__)
#include "attach_cuda.hpp"
#elif defined(SYCL_LANGUAGE_VERSION)
#include "attach_sycl.hpp"
#else
#include "platform_host.hpp"
#endif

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

// Repeats `attempt` until it returns true. What the attempt does on success happens inside the
// loop: in lockstep, code after a loop waits for every sibling to leave it, and a sibling may be
// waiting for that very code.
template <class Attempt>
SYMHEAP_DEVICE void retry(Attempt attempt) {
    Backoff backoff;
    ExitFlag done = false;
    do {
        if (attempt()) {
            done = true;
        } else {
            backoff.pause();
        }
    } while (!done);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
