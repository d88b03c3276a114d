// Combining long arrays. The type and the operation choose a loop, in which both are constants.
//
// Every kernel that reduces holds all the loops, so operations share one where they can: sums and
// products ignore the sign, the bitwise operations ignore the type, and a minimum or a signed
// maximum is an unsigned maximum of values that have some bits flipped.
#pragma once

#include "arithmetic.hpp"
#include "parts.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

constexpr unsigned VECTOR_BYTES = 16;
// A CPU's vector may have any address.
constexpr unsigned VECTOR_ALIGNMENT = INTERLEAVE_COPIES ? VECTOR_BYTES : 1;

// `to[i] = left[i] op right[i]`. Any of the arrays may be the same.
struct Operands {
    char *to;
    const char *left, *right;
};

// The elements that one load or store moves.
template <class Word, unsigned bytes>
struct __attribute__((may_alias, aligned(bytes < VECTOR_BYTES ? bytes : VECTOR_ALIGNMENT), packed))
Lanes {
    Word lane[bytes / sizeof(Word)];
};

// A range of offsets. The threads that share it take one access each, in turn.
struct Sweep {
    size_t start, end;
    Share share;

    SYMHEAP_DEVICE size_t first(unsigned access) const { return start + share.rank * access; }
    SYMHEAP_DEVICE unsigned step(unsigned access) const { return share.size * access; }
};

template <Reduction reduction, Number number, class Word>
SYMHEAP_DEVICE Word combine_lane(Word a, Word b) {
    constexpr Arithmetic how{reduction, number, sizeof(Word)};
    if constexpr (number == Number::Unsigned) {
        return combine_unsigned(reduction, a, b);
    } else if constexpr (sizeof(Word) == 8) {
        return combine_doubles(how, a, b);
    } else {
        return Word(combine_floats(how, a, b));
    }
}

template <Reduction reduction, Number number, class Word, unsigned bytes>
SYMHEAP_DEVICE void sweep_as(const Operands &arrays, const Sweep &sweep, uint64_t flipped) {
    using Access = Lanes<Word, bytes>;
    const Word flip = reduction == Reduction::Max ? Word(flipped) : 0;
    SYMHEAP_ROLLED
    for (size_t at = sweep.first(bytes); at < sweep.end; at += sweep.step(bytes)) {
        const Access a = *reinterpret_cast<const Access *>(arrays.left + at);
        const Access b = *reinterpret_cast<const Access *>(arrays.right + at);
        Access result;
        for (unsigned i = 0; i < bytes / sizeof(Word); ++i) {
            result.lane[i] =
                flip ^ combine_lane<reduction, number, Word>(flip ^ a.lane[i], flip ^ b.lane[i]);
        }
        *reinterpret_cast<Access *>(arrays.to + at) = result;
    }
}

// Calls `loop.run<reduction, number, Word>()` for a sum, a product or a maximum.
template <Reduction reduction, class Loop>
SYMHEAP_DEVICE void choose_type(Arithmetic how, const Loop &loop) {
    if (how.number == Number::Bfloat) {
        loop.template run<reduction, Number::Bfloat, uint16_t>();
    } else if (how.number == Number::Float) {
        if (how.width == 2) loop.template run<reduction, Number::Float, uint16_t>();
        if (how.width == 4) loop.template run<reduction, Number::Float, uint32_t>();
        if (how.width == 8) loop.template run<reduction, Number::Float, uint64_t>();
    } else {
        if (how.width == 1) loop.template run<reduction, Number::Unsigned, uint8_t>();
        if (how.width == 2) loop.template run<reduction, Number::Unsigned, uint16_t>();
        if (how.width == 4) loop.template run<reduction, Number::Unsigned, uint32_t>();
        if (how.width == 8) loop.template run<reduction, Number::Unsigned, uint64_t>();
    }
}

// The bits to flip in each value, so that `choose_type`'s maximum gives the minimum or maximum
// wanted.
SYMHEAP_DEVICE inline uint64_t bits_to_flip(Arithmetic how) {
    const bool least_wins = how.reduction == Reduction::Min;
    if (how.number >= Number::Float) return sign_bit(how.width, least_wins);
    return sign_bit(how.width, how.number == Number::Signed) ^ -uint64_t{least_wins};
}

// A sweep by whole vectors if `wide`, and otherwise by elements.
template <bool wide>
struct Loop {
    Operands arrays;
    Sweep sweep;
    uint64_t flipped;

    template <Reduction reduction, Number number = Number::Unsigned,
              class Word = std::conditional_t<wide, uint64_t, uint8_t>>
    SYMHEAP_DEVICE void run() const {
        sweep_as<reduction, number, Word, wide ? VECTOR_BYTES : sizeof(Word)>(arrays, sweep, flipped);
    }
};

template <bool wide>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void sweep_by(Arithmetic how, Operands arrays, Sweep sweep) {
    const Loop<wide> loop{arrays, sweep, bits_to_flip(how)};
    switch (how.reduction) {
        case Reduction::And: return loop.template run<Reduction::And>();
        case Reduction::Or: return loop.template run<Reduction::Or>();
        case Reduction::Xor: return loop.template run<Reduction::Xor>();
        case Reduction::Sum: return choose_type<Reduction::Sum>(how, loop);
        case Reduction::Prod: return choose_type<Reduction::Prod>(how, loop);
        default: return choose_type<Reduction::Max>(how, loop);
    }
}

// The caller's share of some arrays, cut in three. The offsets from `head` to `tail` are whole
// accesses of `wide` bytes, and those before and after are not.
struct Cut {
    size_t start, head, tail, end;
    Share share;

    // `skew` has the bits in which the other arrays' addresses differ from the first's.
    SYMHEAP_DEVICE Cut(Share shared, const char *first, uint64_t skew, size_t bytes, unsigned wide)
        : start(0), end(bytes), share(shared) {
        if constexpr (!INTERLEAVE_COPIES) {
            // A CPU's cores should not share cache lines.
            const Piece own(bytes, share.size, share.rank);
            start = own.start, end = own.start + own.bytes, share = {0, 1};
        }
        const size_t gap = -address_of(first) % VECTOR_ALIGNMENT;
        head = skew % VECTOR_ALIGNMENT != 0 ? end : least(start + gap, end);
        tail = end - (end - head) % wide;
    }

    SYMHEAP_DEVICE Sweep before() const { return {start, head, share}; }
    SYMHEAP_DEVICE Sweep middle() const { return {head, tail, share}; }
    SYMHEAP_DEVICE Sweep after() const { return {tail, end, share}; }
};

// Combines the caller's share of the arrays, by vectors as far as they all line up.
SYMHEAP_OUTLINED SYMHEAP_DEVICE inline void combine(Share share, Arithmetic how, Operands arrays,
                                                    size_t bytes) {
    const uint64_t to = address_of(arrays.to);
    const uint64_t skew = (address_of(arrays.left) ^ to) | (address_of(arrays.right) ^ to);
    const Cut cut(share, arrays.to, skew, bytes, VECTOR_BYTES);
    if (cut.start != cut.head) sweep_by<false>(how, arrays, cut.before());
    sweep_by<true>(how, arrays, cut.middle());
    if (cut.tail != cut.end) sweep_by<false>(how, arrays, cut.after());
}

// Zeroes the caller's share of a range.
SYMHEAP_DEVICE inline void clear_bytes(Share share, char *start, size_t bytes) {
    combine(share, {Reduction::Xor, Number::Unsigned, 1}, {start, start, start}, bytes);
}

template <class Access>
SYMHEAP_DEVICE void swap_as(char *a, char *b, const Sweep &sweep) {
    SYMHEAP_ROLLED
    for (size_t at = sweep.first(sizeof(Access)); at < sweep.end; at += sweep.step(sizeof(Access))) {
        const Access held = *reinterpret_cast<const Access *>(a + at);
        *reinterpret_cast<Access *>(a + at) = *reinterpret_cast<const Access *>(b + at);
        *reinterpret_cast<Access *>(b + at) = held;
    }
}

// Swaps the caller's share of two arrays.
SYMHEAP_DEVICE inline void swap_bytes(Share share, char *a, char *b, size_t bytes) {
    // A CPU swaps in long runs: short stores that alternate between two PEs' copies of an address
    // stall some of them.
    constexpr unsigned WIDE = INTERLEAVE_COPIES ? VECTOR_BYTES : 1024;
    const Cut cut(share, a, address_of(a) ^ address_of(b), bytes, WIDE);
    swap_as<char>(a, b, cut.before());
    swap_as<Lanes<uint64_t, WIDE>>(a, b, cut.middle());
    swap_as<char>(a, b, cut.after());
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
