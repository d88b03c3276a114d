// Divides a call's work: a range into pieces, and a large call on a stream into several launches.
#pragma once

#include "platform.hpp"

namespace symheap::detail {

// The blocks of an ordinary launch cannot wait for each other, so a call that needs many blocks is
// several launches, in this order. A call leaves out the stages that it has no work for.
enum class Stage : uint8_t {
    // The only launch, or a kernel's own call.
    whole,
    // One block makes the first exchange, and starts what goes by ring.
    open,
    // Many blocks copy and combine.
    bulk,
    // One block sends by ring what the bulk has made, and then makes the last exchange or signals.
    close,
    // Many blocks copy what could not move while other members were reading.
    after,
};

inline namespace SYMHEAP_PLATFORM {

// Piece `index` of a range that is cut into at most `count`, all but the last of whole `grain`s.
struct Piece {
    size_t start, bytes;

    SYMHEAP_DEVICE Piece(size_t whole, unsigned count, unsigned index, size_t grain = 1024) {
        const size_t each = ((whole + grain - 1) / grain + count - 1) / count * grain;
        start = least(index * each, whole);
        bytes = least(each, whole - start);
    }
};

// One access of 16 bytes by each thread of a block of 256.
constexpr size_t SLICE_GRAIN = 4096;

// The calling group's part in a collective: which stage to do, and which slice of it.
struct Part {
    Stage stage = Stage::whole;
    // The group's place among the launch's blocks.
    Share grid = {0, 1};

    SYMHEAP_DEVICE bool does(Stage asked) const { return stage == Stage::whole || stage == asked; }

    // The group's slice of a range that the grid shares.
    SYMHEAP_DEVICE Piece slice(size_t bytes) const {
        return {bytes, grid.size, grid.rank, SLICE_GRAIN};
    }
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
