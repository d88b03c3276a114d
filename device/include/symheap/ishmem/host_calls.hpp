// Intel SHMEM's prints and timestamps. A kernel cannot do these itself, so it makes a *host call*:
// a ring entry for which the proxy runs a handler on the host.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "../device/vendor.hpp"
#include "../stream/command.hpp"

namespace symheap::detail::ishmem {

// The first word of a host call's payload.
enum class Kind : uint64_t { debug, warning, error, out, err, timestamp };

// A kernel's print, in its slot's bounce buffer. Longer strings are cut short.
struct Message {
    char file[128], function[128], text[256];
};
static_assert(sizeof(Message) <= BOUNCE_BYTES);

inline void print_on_host(Kind kind, const char *file, long line, const char *function,
                          const char *text) {
    if (kind == Kind::debug && !std::getenv("ISHMEM_DEBUG")) return;
    if (kind == Kind::out || kind == Kind::err) {
        FILE *stream = kind == Kind::out ? stdout : stderr;
        std::fputs(text, stream);
        std::fflush(stream);
        return;
    }
    std::string whole = kind == Kind::debug ? "debug: " : kind == Kind::error ? "" : "warning: ";
    if (file && *file) whole += std::string(file) + ":" + std::to_string(line) + ": ";
    if (function && *function) whole += std::string(function) + ": ";
    whole += text;
    if (!whole.empty() && whole.back() == '\n') whole.pop_back();
    (kind == Kind::error ? symheap_device_fail : symheap_device_warn)("ishmemx_print",
                                                                      whole.c_str());
}

inline void stamp_on_host(uintptr_t address) {
    if (address) *reinterpret_cast<unsigned long *>(address) = __builtin_readcyclecounter();
}

inline void handle_host_call(const uint64_t *payload, const char *bounce) {
    if (Kind(payload[0]) == Kind::timestamp) return stamp_on_host(payload[1]);
    const Message &message = *reinterpret_cast<const Message *>(bounce);
    print_on_host(Kind(payload[0]), message.file, long(payload[1]), message.function, message.text);
}

// Enqueues a host call, and if `waits`, waits until it has run. `fill` gets the slot's bounce
// buffer.
template <class Fill>
void send_host_call(Kind kind, uint64_t argument, bool waits, Fill fill) {
    const Queue queue{state(), shared_ring(block_index())};
    const uint64_t end = queue.enqueue(Alone{}, 1, [&](uint64_t ticket) {
        Entry entry{};
        entry.descriptor.op = static_cast<uint8_t>(Op::HostCall);
        entry.local = static_cast<uint16_t>(Local::Bounce);
        entry.payload[0] = static_cast<uint64_t>(kind);
        entry.payload[1] = argument;
        fill(queue.bounce(ticket));
        queue.publish(ticket, entry, Order::release);
    });
    if (waits) queue.await_consumed(end);
}

template <size_t size>
void copy_string(char (&to)[size], const char *from) {
    size_t length = 0;
    SYMHEAP_ROLLED
    for (; from && length < size - 1 && from[length]; ++length) to[length] = from[length];
    to[length] = 0;
}

inline void print(Kind kind, const char *file, long line, const char *function, const char *text) {
#ifdef __SYCL_DEVICE_ONLY__
    send_host_call(kind, uint64_t(line), true, [&](char *bounce) {
        Message &message = *reinterpret_cast<Message *>(bounce);
        copy_string(message.file, file);
        copy_string(message.function, function);
        copy_string(message.text, text);
    });
#else
    print_on_host(kind, file, line, function, text ? text : "");
#endif
}

// Has the host store its cycle counter at `address`, unless that is 0.
inline void take_timestamp(uintptr_t address, [[maybe_unused]] bool waits) {
#ifdef __SYCL_DEVICE_ONLY__
    send_host_call(Kind::timestamp, address, waits, [](char *) {});
#else
    stamp_on_host(address);
#endif
}

}  // namespace symheap::detail::ishmem
