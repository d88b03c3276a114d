// What every platform's collective launch asks: can all of this grid run at once?
#pragma once

#include <string>

#include "command.hpp"

namespace symheap::detail {

constexpr const char *COLLECTIVE_LAUNCH = "symheap::collective_launch";

// Returns nothing if the grid can be resident. Otherwise prints why not, and returns that. A grid
// of no blocks stands for the largest.
inline std::string refusal_of(uint64_t blocks, uint64_t threads, uint64_t largest,
                              const char *routine = COLLECTIVE_LAUNCH) {
    if (blocks <= largest && largest != 0) return {};
    using std::to_string;
    const std::string reason =
        "a grid of " + to_string(blocks == 0 ? 1 : blocks) + " blocks of " + to_string(threads) +
        " threads cannot be resident, and at most " + to_string(largest) + " can; " +
        (largest == 0 ? "use a block size that the device and the kernel allow"
                      : "use fewer blocks, or 0 for the largest grid");
    symheap_device_warn(routine, reason.c_str());
    return reason;
}

}  // namespace symheap::detail
