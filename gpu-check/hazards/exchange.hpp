// A kernel of PE 0 waits for data from the last PE, which is PE 0 itself in a job of one. That PE's
// host sends it, so only one PE has a kernel on the GPU.
#pragma once

#include <functional>

#include "platform.hpp"

constexpr size_t SMALL = 3, LARGE = (1 << 20) / 8;
// The word that the kernel waits on goes from the first to the second.
constexpr uint64_t BEFORE = 5, AFTER = 7;

enum class Operation { signal_set, signal_add, atomic, get, device_put };

struct Arrival {
    const char *name;
    Operation operation;
    size_t words;
};

ANYWHERE inline uint64_t pattern(uint64_t seed, size_t index) {
    return (seed << 32 | (index + 1)) * 0x9e3779b97f4a7c15;
}

// In pinned memory. Each word has one writer.
struct Flags {
    int running[MOST_BLOCKS], wrong[MOST_BLOCKS];
    int may_get, launched;
};

struct Waiter {
    volatile Flags *flags;
    uint64_t *word, *dest;
    // Null unless the kernel is to get the data.
    const uint64_t *source;
    size_t words;
    uint64_t seed;
    int sender;
    bool polls;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        if (item.thread == 0) {
            flags->running[item.block] = 1;
            fence();
            while (source && !flags->may_get) relax();
        }
        sync_block();
        if (source && item.block == 0) {
            symheap::get(dest, source, words, sender, item.group());
            if (item.thread == 0) symheap::signal_set(word, AFTER, symheap::my_pe());
        }
        if (polls) {
            while (*static_cast<volatile uint64_t *>(word) == BEFORE) relax();
            fence();
        } else {
            symheap::signal_wait_until(word, SHMEM_CMP_NE, BEFORE, item.group());
        }
        // The data must be there as soon as the word is, so the kernel itself looks.
        const size_t stride = size_t{item.blocks} * item.threads;
        for (size_t i = item.block * item.threads + item.thread; i < words; i += stride) {
            if (dest[i] != pattern(seed, i)) flags->wrong[item.block] = 1;
        }
    }
};

inline void nap(int milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

class Exchange {
public:
    const int me = shmem_my_pe(), sender = shmem_n_pes() - 1;

    explicit Exchange(Gpu &gpu) : gpu_(gpu) { expect(on_host_, "no room on the host heap"); }

    bool sender_is_far() const { return !shmem_ptr(on_host_, me == 0 ? sender : 0); }

    // Every PE calls it. They call `meanwhile` together, once the kernel waits.
    void run(const Arrival &arrival, bool polls, const std::function<void()> &meanwhile = [] {}) {
        ++seed_;
        for (size_t i = 0; i < arrival.words; ++i) on_host_[i] = pattern(seed_, i);
        if (arrival.operation == Operation::device_put) shmem_uint64_put(on_gpu_, on_host_, LARGE, me);
        shmem_uint64_p(word_, BEFORE, me);
        shmem_barrier_all();

        if (me == 0) start(arrival, polls);
        shmem_barrier_all();
        meanwhile();
        // PE 0's host then leaves the library, so that its proxy must do the work.
        if (me == sender) nap(5), send(arrival);
        if (me == 0) finish();
        shmem_barrier_all();
    }

private:
    void start(const Arrival &arrival, bool polls) {
        *const_cast<Flags *>(flags_) = {};
        const uint64_t *const source = arrival.operation == Operation::get ? on_host_ : nullptr;
        blocks_ =
            gpu_.start(Waiter{flags_, word_, dest_, source, arrival.words, seed_, sender, polls});
        for (unsigned block = 0; block < blocks_; ++block) {
            while (!flags_->running[block]) nap(1);
        }
        // Either call may block, so each has a thread. The naps decide no result: they only let the
        // hazard take hold, and the line below says whether it has.
        provoker_ = std::thread([this] { gpu_.provoke(); });
        nap(40);
        launcher_ = std::thread([this] { gpu_.raise(&flags_->launched); });
        nap(20);
        std::fprintf(stderr, "  the kernel waits, and a launch on an idle stream %s\n",
                     flags_->launched ? "runs" : "is held up");
    }

    void send(const Arrival &arrival) {
        const size_t words = arrival.words;
        switch (arrival.operation) {
        case Operation::signal_set:
            shmem_uint64_put_signal(dest_, on_host_, words, word_, AFTER, SHMEM_SIGNAL_SET, 0);
            break;
        case Operation::signal_add:
            shmem_uint64_put_signal(dest_, on_host_, words, word_, AFTER - BEFORE,
                                    SHMEM_SIGNAL_ADD, 0);
            break;
        case Operation::device_put:
            shmem_uint64_put_signal(dest_, on_gpu_, words, word_, AFTER, SHMEM_SIGNAL_SET, 0);
            break;
        case Operation::atomic:
            shmem_uint64_put(dest_, on_host_, words, 0);
            shmem_fence();
            expect(shmem_uint64_atomic_fetch_add(word_, AFTER - BEFORE, 0) == BEFORE,
                    "the atomic fetched a wrong value");
            break;
        case Operation::get: break;
        }
        shmem_quiet();
    }

    void finish() {
        flags_->may_get = 1;
        provoker_.join(), launcher_.join();
        gpu_.finish();
        for (unsigned block = 0; block < blocks_; ++block) {
            expect(!flags_->wrong[block], "the kernel saw wrong data after its wait");
        }
        expect(shmem_uint64_g(word_, me) == AFTER, "the word is wrong");
    }

    Gpu &gpu_;
    volatile Flags *const flags_ = static_cast<Flags *>(gpu_.pinned(sizeof(Flags)));
    uint64_t *const word_ = allocate_for_kernels<uint64_t>();
    uint64_t *const dest_ = allocate_for_kernels<uint64_t>(LARGE);
    uint64_t *const on_gpu_ = allocate_for_kernels<uint64_t>(LARGE);
    uint64_t *const on_host_ = static_cast<uint64_t *>(shmem_malloc(LARGE * 8));
    uint64_t seed_ = 0;
    unsigned blocks_ = 0;
    std::thread provoker_, launcher_;
};
