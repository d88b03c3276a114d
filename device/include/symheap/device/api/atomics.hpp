// The atomics. Each takes an optional context first.
//
// They act on integers of 4 or 8 bytes. Fetch, set and swap also take float and double, and the
// adds also take those, half and bfloat16. An _nbi form stores its result before it returns.
#pragma once

#include "../atomics.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

template <Amo amo, class T>
constexpr bool IS_ATOMIC = (sizeof(T) == 4 || sizeof(T) == 8) &&
                           (std::is_integral_v<T> || (IS_FLOAT<T> && amo <= Amo::Swap));

template <Amo amo, class T>
SYMHEAP_DEVICE T fetch_typed(const Call &call, const T *dest, int pe, Same<T> value = T(0),
                             uint64_t comparand = 0) {
    if constexpr (amo == Amo::Add && IS_FLOAT<T>) {
        return from_bits<T>(fetch_add_real<sizeof(T) == 8>(
            call, const_cast<T *>(dest), arithmetic_of<Reduction::Sum, T>(), to_bits(value), pe));
    } else {
        static_assert(IS_ATOMIC<amo, T>, "symheap: this type has no such atomic");
        return from_bits<T>(fetch_atomic(call, dest, sizeof(T), amo, to_bits(value), comparand, pe));
    }
}

template <Amo amo, class T>
SYMHEAP_DEVICE void post_typed(const Call &call, T *dest, int pe, Same<T> value) {
    if constexpr (amo == Amo::Add && IS_FLOAT<T>) {
        fetch_typed<amo>(call, dest, pe, value);
    } else {
        static_assert(IS_ATOMIC<amo, T>, "symheap: this type has no such atomic");
        post_atomic(call, dest, sizeof(T), amo, to_bits(value), pe);
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail

#define SYMHEAP_LIST(...) __VA_ARGS__

// Defines a call twice, with a context and without. `body` may use `call`.
#define SYMHEAP_ATOMIC(Result, name, Name, parameters, body)               \
    template <class T>                                                     \
    SYMHEAP_DEVICE Result name(shmem_ctx_t ctx, SYMHEAP_LIST parameters) { \
        const detail::Call call(detail::Routine::Name, ctx);               \
        SYMHEAP_LIST body;                                                 \
    }                                                                      \
    template <class T>                                                     \
    SYMHEAP_DEVICE Result name(SYMHEAP_LIST parameters) {                  \
        const detail::Call call(detail::Routine::Name);                    \
        SYMHEAP_LIST body;                                                 \
    }

// Defines `T name(parameters)` and `void name_nbi(T *fetch, parameters)`.
#define SYMHEAP_FETCHING(name, Name, amo, parameters, ...)                           \
    SYMHEAP_ATOMIC(T, name, Name, parameters,                                        \
                   (return detail::fetch_typed<detail::Amo::amo>(call, __VA_ARGS__))) \
    SYMHEAP_ATOMIC(void, name##_nbi, Name##Nbi, (T * fetch, SYMHEAP_LIST parameters), \
                   (call.require(fetch, detail::Fault::NullFetch),                   \
                    *fetch = detail::fetch_typed<detail::Amo::amo>(call, __VA_ARGS__)))

// Defines `void name(parameters)`, which is complete after a quiet.
#define SYMHEAP_POSTED(name, Name, amo, parameters, ...) \
    SYMHEAP_ATOMIC(void, name, Name, parameters,         \
                   (detail::post_typed<detail::Amo::amo>(call, __VA_ARGS__)))

#define SYMHEAP_WITH_VALUE (T * dest, detail::Same<T> value, int pe)

namespace symheap {
inline namespace SYMHEAP_PLATFORM {

SYMHEAP_FETCHING(atomic_fetch, AtomicFetch, Load, (const T *source, int pe), source, pe)
SYMHEAP_FETCHING(atomic_swap, AtomicSwap, Swap, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_FETCHING(atomic_compare_swap, AtomicCompareSwap, CompareSwap,
                 (T * dest, detail::Same<T> cond, detail::Same<T> value, int pe), dest, pe, value,
                 detail::to_bits(cond))
SYMHEAP_FETCHING(atomic_fetch_inc, AtomicFetchInc, Add, (T * dest, int pe), dest, pe, T(1))
SYMHEAP_FETCHING(atomic_fetch_add, AtomicFetchAdd, Add, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_FETCHING(atomic_fetch_and, AtomicFetchAnd, And, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_FETCHING(atomic_fetch_or, AtomicFetchOr, Or, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_FETCHING(atomic_fetch_xor, AtomicFetchXor, Xor, SYMHEAP_WITH_VALUE, dest, pe, value)

SYMHEAP_POSTED(atomic_set, AtomicSet, Swap, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_POSTED(atomic_inc, AtomicInc, Add, (T * dest, int pe), dest, pe, T(1))
SYMHEAP_POSTED(atomic_add, AtomicAdd, Add, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_POSTED(atomic_and, AtomicAnd, And, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_POSTED(atomic_or, AtomicOr, Or, SYMHEAP_WITH_VALUE, dest, pe, value)
SYMHEAP_POSTED(atomic_xor, AtomicXor, Xor, SYMHEAP_WITH_VALUE, dest, pe, value)

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap

#undef SYMHEAP_WITH_VALUE
#undef SYMHEAP_POSTED
#undef SYMHEAP_FETCHING
#undef SYMHEAP_ATOMIC
#undef SYMHEAP_LIST
