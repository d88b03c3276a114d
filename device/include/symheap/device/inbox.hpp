// The GPU's end of the *inbox*: a queue in host memory, in which the proxy leaves *orders* for
// copies and atomics on the GPU's memory.
//
// The library's service kernel carries them out. So does any *waiter*, which is a kernel of the
// program's that waits in the library, since it may be keeping the service kernel from running.
//
// A thread claims the next order by moving `next` on, its group carries the order out, and it then
// counts it in `done`. A waiter claims only an order that can start, and never waits here. The
// service kernel's blocks claim any, and wait for their turn.
#pragma once

#include "copy.hpp"
#include "word_access.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Waiters defer a long order to the service kernel this many times, which takes a few milliseconds
// on any platform, and then do it themselves. One thread copies only some megabytes a second, so an
// order is deferred once more for every `BYTES_PER_DEFERRAL` of its length.
constexpr unsigned MOST_DEFERRALS = LASTING_PAUSES / 32 < 1024 ? LASTING_PAUSES / 32 : 1024;
constexpr unsigned BYTES_PER_DEFERRAL = 256;
// The most orders that a lone waiter takes before it tries its own condition again.
constexpr unsigned ORDERS_IN_A_ROW = 4;

// The addresses are worked out at each use, or every wait would hold them in registers throughout.
SYMHEAP_DEVICE inline InboxProgress &progress_of(const InboxAccess &inbox) {
    return inbox.progress[opaque(0)];
}
SYMHEAP_DEVICE inline Inbox &shared_of(const InboxAccess &inbox) { return inbox.shared[opaque(0)]; }

SYMHEAP_DEVICE inline const InboxOrder &order_at(const InboxAccess &inbox, unsigned number) {
    return inbox.shared->orders[opaque(number) % INBOX_ORDERS];
}

// Order numbers wrap round.
SYMHEAP_DEVICE inline bool is_before(uint32_t one, uint32_t other) { return int32_t(one - other) < 0; }

SYMHEAP_DEVICE inline bool try_claim(const InboxAccess &inbox, uint32_t number) {
    // Relaxed: the order came with `published`, and the effects of earlier ones come with `done`.
    return compare_swap<Order::relaxed, Scope::device>(&progress_of(inbox).next, number,
                                                       number + 1) == number;
}

SYMHEAP_DEVICE inline bool has_done(const InboxAccess &inbox, uint32_t orders) {
    // Acquire pairs with the release in `finish_order`.
    return !is_before(load<Order::acquire, Scope::device>(&progress_of(inbox).done), orders);
}

// Does the caller's share of an order. The registers that are used here add to those of every wait.
// A lone thread may be waiting in the middle of a transfer, so it does without the widest units.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void carry_out(const InboxAccess &inbox, unsigned index,
                                                  const Group &group) {
    const InboxOrder &order = order_at(inbox, index);
    const OrderKind kind = order.kind;
    char *to = reinterpret_cast<char *>(order.dest);
    uint64_t operand = order.operand;
    if (kind == OrderKind::Atomic) {
        if (group.rank() != 0) return;
        // Release pairs with the acquire of a wait on the word, which may be a signal.
        const uint64_t old =
            apply<Order::acq_rel>(to, order.width, Amo(order.amo), operand, order.comparand);
        inbox.shared->results[opaque(index)] = old;
        return;
    }
    constexpr bool IS_ALONE = std::is_same_v<Group, Alone>;
    const bool fills = kind == OrderKind::Fill;
    const unsigned width = IS_ALONE && order.width == 16 ? 8 : order.width;
    const auto advance = [&](unsigned by) { to += by, operand += fills ? 0 : by; };
    const auto end = unsigned(address_of(to)) + order.len;
    // With the store that follows, this is a release too: a single word may be a signal.
    if (order.len <= sizeof(uint64_t) && group.rank() == 0) system_fence();
    SYMHEAP_ROLLED
    for (advance(group.rank() * width); is_before(unsigned(address_of(to)), end);
         advance(group.size() * width)) {
        const auto from = reinterpret_cast<const char *>(operand);
        if (!IS_ALONE && width == 16) {
            *reinterpret_cast<Unit<16> *>(to) =
                fills ? Unit<16>{} : *reinterpret_cast<const Unit<16> *>(from);
        } else {
            store_word(to, width, fills ? operand : load_word<Order::relaxed>(from, width));
        }
    }
}

// The thread that claimed an order calls this once its whole group has carried the order out. `end`
// is the end of the batch.
SYMHEAP_PATH SYMHEAP_DEVICE inline void finish_order(const InboxAccess &inbox, uint32_t end,
                                                     bool by_waiter) {
    // Each release pairs with a later acquire of `done`. The scope is the system's, because the
    // order may have written to a neighbour's GPU.
    if (fetch_add<Order::acq_rel, Scope::system>(&progress_of(inbox).done, 1u) + 1 != end) return;
    // Numbers wrap, so if the waiters' copy fell far behind it would come to look like a later one.
    store<Order::relaxed, Scope::device>(&progress_of(inbox).published, end);
    store<Order::relaxed, Scope::system>(&shared_of(inbox).by_waiter, uint32_t{by_waiter});
    // Release pairs with the acquire in the host's `Batch::finish`.
    store<Order::release, Scope::system>(&shared_of(inbox).applied, end);
}

// While an order that a waiter has claimed is unfinished, this is the end of its batch.
SYMHEAP_DEVICE inline uint32_t known_end(const InboxAccess &inbox) {
    return load<Order::relaxed, Scope::device>(&progress_of(inbox).published);
}

// Whether a group of `threads` should take an order now, rather than leave it to the service
// kernel.
SYMHEAP_DEVICE inline bool suits_waiter(const InboxAccess &inbox, uint32_t number,
                                        unsigned threads) {
    // Others may have finished the order, and the host may be rewriting it. The claim then fails.
    // One load takes both fields, since two would cross the bus in turn.
    static_assert(offsetof(InboxOrder, after) % 8 == 0 &&
                  offsetof(InboxOrder, len) == offsetof(InboxOrder, after) + 4);
    const uint64_t fields = load<Order::relaxed, Scope::system>(
        reinterpret_cast<const uint64_t *>(&order_at(inbox, number).after));
    const auto after = uint32_t(fields), len = uint32_t(fields >> 32);
    if (!has_done(inbox, after)) return false;
    if (len <= threads * WAITER_BYTES) return true;
    const unsigned deferrals = load<Order::relaxed, Scope::device>(&progress_of(inbox).deferrals);
    if (deferrals >= MOST_DEFERRALS + len / BYTES_PER_DEFERRAL) return true;
    store<Order::relaxed, Scope::device>(&progress_of(inbox).deferrals, deferrals + 1);
    return false;
}

// Claims the next order for a group of `threads`, if it can start. Returns one more than its index,
// or 0. Only with `reads_host` does it check for a new batch, which takes a read across the bus.
SYMHEAP_PATH SYMHEAP_DEVICE inline unsigned claim_as_waiter(const InboxAccess &inbox,
                                                            unsigned threads, bool reads_host) {
    // The plain load keeps a crowd of waiters off the lock, and the lock keeps them off the bus.
    // Acquire pairs with the last holder's release below.
    if (load<Order::relaxed, Scope::device>(&progress_of(inbox).lock) != 0 ||
        fetch_store<Order::acquire, Scope::device>(&progress_of(inbox).lock, 1u) != 0) {
        return 0;
    }
    const uint32_t next = load<Order::relaxed, Scope::device>(&progress_of(inbox).next);
    uint32_t end = known_end(inbox);
    bool has_backlog = is_before(next, end);
    if (reads_host && !has_backlog) {
        // Acquire pairs with the release in the host's `Batch::publish`.
        end = load<Order::acquire, Scope::system>(&shared_of(inbox).published);
        store<Order::relaxed, Scope::device>(&progress_of(inbox).published, end);
        has_backlog = is_before(next, end);
    }
    store<Order::relaxed, Scope::device>(&progress_of(inbox).has_backlog, uint32_t{has_backlog});
    const bool claims = has_backlog && suits_waiter(inbox, next, threads) && try_claim(inbox, next);
    store<Order::release, Scope::device>(&progress_of(inbox).lock, 0u);
    return claims ? next % INBOX_ORDERS + 1 : 0;
}

// Whether the last check found unclaimed orders. This reads only the GPU's own memory.
SYMHEAP_DEVICE inline bool has_backlog(const InboxAccess &inbox) {
    return load<Order::relaxed, Scope::device>(&progress_of(inbox).has_backlog) != 0;
}

// A waiting group carries out the order that its leader has claimed.
template <class Group>
SYMHEAP_PATH SYMHEAP_DEVICE inline void serve_order(const InboxAccess &inbox, const Group &group,
                                                    unsigned claimed) {
    carry_out(inbox, claimed - 1, group);
    group.sync();
    if (group.rank() == 0) finish_order(inbox, known_end(inbox), true);
}

// One thread carries out a few orders if it can, and never waits. The platform must have an inbox.
SYMHEAP_PATH SYMHEAP_DEVICE inline void serve_inbox(const InboxAccess &inbox) {
    SYMHEAP_ROLLED
    for (unsigned served = 0; served < ORDERS_IN_A_ROW; ++served) {
        const unsigned claimed = claim_as_waiter(inbox, 1, served == 0);
        if (claimed == 0) return;
        serve_order(inbox, Alone{}, claimed);
    }
}

// Claims the batch's next order, waits until it can start, and returns as `claim_as_waiter` does.
// The earlier orders have been claimed by threads that are running, so the wait is short.
SYMHEAP_DEVICE inline unsigned claim_as_service(const Service &service) {
    const InboxAccess &inbox = service.inbox;
    uint32_t next;
    do {
        next = load<Order::relaxed, Scope::device>(&progress_of(inbox).next);
        if (!is_before(next, service.end)) return 0;
    } while (!try_claim(inbox, next));
    const uint32_t after = order_at(inbox, next).after;
    for (unsigned pauses = 0; !has_done(inbox, after);) pause(pauses++);
    return next % INBOX_ORDERS + 1;
}

// One block of the service kernel. It ends when every order of its batch is claimed, and a launch
// that comes too late does nothing.
template <class Block>
SYMHEAP_DEVICE void run_service(const Service &service, const Block &block) {
    const auto group = members_of(block);
    const InboxAccess &inbox = service.inbox;
    const auto is_current = [&] {
        store<Order::relaxed, Scope::device>(&progress_of(inbox).deferrals, 0u);
        // Acquire pairs with the release in the host's `Batch::publish`.
        return load<Order::acquire, Scope::system>(&shared_of(inbox).published) == service.end;
    };
    if (!from_leader(group, is_current)) return;
    while (const auto claimed =
               unsigned(from_leader(group, [&] { return claim_as_service(service); }))) {
        const InboxOrder &order = order_at(inbox, claimed - 1);
        if (order.kind == OrderKind::Copy && order.len > SERVICE_THREADS * sizeof(Unit<16>)) {
            // This kernel has the registers to keep more loads in flight.
            copy(share_of(group), reinterpret_cast<char *>(order.dest),
                 reinterpret_cast<const char *>(order.operand), order.len);
        } else {
            carry_out(inbox, claimed - 1, group);
        }
        group.sync();
        if (group.rank() == 0) finish_order(inbox, service.end, false);
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
