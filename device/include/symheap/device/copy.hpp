// Copies memory that the caller can reach directly. The threads of a group share the work.
#pragma once

#include "platform.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

template <size_t width>
struct __attribute__((may_alias, aligned(width))) Unit {
    uint32_t parts[width / 4];
};

template <class T>
struct __attribute__((may_alias)) Element {
    T bits;
};

// Plain accesses to an aligned element of 1, 2, 4 or 8 bytes.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t read_element(const char *from, unsigned width) {
    return width == 8   ? reinterpret_cast<const Element<uint64_t> *>(from)->bits
           : width == 4 ? reinterpret_cast<const Element<uint32_t> *>(from)->bits
           : width == 2 ? reinterpret_cast<const Element<uint16_t> *>(from)->bits
                        : uint8_t(*from);
}

SYMHEAP_DEVICE inline void write_element(char *to, unsigned width, uint64_t bits) {
    if (width == 8) {
        reinterpret_cast<Element<uint64_t> *>(to)->bits = bits;
    } else if (width == 4) {
        reinterpret_cast<Element<uint32_t> *>(to)->bits = uint32_t(bits);
    } else if (width == 2) {
        reinterpret_cast<Element<uint16_t> *>(to)->bits = uint16_t(bits);
    } else {
        *to = char(bits);
    }
}

// Copies from `start` to `end` in units of `Piece`. Neighbouring threads take neighbouring units,
// which a GPU merges into one wide access. In a range that may be long, each has two loads in
// flight.
template <class Piece, class To, class Size>
SYMHEAP_DEVICE void copy_as(Share share, To to, const char *from, Size start, Size end) {
    const unsigned step = opaque(share.size) * unsigned(sizeof(Piece));
    Size at = start + opaque(share.rank) * unsigned(sizeof(Piece));
    if constexpr (sizeof(Piece) == 16 && sizeof(Size) == 8) {
        SYMHEAP_ROLLED
        for (; at + step < end; at += 2 * step) {
            const Piece first = *reinterpret_cast<const Piece *>(from + at);
            const Piece second = *reinterpret_cast<const Piece *>(from + at + step);
            *reinterpret_cast<Piece *>(to(at)) = first;
            *reinterpret_cast<Piece *>(to(at + step)) = second;
        }
    }
    SYMHEAP_ROLLED
    for (; at < end; at += step) {
        *reinterpret_cast<Piece *>(to(at)) = *reinterpret_cast<const Piece *>(from + at);
    }
}

// Copies the caller's share of a range, whose byte `at` goes to `to(at)`, in the widest units at
// which the two sides line up. Bytes outside whole units go singly.
template <class To, class Size>
SYMHEAP_DEVICE void interleave(Share share, To to, const char *from, Size bytes) {
    const auto skew = unsigned(address_of(to(0)) ^ address_of(from));
    const Size mask = skew % 16 == 0 ? 15 : skew % 8 == 0 ? 7 : 3;
    const Size gap = Size(-address_of(from)) & mask;
    const Size head = skew % 4 || bytes < gap ? bytes : gap;
    const Size tail = head + ((bytes - head) & ~mask);
    copy_as<char>(share, to, from, Size{0}, head);
    copy_as<char>(share, to, from, tail, bytes);
    if (mask == 15) {
        copy_as<Unit<16>>(share, to, from, head, tail);
    } else if (mask == 7) {
        copy_as<Unit<8>>(share, to, from, head, tail);
    } else {
        copy_as<Unit<4>>(share, to, from, head, tail);
    }
}

// Copies the caller's share of a range. The group must sync before anyone relies on all of it.
SYMHEAP_PATH SYMHEAP_DEVICE inline void copy(Share share, char *to, const char *from,
                                             size_t bytes) {
    if constexpr (INTERLEAVE_COPIES) {
        interleave(share, [=](size_t at) { return to + at; }, from, bytes);
    } else if (share.size == 1) {
        memcpy(to, from, bytes);
    } else {
        const size_t part = (bytes / share.size / 64 + 1) * 64;
        const size_t start = least(part * share.rank, bytes);
        memcpy(to + start, from + start, least(part, bytes - start));
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
