// The host's side of SYCL kernels: how the state reaches them, and the queues that finalize waits for.
#pragma once

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include "platform_sycl.hpp"

namespace symheap::detail {
inline namespace on_sycl {

extern "C" const State *symheap_device_attach_sycl(uint32_t abi, uint64_t device,
                                                   bool native_atomics, void (*drain)());

// The attached queues, which shmem_finalize waits for.
class Queues {
public:
    static void add(const sycl::queue &queue) {
        const std::lock_guard<std::mutex> lock(all().mutex_);
        auto &queues = all().queues_;
        if (std::find(queues.begin(), queues.end(), queue) == queues.end()) queues.push_back(queue);
    }

    static void drain() noexcept {
        const std::lock_guard<std::mutex> lock(all().mutex_);
        for (sycl::queue &queue : all().queues_) queue.wait();
        all().queues_.clear();
    }

private:
    // Never destroyed, because at exit the SYCL runtime may be gone first.
    static Queues &all() {
        static Queues *const only = new Queues;
        return *only;
    }

    std::mutex mutex_;
    std::vector<sycl::queue> queues_;
};

inline void attach_sycl(sycl::queue &queue) {
    const sycl::device device = queue.get_device();
    if (!device.has(sycl::aspect::usm_system_allocations) || !device.has(sycl::aspect::atomic64)) {
        const std::string reason = "the SYCL device '" +
                                   device.get_info<sycl::info::device::name>() +
                                   "' cannot reach the heap in host memory; choose one with the "
                                   "aspects usm_system_allocations and atomic64, such as the CPU";
        symheap_device_refuse(reason.c_str());
    }
    const bool native_atomics = device.has(sycl::aspect::usm_atomic_host_allocations);
    const State *state = symheap_device_attach_sycl(ABI_VERSION, std::hash<sycl::device>{}(device),
                                                    native_atomics, Queues::drain);
    queue.copy(&state, state_pointer).wait();
    Queues::add(queue);
}

}  // namespace on_sycl
}  // namespace symheap::detail

namespace symheap {
inline namespace on_sycl {

// Call it for each queue, after shmem_init and before the queue's first kernel. A PE's queues
// must share one device.
inline void attach(sycl::queue queue) { detail::attach_sycl(queue); }

}  // namespace on_sycl
}  // namespace symheap
