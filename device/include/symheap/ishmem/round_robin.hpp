// Makes a kernel's `any` routines return the qualifying words in round-robin order. The
// specification leaves the choice open, but Intel SHMEM goes on from the last word that it
// returned, and its programs rely on that.
#pragma once

#include "../device.hpp"

namespace symheap::detail::ishmem {

// The array of the last search that found a word, and where to go on. Work-items race for this,
// which only changes their choice.
struct RoundRobin {
    uint64_t words, next;
};

inline sycl::ext::oneapi::experimental::device_global<RoundRobin> round_robin;

// `found` is the answer of symheap's routine, which starts its search anywhere. It stands if the
// last search was of another array, or else a program that alternates between two might never see
// some words.
template <class Group = Alone>
size_t choose_round_robin(size_t found, const Condition &condition, const Group &group = {}) {
    if (found == NO_INDEX) return found;
    return from_leader(members_of(group), [&] {
        RoundRobin &last = round_robin.get();
        const uint64_t words = address_of(condition.words);
        size_t chosen = NO_INDEX;
        if (fetch_store<Order::relaxed, Scope::device>(&last.words, words) == words) {
            const uint64_t next = load<Order::relaxed, Scope::device>(&last.next);
            test_once(condition, Match::Any, next < condition.count ? next : 0, nullptr, chosen);
        }
        if (chosen == NO_INDEX) chosen = found;
        store<Order::relaxed, Scope::device>(&last.next, uint64_t{chosen + 1});
        return chosen;
    });
}

}  // namespace symheap::detail::ishmem
