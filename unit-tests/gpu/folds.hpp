// Counts what the kernel of the host's reductions does, for the test drivers.
#pragma once

#include <mutex>
#include <symheap/device/fold.hpp>

struct FoldCounter {
    // Every block calls it before the kernel's own code, so a fold that has ended is counted.
    template <class Group>
    void count(const symheap::detail::FoldLaunch &launch, const Group &group) {
        using namespace symheap::detail;
        by_leader(group, [&] {
            const bool acts = may_act(*reinterpret_cast<FoldControl *>(launch.control), launch.ticket);
            const std::lock_guard<std::mutex> lock(mutex_);
            if (!acts || (launch.control == counted_.control && launch.ticket == counted_.ticket)) return;
            counted_ = launch;
            bytes_ += launch.bytes;
        });
    }

    // Of one array, in the launches that the host has let act.
    uint64_t bytes() {
        const std::lock_guard<std::mutex> lock(mutex_);
        return bytes_;
    }

private:
    std::mutex mutex_;
    symheap::detail::FoldLaunch counted_{};
    uint64_t bytes_ = 0;
};
