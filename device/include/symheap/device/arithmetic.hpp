// The arithmetic of reductions, with the type and the operation chosen at run time.
#pragma once

#include "copy.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

enum class Number : uint8_t { Unsigned, Signed, Float, Bfloat };
enum class Reduction : uint8_t { And, Or, Xor, Max, Min, Sum, Prod };

// An operation and an element type. It is padded to 4 bytes, because with 3 the SYCL CPU runtime
// gives most work-items of a full vector the wrong bytes.
struct alignas(4) Arithmetic {
    Reduction reduction;
    Number number;
    // The bytes in an element.
    uint8_t width;
};

template <class T>
constexpr bool IS_FLOAT = std::is_same_v<T, float> || std::is_same_v<T, double> ||
                          std::is_same_v<T, half> || std::is_same_v<T, bfloat16>;

template <class T>
constexpr Number NUMBER_OF = std::is_same_v<T, bfloat16> ? Number::Bfloat
                             : IS_FLOAT<T>               ? Number::Float
                             : std::is_signed_v<T>       ? Number::Signed
                                                         : Number::Unsigned;

template <Reduction reduction, class T>
SYMHEAP_DEVICE constexpr Arithmetic arithmetic_of() {
    static_assert((std::is_integral_v<T> && IS_WORD<T>) ||
                      (IS_FLOAT<T> && reduction > Reduction::Xor),
                  "symheap: this type has no such operation");
    return {reduction, NUMBER_OF<T>, sizeof(T)};
}

template <class Real>
SYMHEAP_DEVICE Real combine_reals(Reduction reduction, Real a, Real b) {
    if (reduction == Reduction::Sum) return a + b;
    if (reduction == Reduction::Prod) return a * b;
    // As on the host, a NaN loses to a number.
    return (reduction == Reduction::Max ? b > a : b < a) || a != a ? b : a;
}

// Combines two values of any real type but double. That has its own function, because some SYCL
// devices refuse code with a double even where it is not reached.
SYMHEAP_DEVICE inline uint64_t combine_floats(Arithmetic how, uint64_t a, uint64_t b) {
    const auto widen = [&](uint64_t bits) {
        return how.width == 4                 ? from_bits<float>(bits)
               : how.number == Number::Bfloat ? bfloat16_to_float(uint16_t(bits))
                                              : half_to_float(uint16_t(bits));
    };
    const float result = combine_reals(how.reduction, widen(a), widen(b));
    return how.width == 4                 ? to_bits(result)
           : how.number == Number::Bfloat ? float_to_bfloat16(result)
                                          : float_to_half(result);
}

SYMHEAP_DEVICE inline uint64_t combine_doubles(Arithmetic how, uint64_t a, uint64_t b) {
    return to_bits(combine_reals(how.reduction, from_bits<double>(a), from_bits<double>(b)));
}

// The bit whose flipping puts signed numbers in unsigned order, or 0 for an unsigned type.
SYMHEAP_DEVICE inline uint64_t sign_bit(unsigned width, bool is_signed) {
    return uint64_t{is_signed} << (8 * width - 1);
}

// Sums and products wrap.
template <class Word>
SYMHEAP_DEVICE Word combine_unsigned(Reduction reduction, Word a, Word b) {
    switch (reduction) {
        case Reduction::And: return a & b;
        case Reduction::Or: return a | b;
        case Reduction::Xor: return a ^ b;
        case Reduction::Max: return a < b ? b : a;
        case Reduction::Min: return a < b ? a : b;
        case Reduction::Sum: return Word(a + b);
        // Narrow words would be multiplied as ints, which must not overflow.
        default: return Word(1u * a * b);
    }
}

SYMHEAP_DEVICE inline uint64_t combine_integers(Arithmetic how, uint64_t a, uint64_t b) {
    const bool compares = how.reduction == Reduction::Max || how.reduction == Reduction::Min;
    const uint64_t flip = sign_bit(how.width, compares && how.number == Number::Signed);
    return flip ^ combine_unsigned(how.reduction, flip ^ a, flip ^ b);
}

// Combines the elements that are packed in two words.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t combine_packed(Arithmetic how, uint64_t left,
                                                           uint64_t right) {
    const unsigned bits = how.reduction <= Reduction::Xor ? 64 : 8 * how.width;
    const uint64_t mask = ~uint64_t{0} >> (64 - bits);
    uint64_t packed = 0;
    SYMHEAP_ROLLED
    for (unsigned shift = 0; shift < 64; shift += bits) {
        const uint64_t a = left >> shift & mask, b = right >> shift & mask;
        const uint64_t result = Number::Float > how.number ? combine_integers(how, a, b)
                                : how.width == 8           ? combine_doubles(how, a, b)
                                                           : combine_floats(how, a, b);
        packed |= (result & mask) << shift;
    }
    return packed;
}

struct __attribute__((may_alias, aligned(16))) WordPair {
    uint64_t low, high;
};

// One thread computes `to[i] = left[i] op right[i]`, where `to` may be either of the others. This
// small loop serves an exchange's few bytes, so that a kernel with only barriers need not hold the
// many loops of combine.hpp.
SYMHEAP_BOUNDED SYMHEAP_DEVICE inline void combine_few(Arithmetic how, char *to, const char *left,
                                                       const char *right, unsigned bytes) {
    const bool aligned = (address_of(to) | address_of(left) | address_of(right)) % 16 == 0;
    unsigned at = 0;
    SYMHEAP_ROLLED
    for (; aligned && at + 16 <= bytes; at += 16) {
        const WordPair a = *reinterpret_cast<const WordPair *>(left + at);
        const WordPair b = *reinterpret_cast<const WordPair *>(right + at);
        *reinterpret_cast<WordPair *>(to + at) = {combine_packed(how, a.low, b.low),
                                                  combine_packed(how, a.high, b.high)};
    }
    SYMHEAP_ROLLED
    for (; at < bytes; at += how.width) {
        const uint64_t a = read_element(left + at, how.width);
        const uint64_t b = read_element(right + at, how.width);
        write_element(to + at, how.width, combine_packed(how, a, b));
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
