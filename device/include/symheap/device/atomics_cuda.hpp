// CUDA's atomics on 4 or 8 bytes, for platform_cuda.hpp.
//
// libcu++ has these only for generic addresses. Such an atomic needs a second path for shared
// memory, and the thread must wait to learn which one applies. Every word here is in global memory.
#pragma once

#include "base.hpp"

// These choose an instruction's suffixes from `order`, `scope` and `Word`. `DO` gets the order's
// and the scope's, the bits in a word, and the constraint for its register.
#define SYMHEAP_BY_WIDTH(DO, name, suffixes)    \
    if constexpr (sizeof(Word) == 8) {          \
        DO(name, suffixes ".global", "64", "l") \
    } else {                                    \
        DO(name, suffixes ".global", "32", "r") \
    }
#define SYMHEAP_BY_SCOPE(DO, name, suffix)         \
    if constexpr (scope == Scope::block) {         \
        SYMHEAP_BY_WIDTH(DO, name, suffix ".cta")  \
    } else if constexpr (scope == Scope::device) { \
        SYMHEAP_BY_WIDTH(DO, name, suffix ".gpu")  \
    } else {                                       \
        SYMHEAP_BY_WIDTH(DO, name, suffix ".sys")  \
    }
#define SYMHEAP_BY_ORDER(DO, name)                         \
    static_assert(sizeof(Word) == 4 || sizeof(Word) == 8); \
    const size_t at = __cvta_generic_to_global(word);      \
    if constexpr (order == Order::relaxed) {               \
        SYMHEAP_BY_SCOPE(DO, name, ".relaxed")             \
    } else if constexpr (order == Order::acquire) {        \
        SYMHEAP_BY_SCOPE(DO, name, ".acquire")             \
    } else if constexpr (order == Order::release) {        \
        SYMHEAP_BY_SCOPE(DO, name, ".release")             \
    } else {                                               \
        SYMHEAP_BY_SCOPE(DO, name, ".acq_rel")             \
    }

#define SYMHEAP_LOAD(name, suffixes, bits, reg) \
    asm volatile(name suffixes ".b" bits " %0, [%1];" : "=" reg(old) : "l"(at) : "memory");
#define SYMHEAP_STORE(name, suffixes, bits, reg) \
    asm volatile(name suffixes ".b" bits " [%0], %1;" ::"l"(at), reg(value) : "memory");
#define SYMHEAP_MODIFY(name, suffixes, bits, reg)           \
    asm volatile("atom" suffixes name bits " %0, [%1], %2;" \
                 : "=" reg(old)                             \
                 : "l"(at), reg(value)                      \
                 : "memory");
#define SYMHEAP_COMPARE(name, suffixes, bits, reg)              \
    asm volatile("atom" suffixes name bits " %0, [%1], %2, %3;" \
                 : "=" reg(old)                                 \
                 : "l"(at), reg(expected), reg(value)           \
                 : "memory");

namespace symheap::detail {
inline namespace on_cuda {

template <Order order, Scope scope, class Word>
__device__ Word load(const Word *word) {
    Word old;
    SYMHEAP_BY_ORDER(SYMHEAP_LOAD, "ld")
    return old;
}

template <Order order, Scope scope, class Word>
__device__ void store(Word *word, Word value) {
    SYMHEAP_BY_ORDER(SYMHEAP_STORE, "st")
}

#define SYMHEAP_FETCH(function, name)                  \
    template <Order order, Scope scope, class Word>    \
    __device__ Word function(Word *word, Word value) { \
        Word old;                                      \
        SYMHEAP_BY_ORDER(SYMHEAP_MODIFY, name)         \
        return old;                                    \
    }
SYMHEAP_FETCH(fetch_add, ".add.u")
SYMHEAP_FETCH(fetch_store, ".exch.b")
SYMHEAP_FETCH(fetch_and, ".and.b")
SYMHEAP_FETCH(fetch_or, ".or.b")
SYMHEAP_FETCH(fetch_xor, ".xor.b")

template <Order order, Scope scope, class Word>
__device__ Word compare_swap(Word *word, Word expected, Word value) {
    Word old;
    SYMHEAP_BY_ORDER(SYMHEAP_COMPARE, ".cas.b")
    return old;
}

}  // namespace on_cuda
}  // namespace symheap::detail

#undef SYMHEAP_BY_WIDTH
#undef SYMHEAP_BY_SCOPE
#undef SYMHEAP_BY_ORDER
#undef SYMHEAP_LOAD
#undef SYMHEAP_STORE
#undef SYMHEAP_MODIFY
#undef SYMHEAP_COMPARE
#undef SYMHEAP_FETCH
