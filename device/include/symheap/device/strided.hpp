// Strided and block-strided transfers. Each block is a put or a get of rma.hpp.
#pragma once

#include "rma.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// `count` blocks of `block` elements of `width` bytes. The strides are in elements, of any sign.
struct Strided {
    size_t width, block, count;
    ptrdiff_t remote_stride, local_stride;

    SYMHEAP_DEVICE bool is_empty() const { return block == 0 || count == 0; }

    // How far block `index` is from the first, modulo the address space.
    SYMHEAP_DEVICE size_t offset(size_t index, ptrdiff_t stride) const {
        return index * size_t(stride) * width;
    }
};

// The bytes from the lowest block's start to the highest one's end. The shape is not empty.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline size_t span_of(const Call &call, const Strided &shape,
                                                      ptrdiff_t stride) {
    const size_t step = stride < 0 ? -size_t(stride) : size_t(stride);
    const size_t reach = call.bytes_of(shape.count - 1, step);
    call.require(reach + shape.block >= reach, Fault::Overflow, shape.count, step);
    return call.bytes_of(reach + shape.block, shape.width);
}

// Checks that all blocks are symmetric, and returns the place of the first. The shape is not empty.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline Place place_of(const Call &call, const void *first,
                                                      const Strided &shape, ptrdiff_t stride) {
    const size_t span = span_of(call, shape, stride);
    const size_t below = stride < 0 ? span - shape.block * shape.width : 0;
    return {call.place(static_cast<const char *>(first) - below, span).index, address_of(first)};
}

// Starts the caller's share of a checked transfer. Returns the position that `queue` must complete
// before the local side is the program's again, or 0.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline uint64_t start_strided(const Queue &queue, Share share,
                                                              Op op, const Target &target,
                                                              char *local, Strided shape) {
    const auto touching = ptrdiff_t(shape.block);
    if (shape.remote_stride == touching && shape.local_stride == touching) {
        shape.block *= shape.count;
        shape.count = 1;
    }
    const size_t bytes = shape.block * shape.width;
    // Members share each long block that is mapped. Otherwise each takes whole blocks.
    const bool together = target.mapped && bytes > 64;
    const Share blocks = together ? Share{0, 1} : share, within = together ? share : Share{0, 1};
    uint64_t end = 0;
    SYMHEAP_ROLLED
    for (size_t i = blocks.rank; i < shape.count; i += blocks.size) {
        const Target there = target.plus(shape.offset(i, shape.remote_stride));
        char *here = local + shape.offset(i, shape.local_stride);
        if (target.mapped) {
            const bool put = op == Op::Put;
            copy(within, put ? there.mapped : here, put ? here : there.mapped, bytes);
        } else if (const uint64_t last =
                       op == Op::Put ? start_put(queue, Alone{}, there, here, bytes, Blocking::yes)
                                     : start_get(queue, Alone{}, there, here, bytes)) {
            end = last;
        }
    }
    return end;
}

// A blocking put or get. `remote` is the symmetric side.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void move_strided(const Call &call, const Group &group, Op op,
                                                     const void *remote, const void *local,
                                                     const Strided &shape, int pe) {
    const uint32_t target_pe = call.translate(pe);
    uint64_t end = 0;
    group.sync();
    if (!shape.is_empty()) {
        const Place first = place_of(call, remote, shape, shape.remote_stride);
        Target target = target_at(call.state, first, target_pe);
        const size_t span = span_of(call, shape, shape.local_stride);
        const size_t below = local && shape.local_stride < 0 ? span - shape.block * shape.width : 0;
        check_local(call, target, static_cast<const char *>(local) - below, span);
        if (target.mapped && group.rank() == 0) count_direct(call.state);
        end = start_strided(call.queue(), share_of(group), op, target,
                            static_cast<char *>(const_cast<void *>(local)), shape);
    }
    finish(call.queue(), group, end, Blocking::yes);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
