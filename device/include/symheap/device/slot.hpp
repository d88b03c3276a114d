// Writes an entry into a ring's slot. The proxy's `ring/slot.rs` reads it.
//
// A GPU's writes reach the host in any order, unless a fence waits for them, and only 8 bytes
// arrive in one piece. So every word says for itself which lap of the ring it belongs to, with a
// tag in its low byte, and an entry that is complete in itself needs no fence.
#pragma once

#include "platform.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// Marks a function that takes an entry. Unless it is inlined, the entry goes through the stack.
#define SYMHEAP_IN_REGISTERS __attribute__((always_inline)) SYMHEAP_DEVICE inline

// Writes half a slot: the three words with tags, and a fourth that holds `field` and the three
// bytes that the tags displace.
SYMHEAP_IN_REGISTERS void write_half(Half &half, uint8_t tag, uint64_t a, uint64_t b, uint64_t c,
                                     uint32_t field, Order order) {
    const auto tagged = [=](uint64_t word) { return (word & ~uint64_t{0xff}) | tag; };
    if (order == Order::relaxed) {
        store_pair<Order::relaxed>(half.words, tagged(a), tagged(b));
    } else {
        // Release pairs with the acquire in the proxy's `slot::read`.
        store_pair<Order::release>(half.words, tagged(a), tagged(b));
    }
    const auto displaced = uint32_t((a & 0xff) << 8 | (b & 0xff) << 16 | (c & 0xff) << 24);
    store_pair<Order::relaxed>(half.words + 2, tagged(c), uint64_t{field} << 32 | displaced | tag);
}

// `payload(i)` gives each word when it is needed, so that a GPU's thread need not hold all four.
// An inline entry of up to 8 bytes has only the first.
template <class Payload>
SYMHEAP_IN_REGISTERS void write_slot(Ring &ring, uint64_t ticket, const Entry &entry,
                                     Payload payload, Order order) {
    const uint64_t first = payload(0);
    const unsigned index = ticket % RING_SLOTS;
    const auto tag = uint8_t(ticket / RING_SLOTS + 1);
    const Descriptor &what = entry.descriptor;
    const uint64_t head =
        uint64_t{what.len} << 32 | uint32_t{what.space} << 16 | uint32_t{what.amo} << 8 | what.op;
    const uint32_t local = uint32_t{entry.local_index} << 16 | entry.local;
    const bool is_long = local != 0 || what.len > 8 || tag % LONG_LAPS == 0;
    const uint32_t pe = opaque(entry.pe) | (is_long ? IS_LONG : 0);
    Half *halves = ring.slots[index].halves;
    write_half(halves[0], tag, head, what.offset, first, pe, order);
    if (is_long) {
        write_half(halves[1], tag, payload(1), payload(2), payload(3), local, Order::relaxed);
    }
    store_byte(reinterpret_cast<uint8_t *>(ring.marks) + ticket % MARK_COUNT,
               uint8_t(ticket / MARK_COUNT + 1));
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
