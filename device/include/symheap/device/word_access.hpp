// Loads, stores and atomics on one word that the caller can reach directly, with the width and the
// operation chosen at run time.
#pragma once

#include "platform.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Not every platform has atomics narrower than 4 bytes, so those words are volatile instead.
template <Order order>
SYMHEAP_DEVICE uint64_t load_word(const char *word, unsigned width) {
    if (width == 8) return load<order, Scope::system>(reinterpret_cast<const uint64_t *>(word));
    if (width == 4) return load<order, Scope::system>(reinterpret_cast<const uint32_t *>(word));
    const uint64_t value = width == 2 ? *reinterpret_cast<const volatile uint16_t *>(word)
                                      : *reinterpret_cast<const volatile uint8_t *>(word);
    if (order != Order::relaxed) system_fence();
    return value;
}

SYMHEAP_DEVICE inline void store_word(char *word, unsigned width, uint64_t value) {
    if (width == 8) {
        store<Order::relaxed, Scope::system>(reinterpret_cast<uint64_t *>(word), value);
    } else if (width == 4) {
        store<Order::relaxed, Scope::system>(reinterpret_cast<uint32_t *>(word), uint32_t(value));
    } else if (width == 2) {
        *reinterpret_cast<volatile uint16_t *>(word) = uint16_t(value);
    } else {
        *reinterpret_cast<volatile uint8_t *>(word) = uint8_t(value);
    }
}

template <Order order, class Word>
SYMHEAP_DEVICE Word apply_to(Word *word, Amo amo, Word operand, Word comparand) {
    constexpr Scope scope = Scope::system;
    switch (amo) {
        case Amo::Swap: return fetch_store<order, scope>(word, operand);
        case Amo::CompareSwap: return compare_swap<order, scope>(word, comparand, operand);
        case Amo::Add: return fetch_add<order, scope>(word, operand);
        case Amo::And: return fetch_and<order, scope>(word, operand);
        case Amo::Or: return fetch_or<order, scope>(word, operand);
        case Amo::Xor: return fetch_xor<order, scope>(word, operand);
        default: return load<order == Order::relaxed ? order : Order::acquire, scope>(word);
    }
}

// An atomic on a word of 4 or 8 bytes. Returns the old value.
template <Order order>
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t apply(char *word, unsigned width, Amo amo,
                                                  uint64_t operand, uint64_t comparand) {
    if (width == 8) {
        return apply_to<order>(reinterpret_cast<uint64_t *>(word), amo, operand, comparand);
    }
    return apply_to<order>(reinterpret_cast<uint32_t *>(word), amo, uint32_t(operand),
                           uint32_t(comparand));
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
