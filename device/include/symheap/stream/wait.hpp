// How the headers wait on the host. They do it only through the library, which reports a wait that
// lasts, ends it at SYMHEAP_TIMEOUT, and cancels it in finalize. No callback may throw.
#pragma once

#include <cstdint>

namespace symheap::detail {

enum class Awaited : uint8_t {
    // Some of this PE's queued work.
    queued,
    // All of it, in a finalize. Nothing more will come, so a wait that lasts is cancelled.
    all_queued,
    // A call to the GPU's runtime, which may wait for running kernels.
    driver,
};

extern "C" {
void symheap_device_await(const char *routine, Awaited awaited, bool (*is_over)(void *),
                          void *closure);
void symheap_device_block(const char *routine, Awaited awaited, void (*wait)(void *),
                          void *closure);
void symheap_device_block_to_start(const char *routine, void (*wait)(void *), void *closure);
}

template <class Closure, class Result = void>
Result call_closure(void *closure) noexcept {
    return (*static_cast<Closure *>(closure))();
}

// Completes the host's puts, and then polls until `is_over()`.
template <class IsOver>
void await(const char *routine, Awaited awaited, IsOver is_over) {
    symheap_device_await(routine, awaited, call_closure<IsOver, bool>, &is_over);
}

// Calls `wait()`, which blocks. That costs some microseconds, and works with no library running
// too.
template <class Wait>
void block_in(const char *routine, Awaited awaited, Wait wait) {
    symheap_device_block(routine, awaited, call_closure<Wait>, &wait);
}

// The same for a wait until every PE has started, which comes before the library's own init.
template <class Wait>
void block_to_start(const char *routine, Wait wait) {
    symheap_device_block_to_start(routine, call_closure<Wait>, &wait);
}

}  // namespace symheap::detail
