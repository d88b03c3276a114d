// The service kernel: one thread that applies the atomics which the CPU has ordered, and ends.
#include <symheap/device/inbox.hpp>

extern "C" __global__ void symheap_serve_inbox(const symheap::detail::State *state) {
    // The first launch comes before attach has finished, and only proves that the kernel runs.
    if (state->attached) symheap::detail::serve_inbox(*state);
}
