// Checks NVSHMEM's arguments and converts them to symheap's, on the host and in kernels.
#pragma once

#include "types.hpp"

// These come after types.hpp, which checks the version of C++.
#include <string>

#include "../compat/symheap_named.hpp"
#include "../device/vendor.hpp"
#include "../stream/command.hpp"
#include "../stream/wait.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

using detail::Routine;
namespace named = detail::named;

// The element of the routines that are named for a size.
template <size_t bytes>
struct Unit {
    char contents[bytes];
};

// Reinterprets a value's bits. Without nvcc, CUDA's half types are not symheap's, so the host's
// routines take them as integers.
template <class To, class From>
__host__ __device__ To as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

// The host names a routine by a string, and a kernel by a `Routine`.

[[noreturn]] inline void fail(const char *routine, const std::string &reason) {
    detail::symheap_device_fail(routine, reason.c_str());
    __builtin_unreachable();
}

template <class T>
T *not_null(const char *routine, T *pointer, const char *what) {
    if (pointer) return pointer;
    fail(routine, std::string(what) + " is a null pointer; pass the address of valid memory");
}

inline int comparison(const char *routine, int cmp) {
    if (is_comparison(cmp)) return our_comparison(cmp);
    fail(routine, std::to_string(cmp) + " is not a comparison; use an NVSHMEM_CMP_ constant");
}

inline int signal_op(const char *routine, int op) {
    if (is_signal_op(op)) return our_signal_op(op);
    fail(routine, std::to_string(op) +
                      " is not a signal operation; use NVSHMEM_SIGNAL_SET or NVSHMEM_SIGNAL_ADD");
}

inline shmem_team_t team(const char *routine, nvshmem_team_t number) {
    return detail::symheap_device_team(routine, number);
}

SYMHEAP_DEVICE inline int comparison(Routine routine, int cmp) {
    constexpr auto fault = detail::Fault::Comparison;
    if (!is_comparison(cmp)) detail::Call(routine).require(false, fault, uint64_t(cmp));
    return our_comparison(cmp);
}

SYMHEAP_DEVICE inline int signal_op(Routine routine, int op) {
    constexpr auto fault = detail::Fault::SignalOp;
    if (!is_signal_op(op)) detail::Call(routine).require(false, fault, uint64_t(op));
    return our_signal_op(op);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem
