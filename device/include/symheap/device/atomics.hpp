// Atomics and signals. Each is an atomic instruction if that is atomic against everyone else who
// can reach the word. Otherwise it is an entry in a ring, for the proxy to apply.
#pragma once

#include "arithmetic.hpp"
#include "polls.hpp"
#include "result_cells.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

SYMHEAP_DEVICE inline bool can_modify_directly(const State &state, const Target &target) {
    const Space &space = target.place.space(state);
    return target.mapped && (target.pe == state.me ? space.own_atomics : space.neighbour_atomics);
}

SYMHEAP_PATH SYMHEAP_DEVICE inline void enqueue_atomic(const Queue &queue, const Target &target,
                                                       unsigned width, Amo amo, uint64_t operand,
                                                       Order order) {
    queue.enqueue_one(order, [&](Entry &entry) {
        target.describe(queue.state, entry, Op::Atomic, 0, width, Local::Inline, 0, amo);
        entry.payload[0] = operand;
    });
}

SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t fetch_atomic_at(const Call &call, const Target &target,
                                                            unsigned width, Amo amo,
                                                            uint64_t operand, uint64_t comparand) {
    if (!can_modify_directly(call.state, target)) {
        return fetch_word(call.ring, target, {Op::FetchAtomic, width, amo, operand, comparand});
    }
    count_fetch(call.state, target.place);
    // Acquire pairs with a signal, or with the fence before the atomic that frees a program's lock.
    constexpr Order ORDER = IS_RELEASE_CHEAP ? Order::acq_rel : Order::acquire;
    return apply<ORDER>(target.mapped, width, amo, operand, comparand);
}

// Returns the old value of a word of 4 or 8 bytes.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t fetch_atomic(const Call &call, const void *dest,
                                                         unsigned width, Amo amo, uint64_t operand,
                                                         uint64_t comparand, int pe) {
    const Target target = call.word(dest, width, pe);
    const bool by_ring = !can_modify_directly(call.state, target);
    const uint64_t old = fetch_atomic_at(call, target, width, amo, operand, comparand);
    // For the hang monitor, an atomic that leaves its word unchanged is a poll, as in a loop on a
    // lock.
    const bool is_poll = amo == Amo::Swap          ? old == operand
                         : amo == Amo::CompareSwap ? old != comparand || old == operand
                         : amo == Amo::And         ? (old & operand) == old
                         : amo == Amo::Or          ? (old | operand) == old
                                                   : operand == 0;
    if (is_poll) return note_fetch(call, target, width, by_ring, old);
    note_work(call.state, target.place);
    return old;
}

// Starts an atomic that returns nothing. It is complete after a quiet.
SYMHEAP_PATH SYMHEAP_DEVICE inline void post_atomic(const Call &call, void *dest, unsigned width,
                                                    Amo amo, uint64_t operand, int pe) {
    const Target target = call.word(dest, width, pe);
    if (!can_modify_directly(call.state, target)) {
        const Order order = order_for(call.state, target, Order::relaxed);
        return enqueue_atomic(call.queue(), target, width, amo, operand, order);
    }
    count_direct(call.state, target.place);
    apply<Order::relaxed>(target.mapped, width, amo, operand, 0);
}

// Adds to a real number by compare-and-swap. For a type of 2 bytes, that acts on the aligned 4
// bytes around it.
template <bool is_double>
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t fetch_add_real(const Call &call, void *dest,
                                                           Arithmetic sum, uint64_t operand,
                                                           int pe) {
    const unsigned skip = address_of(dest) % 4, shift = 8 * skip, width = is_double ? 8 : 4;
    const Target target = call.word(dest, sum.width, pe).plus(-size_t{skip});
    const uint64_t mask = ~uint64_t{0} >> (64 - 8 * sum.width) << shift;
    // The first pass guesses zero. If that is wrong, it has at least read the word.
    uint64_t seen = 0, expected, old;
    SYMHEAP_ROLLED
    do {
        expected = seen;
        old = (expected & mask) >> shift;
        uint64_t total;
        if constexpr (is_double) {
            total = combine_doubles(sum, old, operand);
        } else {
            total = combine_floats(sum, old, operand);
        }
        seen = fetch_atomic_at(call, target, width, Amo::CompareSwap,
                               (expected & ~mask) | total << shift, expected);
    } while (seen != expected);
    note_work(call.state, target.place);
    return old;
}

// Sets (Amo::Swap) or adds to a signal, after the caller's direct stores. If the caller's entries
// in `queue` must come first too, pass a target whose `mapped` is null. Returns whether the signal
// took the direct route. With a relaxed `order` it comes after no store.
template <Order order = Order::release>
SYMHEAP_PATH SYMHEAP_DEVICE inline bool send_signal(const Queue &queue, const Target &target,
                                                    Amo amo, uint64_t value) {
    uint64_t *word = reinterpret_cast<uint64_t *>(target.mapped);
    // Each release pairs with the acquire in the target's wait. By ring, the proxy passes it on.
    if (amo == Amo::Swap && word) {
        store<order, Scope::system>(word, value);
        return true;
    }
    if (can_modify_directly(queue.state, target)) {
        fetch_add<order, Scope::system>(word, value);
        return true;
    }
    enqueue_atomic(queue, target, sizeof value, amo, value, order_for(queue.state, target, order));
    return false;
}

template <Order order = Order::release>
SYMHEAP_PATH SYMHEAP_DEVICE inline void signal(const Call &call, uint64_t *sig_addr, Amo amo,
                                               uint64_t value, int pe) {
    const Target target = call.word(sig_addr, sizeof value, pe);
    if (send_signal<order>(call.queue(), target, amo, value)) count_direct(call.state, target.place);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
