// Which word a kernel's `any` routines return when several hold. The manual leaves that open, but
// Intel SHMEM goes on from the last one that it returned, and its programs rely on that.
#pragma once

#include "../device.hpp"

namespace symheap::detail::ishmem {

// The last search that found a word. Work-items race for it, which only changes their choice.
struct Rotation {
    uint64_t words, next;
};

inline sycl::ext::oneapi::experimental::device_global<Rotation> rotation;

// `found` is our own routine's answer, which starts anywhere. It stands when the array is not the
// last one, or else a program that alternates between two might never see some words.
template <class Group = Alone>
size_t in_rotation(size_t found, const Watch &watch, const Group &group = {}) {
    if (found == NO_INDEX) return found;
    return from_leader(members_of(group), [&] {
        Rotation &last = rotation.get();
        const uint64_t words = address_of(watch.words);
        size_t chosen = NO_INDEX;
        if (exchange<Order::relaxed, Scope::device>(&last.words, words) == words) {
            const uint64_t next = load<Order::relaxed, Scope::device>(&last.next);
            look(watch, Seek::Any, next < watch.count ? next : 0, nullptr, chosen);
        }
        if (chosen == NO_INDEX) chosen = found;
        store<Order::relaxed, Scope::device>(&last.next, uint64_t{chosen + 1});
        return chosen;
    });
}

}  // namespace symheap::detail::ishmem
