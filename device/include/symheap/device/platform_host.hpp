// Host threads as kernels. See platform.hpp for what a platform supplies.
#pragma once

#include <time.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "base.hpp"

#define SYMHEAP_PLATFORM on_host
#define SYMHEAP_DEVICE
#define SYMHEAP_OUTLINED __attribute__((noinline))
#define SYMHEAP_NORETURN __attribute__((noinline, noreturn, cold))
#define SYMHEAP_PATH
#define SYMHEAP_FAST_PATH __attribute__((flatten))
#define SYMHEAP_SLOW_PATH __attribute__((noinline, cold))
#define SYMHEAP_ROLLED
#if defined(__aarch64__) && !defined(__SANITIZE_THREAD__)
// Arm's cores run loads ahead of a branch, so a get could pass the `g` that polled for its flag.
// This pairs with the fence of whoever wrote the flag.
#define SYMHEAP_END_BLOCKING() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#endif

#include "bits.hpp"

namespace symheap::detail {
inline namespace on_host {

// A CPU has its own fast copy, and its cores should not share cache lines.
constexpr bool INTERLEAVE_COPIES = false;
constexpr bool IN_LOCKSTEP = false;
constexpr bool IS_RELEASE_CHEAP = true;
constexpr bool IS_RELEASE_A_FENCE = false;

template <Order order>
constexpr int NATIVE_ORDER = order == Order::relaxed   ? __ATOMIC_RELAXED
                             : order == Order::acquire ? __ATOMIC_ACQUIRE
                             : order == Order::release ? __ATOMIC_RELEASE
                                                       : __ATOMIC_ACQ_REL;

template <Order order, Scope, class Word>
Word load(const Word *word) {
    return __atomic_load_n(word, NATIVE_ORDER<order>);
}

template <Order order, Scope, class Word>
void store(Word *word, Word value) {
    __atomic_store_n(word, value, NATIVE_ORDER<order>);
}

template <Order order, Scope, class Word>
Word fetch_add(Word *word, Word value) {
    return __atomic_fetch_add(word, value, NATIVE_ORDER<order>);
}

template <Order order, Scope, class Word>
Word fetch_store(Word *word, Word value) {
    return __atomic_exchange_n(word, value, NATIVE_ORDER<order>);
}

template <Order order, Scope, class Word>
Word fetch_and(Word *word, Word value) {
    return __atomic_fetch_and(word, value, NATIVE_ORDER<order>);
}

template <Order order, Scope, class Word>
Word fetch_or(Word *word, Word value) {
    return __atomic_fetch_or(word, value, NATIVE_ORDER<order>);
}

template <Order order, Scope, class Word>
Word fetch_xor(Word *word, Word value) {
    return __atomic_fetch_xor(word, value, NATIVE_ORDER<order>);
}

template <Order order, Scope, class Word>
Word compare_swap(Word *word, Word expected, Word value) {
    __atomic_compare_exchange_n(word, &expected, value, false, NATIVE_ORDER<order>,
                                __ATOMIC_RELAXED);
    return expected;
}

template <Order order>
void store_pair(uint64_t *words, uint64_t first, uint64_t second) {
    store<order, Scope::system>(words, first);
    store<Order::relaxed, Scope::system>(words + 1, second);
}

inline void store_byte(uint8_t *byte, uint8_t value) {
    store<Order::relaxed, Scope::system>(byte, value);
}

inline void system_fence() {
#ifdef __SANITIZE_THREAD__
    // GCC's ThreadSanitizer has no fences.
    static uint32_t word;
    __atomic_fetch_add(&word, 0, __ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

template <class Meanwhile>
uint64_t take_ticket(uint64_t *counter, Meanwhile meanwhile) {
    const uint64_t ticket = fetch_add<Order::relaxed, Scope::device>(counter, uint64_t{1});
    meanwhile();
    return ticket;
}

inline unsigned opaque(unsigned value) { return value; }

inline void will_write(const void *line) {
#ifdef __x86_64__
    // Without -mprfchw the builtin would fetch the line only for reading.
    asm("prefetchw %0" : : "m"(*static_cast<const char *>(line)));
#else
    __builtin_prefetch(line, 1);
#endif
}

constexpr unsigned SPINS = 96, YIELDS = 2048;
constexpr unsigned TICK_PAUSES = 16, LASTING_PAUSES = SPINS + YIELDS + 96;

// A yield is slower than a ring's round trip. One that comes straight back shows that nobody else
// wants the core, and only then does the thread's next wait start by spinning.
inline thread_local bool has_own_core = false;

inline bool is_sharing_core() { return !has_own_core; }

// The state with which a thread picks the polls to log for the hang monitor.
struct Sampler {
    // The polls until the clock is next read, and between its last two readings.
    unsigned left = 1, period = 1;
    // The polls and the library's own pauses since the last sample, and that sample's times.
    int64_t polls = 0, pauses = 0;
    std::chrono::nanoseconds time{}, cpu_time{};
    std::chrono::nanoseconds last_reading{};
    // The recent CPU time that polls do not account for.
    std::chrono::nanoseconds excess{};
};
inline thread_local Sampler sampler;

// Picks a poll every few milliseconds, unless the thread computes between them.
SYMHEAP_OUTLINED inline bool is_sample_due() {
    using namespace std::chrono;
    constexpr milliseconds BETWEEN_SAMPLES{4};
    // A thread that only polls uses less CPU time than this for each poll, and for each of the
    // library's pauses.
    constexpr microseconds WORK{200}, PAUSE{20};
    constexpr unsigned LONGEST_PERIOD = 251;
    Sampler &own = sampler;
    const nanoseconds now = steady_clock::now().time_since_epoch();
    own.polls += own.period;
    const bool is_quick = now - own.last_reading < BETWEEN_SAMPLES;
    own.left = own.period = is_quick ? std::min(2 * own.period + 1, LONGEST_PERIOD) : 1;
    own.last_reading = now;
    if (now - own.time < BETWEEN_SAMPLES) return false;
    timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    const nanoseconds cpu_time = seconds(used.tv_sec) + nanoseconds(used.tv_nsec);
    // Some excess carries over, so that a few light rounds do not make a working loop a wait.
    const nanoseconds allowed = own.polls * WORK + own.pauses * PAUSE;
    own.excess += cpu_time - own.cpu_time - allowed;
    own.excess = std::clamp<nanoseconds>(own.excess, {}, 4 * WORK);
    own.polls = own.pauses = 0, own.time = now, own.cpu_time = cpu_time;
    return own.excess.count() == 0;
}

inline bool is_sampled(const State &, bool) { return --sampler.left == 0 && is_sample_due(); }

// Among busy threads a yield takes a time slice, and a whole sampling period of them would take
// seconds. So this ends the period with the next poll.
inline void yield_core() {
    sampler.period -= sampler.left - 1;
    sampler.left = 1;
    std::this_thread::yield();
}

// Yields, and notes whether another thread wanted the core.
inline void yield_and_learn() {
    const auto before = std::chrono::steady_clock::now();
    yield_core();
    has_own_core = std::chrono::steady_clock::now() - before < std::chrono::microseconds(2);
}

// Spins, yields, then sleeps: with more threads than cores, the waiter is in the way of the
// thread that it waits for.
inline void pause(unsigned pauses) {
    if (pauses < SPINS && has_own_core) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        // `yield` takes no time on Arm's server cores, so the spins would be over at once.
        asm volatile("isb");
#endif
        return;
    }
    ++sampler.pauses;
    if (pauses < SPINS + YIELDS) {
        yield_and_learn();
    } else {
        // Growing slowly keeps the oversleep a small part of the time waited.
        const unsigned sleeps = std::min(pauses - SPINS - YIELDS, 60u);
        std::this_thread::sleep_for(std::chrono::microseconds(64 + 16 * sleeps));
    }
}

using ExitFlag = bool;

[[noreturn]] inline void halted() { __builtin_unreachable(); }

inline float half_to_float(uint16_t bits) {
    const uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = uint32_t(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return same_bits<float>(sign | 0x7f800000 | rest);
    if ((bits & 0x7c00) != 0) return same_bits<float>(sign | (rest + (112 << 23)));
    return same_bits<float>(sign | same_bits<uint32_t>(float(bits & 0x3ff) * 0x1p-24f));
}

// Rounds to nearest, ties to even.
inline uint16_t float_to_half(float value) {
    const uint32_t sign = same_bits<uint32_t>(value) >> 16 & 0x8000;
    const uint32_t rest = same_bits<uint32_t>(value) & 0x7fffffff;
    if (rest > 0x7f800000) return uint16_t(sign | 0x7e00);
    if (rest >= 143 << 23) return uint16_t(sign | 0x7c00);
    if (rest >= 113 << 23) {
        return uint16_t(sign | (rest - (112 << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
    }
    // The last bit of a float just above 0.5 is worth that of a subnormal half.
    return uint16_t(sign | (same_bits<uint32_t>(same_bits<float>(rest) + 0.5f) & 0x7ff));
}

inline unsigned new_block_index() {
    static unsigned next;
    return fetch_add<Order::relaxed, Scope::device>(&next, 1u);
}

// A thread that calls alone is a block of one.
inline unsigned block_index() {
    static thread_local const unsigned index = new_block_index();
    return index;
}

inline unsigned item_index() { return block_index(); }

inline const State *state_pointer;

SYMHEAP_OUTLINED inline const State &attach_host() {
    const State *attached = symheap_device_attach_host(ABI_VERSION);
    // Release pairs with the acquire of the pointer in `state`.
    store<Order::release, Scope::system>(&state_pointer, attached);
    return *attached;
}

inline const State &state() {
    const State *known = load<Order::acquire, Scope::system>(&state_pointer);
    // Acquire pairs with the library's release of `attached`, after another thread's attach.
    return known && load<Order::acquire, Scope::system>(&known->attached) ? *known : attach_host();
}

inline const State &checked_state() { return state(); }

}  // namespace on_host
}  // namespace symheap::detail

#include "wait_record.hpp"

namespace symheap {
inline namespace on_host {

// Storage for a number of 16 bits. Arithmetic is done in float.
class half {
public:
    half() = default;
    half(float value) : bits_(detail::float_to_half(value)) {}
    operator float() const { return detail::half_to_float(bits_); }

private:
    uint16_t bits_;
};

class bfloat16 {
public:
    bfloat16() = default;
    bfloat16(float value) : bits_(detail::float_to_bfloat16(value)) {}
    operator float() const { return detail::bfloat16_to_float(bits_); }

private:
    uint16_t bits_;
};

// Optional on host threads, where the first call attaches.
inline void attach() { detail::attach_host(); }

// Makes `size` host threads a group. They share one host_block, and each passes its own
// `block.member(rank)` as the group.
class host_block {
public:
    class group {
    public:
        unsigned rank() const { return rank_; }
        unsigned size() const { return block_->size_; }
        unsigned block() const { return block_->index_; }

        // Returns when every member has called it. Each then sees what the others wrote.
        void sync() const { broadcast(0); }

        // As sync, and returns the `value` of rank 0.
        uint64_t broadcast(uint64_t value) const { return block_->arrive_and_wait(*this, value); }

        // The library calls this on its own copy of the group. That copy's long waits are then
        // recorded for the hang monitor, under the routine's name.
        void note_call(detail::Routine routine) const { routine_ = routine, is_in_call_ = true; }

    private:
        friend host_block;
        group(host_block *block, unsigned rank) : block_(block), rank_(rank) {}
        host_block *block_;
        unsigned rank_;
        mutable detail::Routine routine_{};
        mutable bool is_in_call_ = false;
    };

    explicit host_block(unsigned size) : size_(size) {}
    host_block(const host_block &) = delete;
    host_block &operator=(const host_block &) = delete;

    group member(unsigned rank) { return {this, rank}; }

private:
    uint64_t arrive_and_wait(const group &member, uint64_t value) {
        using namespace detail;
        const unsigned round = load<Order::relaxed, Scope::block>(&round_);
        if (member.rank_ == 0) values_[round % 2] = value;
        // The last to arrive acquires every arrival, and releases them all through `round_`.
        if (fetch_add<Order::acq_rel, Scope::block>(&arrived_, 1u) + 1 == size_) {
            store<Order::relaxed, Scope::block>(&arrived_, 0u);
            store<Order::release, Scope::block>(&round_, round + 1);
        }
        const auto describe = [&](Wait &wait) {
            wait.routine = static_cast<uint8_t>(member.routine_);
            wait.compare = wait.width = wait.is_signed = 0;
            wait.count = size_;
        };
        WaitRecorder recorder;
        while (load<Order::acquire, Scope::block>(&round_) == round) {
            detail::pause(recorder.pauses++);
            // Most of these waits are for a leader whose own wait is recorded, so they share one
            // record.
            if (member.is_in_call_ && recorder.pauses >= LASTING_PAUSES) {
                recorder.tick(state(), describe, 1);
            }
        }
        if (recorder.held != WAIT_COUNT) recorder.end(state());
        return values_[round % 2];
    }

    const unsigned size_;
    const unsigned index_ = detail::new_block_index();
    unsigned arrived_ = 0;
    unsigned round_ = 0;
    // Two, because rank 0 may start the next round while others still read this one's.
    uint64_t values_[2] = {};
};

}  // namespace on_host
}  // namespace symheap

namespace symheap::detail {
inline namespace on_host {

inline host_block::group members_of(host_block::group group) { return group; }

inline void note_call(const host_block::group &own, Routine routine) { own.note_call(routine); }

}  // namespace on_host
}  // namespace symheap::detail
