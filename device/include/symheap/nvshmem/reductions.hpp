// The host's reductions that OpenSHMEM lacks: reduce-scatter, and those of the half types.
#pragma once

#include "arguments.hpp"

// These come after types.hpp, which checks the version of C++.
#include <vector>

#include "../device/arithmetic.hpp"

namespace symheap::nvshmem {

struct HalfElement {
    // Folds the second array into the first. The library calls it when it reduces on the CPU.
    void (*kernel)(char *into, const char *other, size_t bytes);
    uint8_t reduction;
    bool is_bfloat;
};

extern "C" void symheap_device_reduce_halves(const char *routine, shmem_team_t team, void *dest,
                                             const void *source, size_t bytes, HalfElement element);

inline namespace SYMHEAP_PLATFORM {

// PyTorch compiles with the half types' own conversions switched off.
inline float widen(__half value) { return __half2float(value); }
inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
inline void narrow(__half &to, float value) { to = __float2half(value); }
inline void narrow(__nv_bfloat16 &to, float value) { to = __float2bfloat16(value); }

// As in a kernel, integers wrap and a NaN loses to a number.
template <detail::Reduction reduction, class T>
void fold(T &into, T other) {
    using detail::Reduction;
    if constexpr (std::is_class_v<T>) {
        float wide = widen(into);
        fold<reduction>(wide, widen(other));
        narrow(into, wide);
    } else if constexpr (reduction == Reduction::Max || reduction == Reduction::Min) {
        if ((reduction == Reduction::Max ? other > into : other < into) || into != into) {
            into = other;
        }
    } else {
        using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
        const Wide a = Wide(into), b = Wide(other);
        if constexpr (reduction == Reduction::And) into = T(a & b);
        if constexpr (reduction == Reduction::Or) into = T(a | b);
        if constexpr (reduction == Reduction::Xor) into = T(a ^ b);
        if constexpr (reduction == Reduction::Sum) into = T(a + b);
        if constexpr (reduction == Reduction::Prod) into = T(a * b);
    }
}

// Ends the job unless `times * count` elements are symmetric. Call it before allocating or writing
// anything for them.
template <class T>
void require_symmetric(const char *routine, const T *array, size_t count, size_t times) {
    size_t bytes;
    const bool fits = !__builtin_mul_overflow(count, times * sizeof(T), &bytes);
    const auto has = [&](size_t offset) {
        const auto address = reinterpret_cast<uintptr_t>(array) + offset;
        return named::addr_accessible(routine, reinterpret_cast<void *>(address),
                                      named::my_pe(routine));
    };
    if (fits && (bytes == 0 || (has(0) && has(bytes - 1)))) return;
    char address[24];
    snprintf(address, sizeof address, "%p", static_cast<const void *>(array));
    fail(routine, "with nreduce " + std::to_string(count) + " the array at " + address +
                      " is not all symmetric; allocate enough with nvshmem_malloc");
}

// Reduces the same range of every member's memory, between two syncs of the team.
template <detail::Reduction reduction, class T>
std::vector<T> reduce_range(const char *routine, shmem_team_t team, const T *range, size_t count) {
    std::vector<T> result(count), other(count);
    named::team_sync(routine, team);
    for (int rank = 0; rank < shmem_team_n_pes(team); ++rank) {
        T *const copy = (rank ? other : result).data();
        const int pe = shmem_team_translate_pe(team, rank, SHMEM_TEAM_WORLD);
        named::getmem(routine, copy, range, count * sizeof(T), pe);
        for (size_t i = 0; rank && i < count; ++i) fold<reduction>(result[i], other[i]);
    }
    named::team_sync(routine, team);
    return result;
}

template <detail::Reduction reduction, class T>
int reduce_scatter(const char *routine, shmem_team_t team, T *dest, const T *source, size_t count) {
    if (team == SHMEM_TEAM_INVALID) return 1;
    require_symmetric(routine, dest, count, 1);
    require_symmetric(routine, source, count, size_t(shmem_team_n_pes(team)));
    const size_t start = size_t(shmem_team_my_pe(team)) * count;
    const auto result = reduce_range<reduction>(routine, team, source + start, count);
    named::putmem(routine, dest, result.data(), count * sizeof(T), shmem_my_pe());
    named::quiet(routine);
    return 0;
}

// The arrays need not be aligned.
template <detail::Reduction reduction, class T>
void fold_arrays(char *into, const char *other, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(T)) {
        T left, right;
        memcpy(static_cast<void *>(&left), into + at, sizeof left);
        memcpy(static_cast<void *>(&right), other + at, sizeof right);
        fold<reduction>(left, right);
        memcpy(into + at, &left, sizeof left);
    }
}

template <detail::Reduction reduction, class T>
int reduce(const char *routine, shmem_team_t team, T *dest, const T *source, size_t count) {
    if (team == SHMEM_TEAM_INVALID) return 1;
    require_symmetric(routine, dest, count, 1);
    require_symmetric(routine, source, count, 1);
    const HalfElement element{fold_arrays<reduction, T>, uint8_t(reduction),
                              std::is_same_v<T, __nv_bfloat16>};
    symheap_device_reduce_halves(routine, team, dest, source, count * sizeof(T), element);
    return 0;
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
