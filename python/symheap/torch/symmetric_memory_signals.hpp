// The barrier and the signals of one rank's symmetric-memory handle. This file needs no PyTorch.
//
// Each is written once, over the `Calls` of <symheap/stream.hpp>: fence, quiet, signal_add and
// wait_until. Whoever sends a signal adds 1 to a word, and whoever takes it subtracts 1. So no call
// depends on how many came before, and a CUDA graph can replay it.
#pragma once

#include <shmem.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace symheap::symmetric_memory {

// What a rank keeps about one PE on one channel.
struct Link {
    // Signals from that PE's barriers that this rank has yet to take.
    uint64_t arrivals;
    // This rank's put_signal calls that the PE has yet to take.
    uint64_t untaken;
    // That PE's put_signal calls that this rank has yet to take, in groups that have no pad.
    uint64_t pending;
};

// Where a tensor's signals lie: the signal pad, and then a Link for each channel and PE.
struct Layout {
    // PyTorch sizes its pad for at least this many channels.
    static constexpr size_t LEAST_CHANNELS = 32;

    size_t pad_bytes;
    size_t n_pes;

    size_t channels() const { return std::max(slots() / n_pes, LEAST_CHANNELS); }
    size_t slots() const { return pad_bytes / sizeof(uint32_t); }
    size_t links_at() const { return (pad_bytes + sizeof(Link) - 1) / sizeof(Link) * sizeof(Link); }
    size_t bytes() const { return links_at() + channels() * n_pes * sizeof(Link); }
};

class Signals {
public:
    // `memory` is symmetric, and starts as zeros. `pes` gives the PE of each rank of the group.
    // The pad's slots go by rank, so of the groups that share a tensor only one may have it.
    Signals(char *memory, Layout layout, std::vector<int> pes, int rank, bool has_pad = true)
        : pad_(reinterpret_cast<uint32_t *>(memory)),
          links_(reinterpret_cast<Link *>(memory + layout.links_at())),
          n_pes_(layout.n_pes),
          pes_(std::move(pes)),
          rank_(rank),
          has_pad_(has_pad),
          unfinished_(std::min(layout.channels(), layout.slots() / pes_.size())) {}

    const std::vector<int> &pes() const { return pes_; }
    int rank() const { return rank_; }
    int size() const { return int(pes_.size()); }
    int channels() const { return int(unfinished_.size()); }

    // A dissemination barrier. If a wait throws, the next call goes on from there: to start again
    // would signal twice, and let the others through their next barrier early.
    template <class Calls>
    void barrier(const Calls &calls, int channel) {
        int &unfinished = unfinished_[channel];
        calls.quiet();
        for (int distance = std::max(unfinished, 1); distance < size(); distance *= 2) {
            if (distance != std::exchange(unfinished, distance)) {
                add(calls, link(channel, rank_).arrivals, 1, (rank_ + distance) % size());
            }
            uint64_t &arrivals = link(channel, (rank_ + size() - distance) % size()).arrivals;
            calls.wait_until(&arrivals, SHMEM_CMP_NE, 0);
            add(calls, arrivals, -1, rank_);
        }
        unfinished = 0;
    }

    // As in PyTorch, this waits until the last signal has been taken. A queued call cannot poll
    // another PE, so wait_signal sends word of that.
    template <class Calls>
    void put_signal(const Calls &calls, int target, int channel) const {
        uint64_t &untaken = link(channel, target).untaken;
        // It is below 0 if the target has taken a signal that a kernel wrote to the pad.
        calls.wait_until(reinterpret_cast<int64_t *>(&untaken), SHMEM_CMP_LE, 0);
        add(calls, untaken, 1, rank_);
        calls.fence();
        with_signal(channel, rank_, [&](auto &word) { add(calls, word, 1, target); });
    }

    template <class Calls>
    void wait_signal(const Calls &calls, int source, int channel) const {
        with_signal(channel, source, [&](auto &word) {
            calls.wait_until(&word, SHMEM_CMP_NE, 0);
            add(calls, word, -1, rank_);
        });
        add(calls, link(channel, rank_).untaken, -1, source);
    }

private:
    // Gives `use` the word for a source's signals: if possible, PyTorch's own slot of the pad.
    template <class Use>
    void with_signal(int channel, int source, Use use) const {
        has_pad_ ? use(pad_[channel * pes_.size() + source]) : use(link(channel, source).pending);
    }

    // Links go by PE, so groups that share a tensor agree on them.
    Link &link(int channel, int rank) const { return links_[channel * n_pes_ + pes_[rank]]; }

    template <class Calls>
    void add(const Calls &calls, uint64_t &word, int64_t amount, int rank) const {
        calls.signal_add(&word, uint64_t(amount), pes_[rank]);
    }

    // Signals have 64 bits, so this adds to the pair of slots. No slot goes below 0, so the other
    // is left as it was.
    template <class Calls>
    void add(const Calls &calls, uint32_t &slot, int64_t amount, int rank) const {
        static_assert(std::endian::native == std::endian::little);
        const size_t index = &slot - pad_;
        add(calls, reinterpret_cast<uint64_t *>(pad_)[index / 2], amount << index % 2 * 32, rank);
    }

    uint32_t *pad_;
    Link *links_;
    size_t n_pes_;
    std::vector<int> pes_;
    int rank_;
    bool has_pad_;
    // For each channel, the distance of the round in which a barrier waits, or 0.
    std::vector<int> unfinished_;
};

}  // namespace symheap::symmetric_memory
