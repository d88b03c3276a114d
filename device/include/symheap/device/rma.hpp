// Puts and gets. If the kernel has the target mapped it copies directly, and otherwise it asks the
// proxy through a ring.
//
// The proxy never touches a kernel's own memory. So by ring, either the local side of a transfer is
// in a space, and the proxy uses it in place, or the kernel copies it: into slots for a put, and
// out of result cells for a get.
#pragma once

#include "atomics.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

enum class Blocking : bool { no, yes };

constexpr size_t INLINE_BYTES = sizeof(Entry::payload);
// Up to this size, a blocking put is quicker to copy into the ring than to wait for.
constexpr size_t COPIED_PUT_BYTES = 16 * BOUNCE_BYTES;

// Fills in an entry for a transfer whose local side is a space.
SYMHEAP_DEVICE inline void describe_in_place(const State &state, Entry &entry, Op op,
                                             const Target &target, Place local, size_t bytes) {
    target.describe(state, entry, op, 0, bytes, Local::Space, local.space(state).id);
    entry.payload[0] = local.offset(state);
    entry.payload[3] = bytes >> 32 << 32;
}

// One thread enqueues such a transfer, of at least one byte. Returns one past its ticket.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t enqueue_in_place(const Queue &queue, Op op,
                                                             const Target &target, Place local,
                                                             size_t bytes) {
    return queue.enqueue_one(Order::release, [&](Entry &entry) {
        describe_in_place(queue.state, entry, op, target, local, bytes);
    });
}

// Word `index` of a range, with zeros past its end.
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t gather(const char *source, unsigned bytes,
                                                   unsigned index) {
    const unsigned start = 8 * index, end = unsigned(least(start + 8, bytes));
    if (end == start + 8 && address_of(source) % 8 == 0) return read_element(source + start, 8);
    uint64_t word = 0;
    SYMHEAP_ROLLED
    for (unsigned at = end; at > start; --at) word = word << 8 | uint8_t(source[at - 1]);
    return word;
}

// One thread enqueues a put that fits in the entry's payload.
SYMHEAP_FAST_PATH SYMHEAP_DEVICE inline void enqueue_inline(const Queue &queue,
                                                            const Target &target,
                                                            const char *source, unsigned bytes,
                                                            Order order) {
    queue.enqueue(Alone{}, 1, [&](uint64_t ticket) {
        Entry entry{};
        target.describe(queue.state, entry, Op::Put, 0, bytes);
        const auto payload = [&](unsigned index) { return gather(source, bytes, index); };
        queue.publish(ticket, entry, payload, order);
    });
}

// Copies the caller's share of a batch into the bounce buffers from index `first` on.
SYMHEAP_PATH SYMHEAP_DEVICE inline void stage(const Queue &queue, Share share, unsigned first,
                                              const char *source, unsigned bytes) {
    // A batch may wrap round the end of the ring.
    constexpr unsigned RING_BYTES = RING_SLOTS * BOUNCE_BYTES;
    char *base = queue.bounce(0);
    const unsigned start = first * unsigned(BOUNCE_BYTES);
    if constexpr (INTERLEAVE_COPIES) {
        const auto to = [=](unsigned at) { return base + (start + at) % RING_BYTES; };
        interleave(share, to, source, bytes);
    } else {
        const size_t before = least(bytes, RING_BYTES - start);
        copy(share, base + start, source, before);
        if (before < bytes) copy(share, base, source + before, bytes - before);
    }
}

// Publishes entry `index` of a staged batch, if it has that many.
SYMHEAP_PATH SYMHEAP_DEVICE inline void publish_staged(const Queue &queue, unsigned index,
                                                       uint64_t first, const Target &target,
                                                       unsigned bytes) {
    constexpr unsigned EACH = BOUNCE_BYTES;
    const unsigned skip = index * EACH;
    if (skip >= bytes) return;
    Entry entry{};
    target.describe(queue.state, entry, Op::Put, skip, bytes - skip < EACH ? bytes - skip : EACH,
                    Local::Bounce);
    queue.publish(first + index, entry, Order::release);
}

// The group copies a put's bytes into bounce buffers, in batches of at most one entry a member.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void enqueue_staged(const Queue &queue, const Group &group,
                                                       const Target &target, const char *source,
                                                       size_t bytes) {
    unsigned sent = 0;
    const auto done = [&] { return opaque(sent) * BOUNCE_BYTES; };
    const auto most = [&] { return unsigned(least(opaque(group.size()), BATCH_ENTRIES)); };
    const auto batch = [&] { return unsigned(least(bytes - done(), most() * BOUNCE_BYTES)); };
    const auto entries = [&] { return (batch() - 1) / unsigned(BOUNCE_BYTES) + 1; };
    SYMHEAP_ROLLED
    for (; done() < bytes; sent += most()) {
        queue.enqueue(group, entries(), [&](uint64_t ticket) {
            stage(queue, share_of(group), unsigned(ticket % RING_SLOTS), source + done(), batch());
            group.sync();
            publish_staged(queue, opaque(group.rank()), ticket, target.plus(done()), batch());
        });
    }
}

// The group copies a put's bytes into slots. `order` applies only to a put that fits in its entry.
template <class Group>
SYMHEAP_IN_REGISTERS void enqueue_copied(const Queue &queue, const Group &group,
                                         const Target &target, const char *source, size_t bytes,
                                         Order order = Order::relaxed) {
    if (bytes > INLINE_BYTES) return enqueue_staged(queue, group, target, source, bytes);
    if (bytes != 0 && group.rank() == 0) {
        enqueue_inline(queue, target, source, unsigned(bytes), order);
    }
    group.sync();
}

// Checks a transfer's local side. If only the proxy can reach that, the transfer must go by ring.
SYMHEAP_DEVICE inline void check_local(const Call &call, Target &target, const void *local,
                                       size_t bytes) {
    call.require(local || bytes == 0, Fault::NullArray);
    if (target.mapped && !can_reach(call.state, local, bytes)) target.mapped = nullptr;
}

// Starts a put. To the leader it returns the position that `queue` must complete before the
// source may change, or 0 if it may change once the group has synced.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t start_put(const Queue &queue, const Group &group,
                                                      const Target &target, const void *source,
                                                      size_t bytes, Blocking blocking) {
    if (target.mapped) {
        if (group.rank() == 0) count_direct(queue.state, target.place.index);
        copy(share_of(group), target.mapped, static_cast<const char *>(source), bytes);
        return 0;
    }
    if (bytes == 0) return 0;
    const size_t copied = blocking == Blocking::yes ? COPIED_PUT_BYTES : INLINE_BYTES;
    if (bytes > copied || is_partial(queue.state)) {
        const Place local = find(queue.state, source, bytes);
        if (local.exists() && (bytes > copied || !can_reach(queue.state, local))) {
            return group.rank() == 0 ? enqueue_in_place(queue, Op::Put, target, local, bytes) : 0;
        }
    }
    enqueue_copied(queue, group, target, static_cast<const char *>(source), bytes);
    return 0;
}

// Starts a get. It returns as `start_put` does, for the time when `dest` holds the data.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t start_get(const Queue &queue, const Group &group,
                                                      const Target &target, void *dest,
                                                      size_t bytes) {
    char *to = static_cast<char *>(dest);
    if (target.mapped) {
        if (group.rank() == 0) count_direct(queue.state, target.place.index);
        copy(share_of(group), to, target.mapped, bytes);
        return 0;
    }
    if (bytes == 0) return 0;
    if (const Place local = find(queue.state, dest, bytes); local.exists()) {
        return group.rank() == 0 ? enqueue_in_place(queue, Op::Get, target, local, bytes) : 0;
    }
    SYMHEAP_ROLLED
    for (size_t done = 0; done < bytes;) {
        done += fetch_through_cells(queue, group, target.plus(done), {Op::Get, bytes - done},
                                    [&](const char *filled, size_t fetched) {
                                        copy(share_of(group), to + done, filled, fetched);
                                    });
    }
    return 0;
}

template <class Group>
SYMHEAP_DEVICE void finish(const Queue &queue, const Group &group, uint64_t end,
                           Blocking blocking) {
    if (blocking == Blocking::yes && end != 0) queue.await_completed(end);
    if (blocking == Blocking::yes) SYMHEAP_END_BLOCKING();
    group.sync();
}

template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void put_bytes(const Call &call, const Group &group, void *dest,
                                                  const void *source, size_t bytes, int pe,
                                                  Blocking blocking) {
    Target target = call.range(dest, bytes, pe);
    check_local(call, target, source, bytes);
    group.sync();
    const uint64_t end = start_put(call.queue(), group, target, source, bytes, blocking);
    finish(call.queue(), group, end, blocking);
}

SYMHEAP_DEVICE inline Amo amo_of(const Call &call, int sig_op) {
    call.require(sig_op == SHMEM_SIGNAL_SET || sig_op == SHMEM_SIGNAL_ADD, Fault::SignalOp,
                 uint64_t(sig_op));
    return sig_op == SHMEM_SIGNAL_SET ? Amo::Swap : Amo::Add;
}

template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void put_signal_bytes(const Call &call, const Group &group,
                                                         void *dest, const void *source,
                                                         size_t bytes, uint64_t *sig_addr,
                                                         uint64_t signal, int sig_op, int pe,
                                                         Blocking blocking) {
    const Amo amo = amo_of(call, sig_op);
    const Place place = call.word(sig_addr, sizeof signal, pe).place;
    Target target = call.range(dest, bytes, pe);
    check_local(call, target, source, bytes);
    // Without `opaque`, a GPU's thread would keep the whole address in registers for this one test.
    const unsigned by_ring = opaque(bytes != 0 && !target.mapped);
    group.sync();
    const uint64_t end = start_put(call.queue(), group, target, source, bytes, blocking);
    group.sync();
    if (group.rank() == 0) {
        // A direct signal would overtake data that goes by ring.
        const Target flag{place, target.pe, by_ring ? nullptr : place.on(call.state, target.pe)};
        if (send_signal(call.queue(), flag, amo, signal)) count_direct(call.state, place.index);
    }
    finish(call.queue(), group, end, blocking);
}

template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void get_bytes(const Call &call, const Group &group, void *dest,
                                                  const void *source, size_t bytes, int pe,
                                                  Blocking blocking) {
    Target target = call.range(source, bytes, pe);
    check_local(call, target, dest, bytes);
    group.sync();
    finish(call.queue(), group, start_get(call.queue(), group, target, dest, bytes), blocking);
}

// One thread enqueues a get of at least one byte, after which the proxy updates `word`.
SYMHEAP_PATH SYMHEAP_DEVICE inline void enqueue_get_signal(const Queue &queue, const Target &target,
                                                           Place local, size_t bytes, Place word,
                                                           Amo amo, uint64_t signal) {
    queue.enqueue_one(Order::release, [&](Entry &entry) {
        describe_in_place(queue.state, entry, Op::GetSignal, target, local, bytes);
        entry.descriptor.amo = static_cast<uint8_t>(amo);
        entry.payload[1] = signal;
        entry.payload[2] = word.offset(queue.state);
        entry.payload[3] |= word.space(queue.state).id;
    });
}

// Whoever writes `dest` sends the signal: the proxy, or else the kernel.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void get_signal_bytes(const Call &call, const Group &group,
                                                         void *dest, const void *source,
                                                         size_t bytes, uint64_t *local_sig,
                                                         uint64_t signal, int sig_op, int pe) {
    const Amo amo = amo_of(call, sig_op);
    const Place word = call.place(local_sig, sizeof signal);
    call.require_aligned(local_sig, sizeof signal);
    Target target = call.range(source, bytes, pe);
    check_local(call, target, dest, bytes);
    const Place local =
        target.mapped || bytes == 0 ? Place{NO_SPACE, 0} : find(call.state, dest, bytes);
    group.sync();
    if (!local.exists()) start_get(call.queue(), group, target, dest, bytes);
    by_leader(group, [&] {
        if (local.exists()) {
            enqueue_get_signal(call.queue(), target, local, bytes, word, amo, signal);
        } else if (send_signal(call.queue(), target_at(call.state, word, call.state.me), amo,
                               signal)) {
            count_direct(call.state);
        }
    });
}

SYMHEAP_PATH SYMHEAP_DEVICE inline void put_word(const Call &call, void *dest, unsigned width,
                                                 uint64_t bits, int pe) {
    const Target target = call.word(dest, width, pe);
    if (target.mapped) {
        count_direct(call.state, target.place);
        return store_word(target.mapped, width, bits);
    }
    call.queue().enqueue_one(Order::relaxed, [&](Entry &entry) {
        target.describe(call.state, entry, Op::Put, 0, width);
        entry.payload[0] = bits;
    });
}

SYMHEAP_PATH SYMHEAP_DEVICE inline uint64_t get_word(const Call &call, const void *source,
                                                     unsigned width, int pe) {
    const Target target = call.word(source, width, pe);
    if (target.mapped) count_fetch(call.state, target.place);
    const uint64_t seen = target.mapped ? load_word<Order::relaxed>(target.mapped, width)
                                        : fetch_word(call.ring, target, {Op::Get, width});
    SYMHEAP_END_BLOCKING();
    return note_fetch(call, target, width, !target.mapped, seen);
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
