// Lets a benchmark measure the rings alone, with no network behind them.
#pragma once

#include <symheap/device.hpp>

// Most GPUs have no native atomics on host memory, and send them by ring. Called in a kernel, this
// makes it so on any platform, for the space of `word`.
SYMHEAP_DEVICE inline void send_atomics_by_ring(const void *word, bool by_ring) {
    using namespace symheap::detail;
    auto &space = const_cast<Space &>(find(state(), word, 1).space(state()));
    space.own_atomics = space.neighbour_atomics = !by_ring;
}
