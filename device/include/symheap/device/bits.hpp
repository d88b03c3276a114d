// Converts values to their bits and back, so that most code need not be a template on their type.
// Include it after a platform's macros.
#pragma once

#include <stdint.h>
#include <string.h>

#include <type_traits>

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Keeps an argument out of deduction, so that `p(&a_long, 1, pe)` compiles.
template <class T>
using Same = std::enable_if_t<!std::is_void_v<T>, T>;

// Whether a single load or store moves a T.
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

template <class T>
SYMHEAP_DEVICE uint64_t to_bits(T value) {
    return same_bits<Bits<T>>(value);
}

template <class T>
SYMHEAP_DEVICE T from_bits(uint64_t bits) {
    return same_bits<T>(Bits<T>(bits));
}

SYMHEAP_DEVICE inline uint64_t address_of(const void *pointer) {
    return reinterpret_cast<uintptr_t>(pointer);
}

SYMHEAP_DEVICE inline size_t least(size_t a, size_t b) { return a < b ? a : b; }

SYMHEAP_DEVICE inline float bfloat16_to_float(uint16_t bits) {
    return same_bits<float>(uint32_t{bits} << 16);
}

// Rounds to nearest, ties to even.
SYMHEAP_DEVICE inline uint16_t float_to_bfloat16(float value) {
    const auto bits = same_bits<uint32_t>(value);
    if ((bits & 0x7fffffff) > 0x7f800000) return uint16_t(bits >> 16 | 0x40);
    return uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
