// The wait_until and test families: conditions on words of this PE's symmetric memory.
#pragma once

#include "arithmetic.hpp"
#include "cells.hpp"
#include "polls.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// What the `any` routines return when no word holds.
constexpr size_t NO_INDEX = SIZE_MAX;

// A condition on each word of an array.
struct Watch {
    const void *words;
    size_t count;
    // Null, or an entry for each word: non-zero leaves the word out.
    const int *status;
    int cmp;
    uint8_t width;
    bool is_signed;
    // Whether each word has its own value in `values`. Otherwise all have the bits of `value`.
    bool vector;
    uint64_t value;
    const void *values;

    SYMHEAP_DEVICE bool watches(size_t index) const { return !status || status[index] == 0; }

    SYMHEAP_DEVICE uint64_t value_of(size_t index) const {
        return vector ? read_element(static_cast<const char *>(values) + index * width, width)
                      : value;
    }

    // Acquire pairs with the release of a signal, or with the sender's fence.
    SYMHEAP_DEVICE uint64_t read(size_t index) const {
        return load_word<Order::acquire>(static_cast<const char *>(words) + index * width, width);
    }

    SYMHEAP_DEVICE bool accepts(uint64_t seen, size_t index) const {
        const uint64_t flip = sign_bit(width, is_signed);
        const uint64_t a = seen ^ flip, b = value_of(index) ^ flip;
        constexpr unsigned BELOW = 1 << SHMEM_CMP_NE | 1 << SHMEM_CMP_LT | 1 << SHMEM_CMP_LE;
        constexpr unsigned EQUAL = 1 << SHMEM_CMP_EQ | 1 << SHMEM_CMP_GE | 1 << SHMEM_CMP_LE;
        constexpr unsigned ABOVE = 1 << SHMEM_CMP_NE | 1 << SHMEM_CMP_GT | 1 << SHMEM_CMP_GE;
        return (a < b ? BELOW : a == b ? EQUAL : ABOVE) >> cmp & 1;
    }

    // `Entry` is a `Wait` or a `Poll`.
    template <class Entry>
    SYMHEAP_DEVICE void describe(Entry &wait, Routine routine, size_t index, size_t watched) const {
        wait.routine = static_cast<uint8_t>(routine);
        wait.compare = uint8_t(cmp);
        wait.width = width;
        wait.is_signed = is_signed;
        wait.address = address_of(words) + index * width;
        wait.value = value_of(index);
        wait.count = watched;
    }
};

template <class T>
SYMHEAP_DEVICE Watch watch_of(const T *words, size_t count, const int *status, int cmp,
                              Same<T> value) {
    static_assert(std::is_integral_v<T> && IS_WORD<T>, "symheap: waits act on integers");
    return {words, count, status, cmp, sizeof(T), std::is_signed_v<T>, false, to_bits(value), {}};
}

template <class T>
SYMHEAP_DEVICE Watch vector_watch_of(const T *words, size_t count, const int *status, int cmp,
                                     const T *values) {
    Watch watch = watch_of(words, count, status, cmp, 0);
    watch.vector = true;
    watch.values = values;
    return watch;
}

SYMHEAP_PATH SYMHEAP_DEVICE inline void check(const Call &call, const Watch &watch) {
    static_assert(SHMEM_CMP_LE - SHMEM_CMP_EQ == 5, "the six comparisons are consecutive");
    call.require(watch.cmp >= SHMEM_CMP_EQ && watch.cmp <= SHMEM_CMP_LE, Fault::Comparison,
                 uint64_t(watch.cmp));
    call.own(watch.words, call.bytes_of(watch.count, watch.width), watch.width);
    call.require(!watch.vector || watch.values || watch.count == 0, Fault::NullValues);
}

// Waits for one word of a checked watch, and returns the bits that ended the wait.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t await_word(const Call &call, const Watch &watch,
                                                       size_t index) {
    uint64_t seen;
    retry_on_show(
        call.state, [&] { return watch.accepts(seen = watch.read(index), index); },
        [&](Wait &wait) { watch.describe(wait, call.routine, index, watch.count - index); });
    return seen;
}

// Returns, to every member, the bits that ended a wait on one word.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t wait_one(const Call &call, const Group &group,
                                                     const Watch &watch) {
    check(call, watch);
    if constexpr (std::is_same_v<Group, Alone>) {
        return await_word(call, watch, 0);
    } else {
        return retry_together(
            call.state, group, [&] { return watch.read(0); },
            [&](uint64_t seen) { return watch.accepts(seen, 0); },
            [&](Wait &wait) { watch.describe(wait, call.routine, 0, 1); });
    }
}

template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void wait_all(const Call &call, const Group &group,
                                                 const Watch &watch) {
    check(call, watch);
    group.sync();
    SYMHEAP_ROLLED
    for (size_t i = group.rank(); i < watch.count; i += group.size()) {
        if (watch.watches(i)) await_word(call, watch, i);
    }
    group.sync();
}

// What a search gives: 1 or 0, an index or NO_INDEX, or how many indices it stored.
enum class Seek : uint8_t { All, Any, Some };

// Looks at each word once, from `start` round. Returns whether the search is over.
SYMHEAP_PATH SYMHEAP_DEVICE inline bool look(const Watch &watch, Seek seek, size_t start,
                                             size_t *indices, size_t &result) {
    size_t watched = 0, holding = 0;
    SYMHEAP_ROLLED
    for (size_t step = 0; step < watch.count; ++step) {
        const size_t i = start + step - (start + step < watch.count ? 0 : watch.count);
        if (!watch.watches(i)) continue;
        ++watched;
        if (!watch.accepts(watch.read(i), i)) {
            if (seek == Seek::All) break;
        } else if (seek == Seek::Any) {
            result = i;
            return true;
        } else {
            if (seek == Seek::Some) indices[holding] = i;
            ++holding;
        }
    }
    result = seek == Seek::All ? holding == watched : seek == Seek::Any ? NO_INDEX : holding;
    return holding == watched || (seek == Seek::Some && holding != 0);
}

// For a test that has failed. It names the first word that does not hold.
SYMHEAP_PATH SYMHEAP_DEVICE inline void note_test(const Call &call, const Watch &watch) {
    if (__builtin_expect(!is_sampled(call.state, false), true)) return;
    log_poll(call.state, [&](Poll &poll) {
        size_t named = 0;
        uint64_t seen = 0;
        SYMHEAP_ROLLED
        for (size_t i = watch.count; i-- != 0;) {
            if (!watch.watches(i)) continue;
            const uint64_t bits = watch.read(i);
            if (!watch.accepts(bits, i)) named = i;
            seen = seen * 0x9e3779b97f4a7c15 + bits;
        }
        watch.describe(poll, call.routine, named, watch.count);
        poll.pe = call.state.me;
        poll.seen = seen;
    });
}

// The caller alone tests a checked watch, or waits for it.
SYMHEAP_PATH SYMHEAP_DEVICE inline size_t search_alone(const Call &call, const Watch &watch,
                                                       Seek seek, size_t *indices, bool waits) {
    size_t start = 0, result;
    if (seek == Seek::Any) {
        // A different start each time, so that every word that holds is returned in the end.
        uint32_t draw = fetch_add<Order::relaxed, Scope::device>(&call.state.words->draws, 1u);
        draw *= 0x9e3779b9;
        start = uint64_t{(draw ^ draw >> 16) * 0x9e3779b9} * uint32_t(watch.count) >> 32;
    }
    const auto attempt = [&] {
        if (look(watch, seek, start, indices, result)) return true;
        if (!waits) note_test(call, watch), help(call.state);
        return !waits;
    };
    retry_on_show(call.state, attempt,
                  [&](Wait &wait) { watch.describe(wait, call.routine, 0, watch.count); });
    return result;
}

template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline size_t search(const Call &call, const Group &group,
                                                 const Watch &watch, Seek seek, size_t *indices,
                                                 bool waits) {
    check(call, watch);
    call.require(seek != Seek::Some || indices || watch.count == 0, Fault::NullIndices);
    return from_leader(group, [&] { return search_alone(call, watch, seek, indices, waits); });
}

// Programs poll with this, so it helps as a failed test does.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t fetch_signal(const Call &call,
                                                         const uint64_t *sig_addr) {
    const Target target = call.word(sig_addr, sizeof *sig_addr, int(call.state.me));
    constexpr unsigned WIDTH = sizeof *sig_addr;
    if (target.mapped) help(call.state);
    // Acquire pairs with the signal's release.
    const uint64_t seen = target.mapped ? load_word<Order::acquire>(target.mapped, WIDTH)
                                        : fetch_word(call.queue(), target, {Op::FetchAtomic, WIDTH});
    return note_fetch(call, target, WIDTH, !target.mapped, seen);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
