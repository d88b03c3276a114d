// The wait_until and test families: conditions on words of this PE's symmetric memory.
#pragma once

#include "arithmetic.hpp"
#include "polls.hpp"
#include "result_cells.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// What the `any` routines return when no word meets the condition.
constexpr size_t NO_INDEX = SIZE_MAX;

// A condition on each word of an array.
struct Condition {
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

    SYMHEAP_DEVICE bool includes(size_t index) const { return !status || status[index] == 0; }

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

    // Fills in a `Wait` or a `Poll` for the hang monitor, which names word `index`.
    template <class Entry>
    SYMHEAP_DEVICE void describe(Entry &wait, Routine routine, size_t index,
                                 size_t included) const {
        wait.routine = static_cast<uint8_t>(routine);
        wait.compare = uint8_t(cmp);
        wait.width = width;
        wait.is_signed = is_signed;
        wait.address = address_of(words) + index * width;
        wait.value = value_of(index);
        wait.count = included;
    }
};

template <class T>
SYMHEAP_DEVICE Condition condition_of(const T *words, size_t count, const int *status, int cmp,
                                      Same<T> value) {
    static_assert(std::is_integral_v<T> && IS_WORD<T>, "symheap: waits act on integers");
    return {words, count, status, cmp, sizeof(T), std::is_signed_v<T>, false, to_bits(value), {}};
}

template <class T>
SYMHEAP_DEVICE Condition vector_condition_of(const T *words, size_t count, const int *status,
                                             int cmp, const T *values) {
    Condition condition = condition_of(words, count, status, cmp, 0);
    condition.vector = true;
    condition.values = values;
    return condition;
}

SYMHEAP_PATH SYMHEAP_DEVICE inline void check(const Call &call, const Condition &condition) {
    static_assert(SHMEM_CMP_LE - SHMEM_CMP_EQ == 5, "the six comparisons are consecutive");
    call.require(condition.cmp >= SHMEM_CMP_EQ && condition.cmp <= SHMEM_CMP_LE, Fault::Comparison,
                 uint64_t(condition.cmp));
    call.own(condition.words, call.bytes_of(condition.count, condition.width), condition.width);
    call.require(!condition.vector || condition.values || condition.count == 0, Fault::NullValues);
}

// Waits for one word of a checked condition, and returns the bits that ended the wait.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t await_word(const Call &call, const Condition &condition,
                                                       size_t index) {
    uint64_t seen;
    retry_recorded(
        call.state, [&] { return condition.accepts(seen = condition.read(index), index); },
        [&](Wait &wait) {
            condition.describe(wait, call.routine, index, condition.count - index);
        });
    return seen;
}

// Returns, to every member, the bits that ended a wait on one word.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t wait_one(const Call &call, const Group &group,
                                                     const Condition &condition) {
    check(call, condition);
    if constexpr (std::is_same_v<Group, Alone>) {
        return await_word(call, condition, 0);
    } else {
        return retry_together(
            call.state, group, [&] { return condition.read(0); },
            [&](uint64_t seen) { return condition.accepts(seen, 0); },
            [&](Wait &wait) { condition.describe(wait, call.routine, 0, 1); });
    }
}

template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void wait_all(const Call &call, const Group &group,
                                                 const Condition &condition) {
    check(call, condition);
    group.sync();
    SYMHEAP_ROLLED
    for (size_t i = group.rank(); i < condition.count; i += group.size()) {
        if (condition.includes(i)) await_word(call, condition, i);
    }
    group.sync();
}

// Which words must meet the condition. A search returns 1 or 0 for `All`, an index or NO_INDEX for
// `Any`, and for `Some` how many indices it stored.
enum class Match : uint8_t { All, Any, Some };

// Tests each word once, beginning at `start` and wrapping round. Returns whether the search is
// over.
SYMHEAP_PATH SYMHEAP_DEVICE inline bool test_once(const Condition &condition, Match match,
                                                  size_t start, size_t *indices, size_t &result) {
    size_t included = 0, holding = 0;
    SYMHEAP_ROLLED
    for (size_t step = 0; step < condition.count; ++step) {
        const size_t i = start + step - (start + step < condition.count ? 0 : condition.count);
        if (!condition.includes(i)) continue;
        ++included;
        if (!condition.accepts(condition.read(i), i)) {
            if (match == Match::All) break;
        } else if (match == Match::Any) {
            result = i;
            return true;
        } else {
            if (match == Match::Some) indices[holding] = i;
            ++holding;
        }
    }
    result = match == Match::All ? holding == included : match == Match::Any ? NO_INDEX : holding;
    return holding == included || (match == Match::Some && holding != 0);
}

// Samples a test that has failed. The sample names the first word that does not meet the condition.
SYMHEAP_PATH SYMHEAP_DEVICE inline void note_test(const Call &call, const Condition &condition) {
    if (__builtin_expect(!is_sampled(call.state, false), true)) return;
    log_poll(call.state, [&](Poll &poll) {
        size_t named = 0;
        uint64_t seen = 0;
        SYMHEAP_ROLLED
        for (size_t i = condition.count; i-- != 0;) {
            if (!condition.includes(i)) continue;
            const uint64_t bits = condition.read(i);
            if (!condition.accepts(bits, i)) named = i;
            seen = seen * 0x9e3779b97f4a7c15 + bits;
        }
        condition.describe(poll, call.routine, named, condition.count);
        poll.pe = call.state.me;
        poll.seen = seen;
    });
}

// One thread tests a checked condition or, if `waits`, waits for it.
SYMHEAP_PATH SYMHEAP_DEVICE inline size_t search_alone(const Call &call, const Condition &condition,
                                                       Match match, size_t *indices, bool waits) {
    size_t start = 0, result;
    if (match == Match::Any) {
        // Start at a different word each time, so that every word that qualifies is returned in the
        // end.
        uint32_t draw =
            fetch_add<Order::relaxed, Scope::device>(&call.state.counters->searches, 1u);
        draw *= 0x9e3779b9;
        start = uint64_t{(draw ^ draw >> 16) * 0x9e3779b9} * uint32_t(condition.count) >> 32;
    }
    const auto attempt = [&] {
        if (test_once(condition, match, start, indices, result)) return true;
        if (!waits) note_test(call, condition), after_failed_poll(call.state);
        return !waits;
    };
    retry_recorded(call.state, attempt,
                   [&](Wait &wait) { condition.describe(wait, call.routine, 0, condition.count); });
    return result;
}

template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline size_t search(const Call &call, const Group &group,
                                                 const Condition &condition, Match match,
                                                 size_t *indices, bool waits) {
    check(call, condition);
    call.require(match != Match::Some || indices || condition.count == 0, Fault::NullIndices);
    return from_leader(group, [&] { return search_alone(call, condition, match, indices, waits); });
}

// Programs poll with this, so it serves the inbox as a failed test does.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t fetch_signal(const Call &call,
                                                         const uint64_t *sig_addr) {
    const Target target = call.word(sig_addr, sizeof *sig_addr, int(call.state.me));
    constexpr unsigned WIDTH = sizeof *sig_addr;
    if (target.mapped) after_failed_poll(call.state);
    // Acquire pairs with the signal's release.
    const uint64_t seen = target.mapped ? load_word<Order::acquire>(target.mapped, WIDTH)
                                        : fetch_word(call.ring, target, {Op::FetchAtomic, WIDTH});
    return note_fetch(call, target, WIDTH, !target.mapped, seen);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
