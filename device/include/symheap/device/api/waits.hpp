// The wait_until and test families. With a group, every member gets the same result.
#pragma once

#include "../waits.hpp"

namespace symheap {
inline namespace SYMHEAP_PLATFORM {

// `cmp` is one of SHMEM_CMP_EQ, NE, GT, GE, LT and LE.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void wait_until(const T *ivar, int cmp, detail::Same<T> value,
                               const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::WaitUntil);
    detail::wait_all(call, members, detail::condition_of(ivar, 1, nullptr, cmp, value));
}

// Returns the value that met the condition.
template <class Group = detail::Alone>
SYMHEAP_DEVICE uint64_t signal_wait_until(const uint64_t *sig_addr, int cmp, uint64_t value,
                                          const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::SignalWaitUntil);
    return detail::wait_one(call, members, detail::condition_of(sig_addr, 1, nullptr, cmp, value));
}

SYMHEAP_DEVICE inline uint64_t signal_fetch(const uint64_t *sig_addr) {
    return detail::fetch_signal(detail::Call(detail::Routine::SignalFetch), sig_addr);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE int test(const T *ivar, int cmp, detail::Same<T> value, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::Test);
    const auto condition = detail::condition_of(ivar, 1, nullptr, cmp, value);
    return int(detail::search(call, members, condition, detail::Match::All, nullptr, false));
}

// A non-zero entry of `status` leaves its word out. `status` may be null.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void wait_until_all(const T *ivars, size_t count, const int *status, int cmp,
                                   detail::Same<T> value, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::WaitUntilAll);
    const auto condition = detail::condition_of(ivars, count, status, cmp, value);
    detail::wait_all(call, members, condition);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE void wait_until_all_vector(const T *ivars, size_t count, const int *status, int cmp,
                                          const T *values, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::WaitUntilAllVector);
    const auto condition = detail::vector_condition_of(ivars, count, status, cmp, values);
    detail::wait_all(call, members, condition);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE int test_all(const T *ivars, size_t count, const int *status, int cmp,
                            detail::Same<T> value, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::TestAll);
    const auto condition = detail::condition_of(ivars, count, status, cmp, value);
    return int(detail::search(call, members, condition, detail::Match::All, nullptr, false));
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE int test_all_vector(const T *ivars, size_t count, const int *status, int cmp,
                                   const T *values, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::TestAllVector);
    const auto condition = detail::vector_condition_of(ivars, count, status, cmp, values);
    return int(detail::search(call, members, condition, detail::Match::All, nullptr, false));
}

// Returns the index of a word that meets the condition, or SIZE_MAX.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t wait_until_any(const T *ivars, size_t count, const int *status, int cmp,
                                     detail::Same<T> value, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::WaitUntilAny);
    const auto condition = detail::condition_of(ivars, count, status, cmp, value);
    return detail::search(call, members, condition, detail::Match::Any, nullptr, true);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t wait_until_any_vector(const T *ivars, size_t count, const int *status,
                                            int cmp, const T *values, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::WaitUntilAnyVector);
    const auto condition = detail::vector_condition_of(ivars, count, status, cmp, values);
    return detail::search(call, members, condition, detail::Match::Any, nullptr, true);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t test_any(const T *ivars, size_t count, const int *status, int cmp,
                               detail::Same<T> value, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::TestAny);
    const auto condition = detail::condition_of(ivars, count, status, cmp, value);
    return detail::search(call, members, condition, detail::Match::Any, nullptr, false);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t test_any_vector(const T *ivars, size_t count, const int *status, int cmp,
                                      const T *values, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::TestAnyVector);
    const auto condition = detail::vector_condition_of(ivars, count, status, cmp, values);
    return detail::search(call, members, condition, detail::Match::Any, nullptr, false);
}

// Stores the indices of the words that meet the condition, and returns how many.
template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t wait_until_some(const T *ivars, size_t count, size_t *indices,
                                      const int *status, int cmp, detail::Same<T> value,
                                      const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::WaitUntilSome);
    const auto condition = detail::condition_of(ivars, count, status, cmp, value);
    return detail::search(call, members, condition, detail::Match::Some, indices, true);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t wait_until_some_vector(const T *ivars, size_t count, size_t *indices,
                                             const int *status, int cmp, const T *values,
                                             const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::WaitUntilSomeVector);
    const auto condition = detail::vector_condition_of(ivars, count, status, cmp, values);
    return detail::search(call, members, condition, detail::Match::Some, indices, true);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t test_some(const T *ivars, size_t count, size_t *indices, const int *status,
                                int cmp, detail::Same<T> value, const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::TestSome);
    const auto condition = detail::condition_of(ivars, count, status, cmp, value);
    return detail::search(call, members, condition, detail::Match::Some, indices, false);
}

template <class T, class Group = detail::Alone>
SYMHEAP_DEVICE size_t test_some_vector(const T *ivars, size_t count, size_t *indices,
                                       const int *status, int cmp, const T *values,
                                       const Group &group = {}) {
    const auto members = detail::members_of(group);
    const auto call = detail::call_by(members, detail::Routine::TestSomeVector);
    const auto condition = detail::vector_condition_of(ivars, count, status, cmp, values);
    return detail::search(call, members, condition, detail::Match::Some, indices, false);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap
