// Puts and gets, by either route.
//
// The proxy never touches a kernel's own memory. So by ring, the local side of a transfer is a
// space, or else the kernel copies it itself: into slots for a put, and out of cells for a get.
#pragma once

#include <shmem.h>

#include "atomics.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

enum class Blocking : bool { no, yes };

constexpr size_t INLINE_BYTES = sizeof(Entry::payload);
// Up to here, a blocking put is quicker copied than waited for.
constexpr size_t COPIED_PUT_BYTES = 16 * BOUNCE_BYTES;
// An entry's length has 32 bits.
constexpr size_t ENTRY_BYTES = size_t{1} << 30;

// The caller alone enqueues a transfer whose local side is a space. Returns one past its last
// ticket.
SYMHEAP_DEVICE inline uint64_t enqueue_in_place(const Queue &queue, Op op, const Target &target,
                                                Place local, size_t bytes) {
    uint64_t end = 0;
    for (size_t done = 0; done < bytes; done += ENTRY_BYTES) {
        Entry entry{};
        target.describe(entry, op, done, least(bytes - done, ENTRY_BYTES), Local::Space,
                        local.space->id);
        entry.payload[0] = local.offset + done;
        end = queue.enqueue(entry);
    }
    return end;
}

// The group copies a put's bytes into slots: the payload if they fit, or else bounce buffers.
template <class Group>
SYMHEAP_DEVICE void enqueue_copied(const Group &group, const Queue &queue, const Target &target,
                                   const char *source, size_t bytes) {
    const Local local = bytes <= INLINE_BYTES ? Local::Inline : Local::Bounce;
    for (size_t done = 0; done < bytes; done += BATCH_ENTRIES * BOUNCE_BYTES) {
        const auto batch = unsigned(least(bytes - done, BATCH_ENTRIES * BOUNCE_BYTES));
        const auto stage = [&](uint64_t first) {
            char *to = local == Local::Inline ? reinterpret_cast<char *>(queue.entry(first).payload)
                                              : queue.bounce(first);
            // One piece, or two if the batch wraps round the end of the ring.
            auto piece = unsigned(least(batch, (RING_SLOTS - first % RING_SLOTS) * BOUNCE_BYTES));
            for (unsigned staged = 0; staged < batch; staged += piece, piece = batch - staged) {
                copy(group, staged ? queue.bounce(0) : to, source + done + staged, piece);
            }
        };
        const auto describe = [&](Entry &entry, unsigned i) {
            const size_t skip = i * BOUNCE_BYTES;
            target.describe(entry, Op::Put, done + skip, least(batch - skip, BOUNCE_BYTES), local);
        };
        queue.enqueue(group, (batch + BOUNCE_BYTES - 1) / BOUNCE_BYTES, stage, describe);
    }
}

// Starts a put. To the leader it returns the position that `queue` must complete before the
// source may change, or 0 if it may change once the group has synced.
template <class Group>
SYMHEAP_DEVICE uint64_t start_put(const State &state, const Group &group, const Queue &queue,
                                  const Target &target, const void *source, size_t bytes,
                                  Blocking blocking) {
    group.sync();
    if (target.mapped) {
        if (group.rank() == 0) count_direct(state);
        copy(group, target.mapped, static_cast<const char *>(source), bytes);
        return 0;
    }
    const size_t copied = blocking == Blocking::yes ? COPIED_PUT_BYTES : INLINE_BYTES;
    const Place local = bytes > copied ? find(state, source, bytes) : Place{nullptr, 0};
    if (local.space) {
        return group.rank() == 0 ? enqueue_in_place(queue, Op::Put, target, local, bytes) : 0;
    }
    enqueue_copied(group, queue, target, static_cast<const char *>(source), bytes);
    return 0;
}

template <class Group>
SYMHEAP_DEVICE void finish(const Group &group, const Queue &queue, uint64_t end,
                           Blocking blocking) {
    if (blocking == Blocking::yes && end != 0) queue.await_completed(end);
    group.sync();
}

template <class Group>
SYMHEAP_DEVICE void put_bytes(const Call &call, const Group &group, void *dest, const void *source,
                              size_t bytes, int pe, Blocking blocking) {
    const Target target = call.range(dest, bytes, pe);
    const Queue queue(call.state, group.block());
    const uint64_t end = start_put(call.state, group, queue, target, source, bytes, blocking);
    finish(group, queue, end, blocking);
}

template <class Group>
SYMHEAP_DEVICE void put_signal_bytes(const Call &call, const Group &group, void *dest,
                                     const void *source, size_t bytes, uint64_t *sig_addr,
                                     uint64_t signal, int sig_op, int pe, Blocking blocking) {
    call.require(sig_op == SHMEM_SIGNAL_SET || sig_op == SHMEM_SIGNAL_ADD, Fault::SignalOp,
                 uint64_t(sig_op));
    const Target target = call.range(dest, bytes, pe);
    Target flag = call.word(sig_addr, pe);
    // A direct signal would overtake data that goes by ring.
    if (bytes != 0 && !target.mapped) flag.mapped = nullptr;
    const Queue queue(call.state, group.block());
    const uint64_t end = start_put(call.state, group, queue, target, source, bytes, blocking);
    group.sync();
    const Amo amo = sig_op == SHMEM_SIGNAL_SET ? Amo::Swap : Amo::Add;
    if (group.rank() == 0 && send_signal(queue, flag, amo, signal)) count_direct(call.state);
    finish(group, queue, end, blocking);
}

template <class Group>
SYMHEAP_DEVICE void get_through_cells(const State &state, const Group &group, const Queue &queue,
                                      const Target &target, char *dest, size_t bytes) {
    for (size_t done = 0, fetched = 0; done < bytes; done += fetched) {
        const size_t left = bytes - done;
        const auto describe = [&](Entry &entry, unsigned i, unsigned cell) {
            const size_t skip = i * CELL_BYTES;
            target.describe(entry, Op::Get, done + skip, least(left - skip, CELL_BYTES),
                            Local::Cell, cell);
        };
        const auto take = [&](const char *cells, unsigned held) {
            fetched = least(left, held * CELL_BYTES);
            copy(group, dest + done, cells, fetched);
        };
        const auto wanted = unsigned(least((left + CELL_BYTES - 1) / CELL_BYTES, BATCH_CELLS));
        fetch_through_cells(state, group, queue, wanted, describe, take);
    }
}

template <class Group>
SYMHEAP_DEVICE void get_bytes(const Call &call, const Group &group, void *dest, const void *source,
                              size_t bytes, int pe, Blocking blocking) {
    const Target target = call.range(source, bytes, pe);
    const Queue queue(call.state, group.block());
    uint64_t end = 0;
    group.sync();
    if (target.mapped) {
        if (group.rank() == 0) count_direct(call.state);
        copy(group, static_cast<char *>(dest), target.mapped, bytes);
    } else if (const Place local = find(call.state, dest, bytes); !local.space) {
        get_through_cells(call.state, group, queue, target, static_cast<char *>(dest), bytes);
    } else if (group.rank() == 0) {
        end = enqueue_in_place(queue, Op::Get, target, local, bytes);
    }
    finish(group, queue, end, blocking);
}

template <class T>
SYMHEAP_DEVICE void put_value(T *dest, T value, int pe) {
    const Call call(Routine::P);
    if constexpr (!IS_WORD<T>) {
        put_bytes(call, Alone{}, dest, &value, sizeof value, pe, Blocking::yes);
    } else if (const Target target = call.word(dest, pe); target.mapped) {
        count_direct(call.state);
        store_word(target.mapped, same_bits<Bits<T>>(value));
    } else {
        Entry entry{};
        target.describe(entry, Op::Put, 0, sizeof value);
        memcpy(entry.payload, &value, sizeof value);
        Queue(call.state, block_index()).enqueue(entry);
    }
}

template <class T>
SYMHEAP_DEVICE T get_value(const T *source, int pe) {
    const Call call(Routine::G);
    if constexpr (!IS_WORD<T>) {
        T value;
        get_bytes(call, Alone{}, &value, source, sizeof value, pe, Blocking::yes);
        return value;
    } else if (const Target target = call.word(source, pe); target.mapped) {
        count_direct(call.state);
        return same_bits<T>(load_word<Order::relaxed, Bits<T>>(target.mapped));
    } else {
        return same_bits<T>(fetch_word<Bits<T>>(call.state, [&](Entry &entry, unsigned cell) {
            target.describe(entry, Op::Get, 0, sizeof(T), Local::Cell, cell);
        }));
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
