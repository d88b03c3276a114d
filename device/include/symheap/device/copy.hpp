// Moving bytes that the caller can reach: a range by a whole group, or one word in one access.
#pragma once

#include <string.h>

#include <type_traits>

#include "platform.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

SYMHEAP_DEVICE inline size_t least(size_t a, size_t b) { return a < b ? a : b; }

template <size_t width>
struct __attribute__((may_alias, aligned(width))) Unit {
    uint32_t parts[width / 4];
};

// Neighbouring members take neighbouring units, which a GPU merges into one wide access.
template <class Piece, class Group>
SYMHEAP_DEVICE void copy_as(const Group &group, char *to, const char *from, size_t bytes) {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (size_t i = group.rank(); i < bytes / sizeof(Piece); i += group.size()) {
        reinterpret_cast<Piece *>(to)[i] = reinterpret_cast<const Piece *>(from)[i];
    }
}

// Copies the caller's share of a range. The group must sync before anyone relies on all of it.
template <class Group>
SYMHEAP_DEVICE void copy(const Group &group, char *to, const char *from, size_t bytes) {
    if constexpr (INTERLEAVE_COPIES) {
        // The widest unit at which the two sides line up. Bytes outside whole units go singly.
        const uintptr_t skew = reinterpret_cast<uintptr_t>(to) ^ reinterpret_cast<uintptr_t>(from);
        const size_t mask = skew % 16 == 0 ? 15 : skew % 8 == 0 ? 7 : 3;
        const size_t head =
            skew % 4 ? bytes : least(-reinterpret_cast<uintptr_t>(to) & mask, bytes);
        const size_t body = (bytes - head) & ~mask;
        copy_as<char>(group, to, from, head);
        to += head, from += head;
        if (mask == 15) {
            copy_as<Unit<16>>(group, to, from, body);
        } else if (mask == 7) {
            copy_as<Unit<8>>(group, to, from, body);
        } else {
            copy_as<Unit<4>>(group, to, from, body);
        }
        copy_as<char>(group, to + body, from + body, bytes - head - body);
    } else if (group.size() == 1) {
        memcpy(to, from, bytes);
    } else {
        const size_t share = (bytes / group.size() / 64 + 1) * 64;
        const size_t start = least(share * group.rank(), bytes);
        memcpy(to + start, from + start, least(share, bytes - start));
    }
}

// Whether one access moves a T.
template <class T>
constexpr bool IS_WORD = sizeof(T) <= 8 && sizeof(T) == alignof(T);

// The unsigned integer of T's size.
template <class T>
using Bits =
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 4, uint32_t,
                                          std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

template <class To, class From>
SYMHEAP_DEVICE To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

// Not every platform has atomics narrower than 4 bytes, so those words are volatile instead.
template <Order order, class Word>
SYMHEAP_DEVICE Word load_word(const char *address) {
    if constexpr (sizeof(Word) >= 4) {
        return load<order, Scope::system>(reinterpret_cast<const Word *>(address));
    } else {
        const Word value = *reinterpret_cast<const volatile Word *>(address);
        if (order != Order::relaxed) system_fence();
        return value;
    }
}

template <class Word>
SYMHEAP_DEVICE void store_word(char *address, Word value) {
    if constexpr (sizeof(Word) >= 4) {
        store<Order::relaxed, Scope::system>(reinterpret_cast<Word *>(address), value);
    } else {
        *reinterpret_cast<volatile Word *>(address) = value;
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
