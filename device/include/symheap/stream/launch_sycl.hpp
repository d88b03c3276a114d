// Collective launch on SYCL queues.
#pragma once

#include <vector>

#include "../device/platform.hpp"
#include "residency.hpp"

namespace symheap::detail {
inline namespace on_sycl {

namespace oneapi = sycl::ext::oneapi::experimental;

template <class Kernel>
sycl::event launch_resident(sycl::queue &queue, const Kernel &kernel, sycl::nd_range<1> range,
                            const std::vector<sycl::event> &after) {
    return queue.submit([&](sycl::handler &handler) {
        handler.depends_on(after);
        const oneapi::properties together{oneapi::use_root_sync};
        oneapi::nd_launch(handler, oneapi::launch_config{range, together}, kernel);
    });
}

}  // namespace on_sycl
}  // namespace symheap::detail

namespace symheap {
inline namespace on_sycl {

// The most work-groups of that size that can be resident together, or 0 if none can.
template <class Kernel>
size_t largest_grid(const sycl::queue &queue, const Kernel &, size_t group_size) {
    // The kernel exists only once a launch of it is instantiated.
    (void)&detail::launch_resident<Kernel>;
    const sycl::device device = queue.get_device();
    const sycl::kernel_id id = sycl::get_kernel_id<Kernel>();
    const sycl::kernel built =
        sycl::get_kernel_bundle<sycl::bundle_state::executable>(queue.get_context(), {device}, {id})
            .get_kernel(id);
    if (group_size == 0 ||
        group_size > built.get_info<sycl::info::kernel_device_specific::work_group_size>(device)) {
        return 0;
    }
    // The CPU device answers the query below with 1, but runs a group on each core.
    if (device.is_cpu()) return device.get_info<sycl::info::device::max_compute_units>();
    using Query = detail::oneapi::info::kernel_queue_specific::max_num_work_groups;
    return built.ext_oneapi_get_info<Query>(queue, sycl::range<1>(group_size), 0);
}

// Attaches the queue, and submits a kernel that takes a sycl::nd_item<1>. With 0 groups the grid is
// the largest. If it cannot be resident, this says why and throws sycl::errc::nd_range.
template <class Kernel>
sycl::event collective_launch(sycl::queue queue, const Kernel &kernel, size_t groups,
                              size_t group_size, const std::vector<sycl::event> &after = {}) {
    symheap::attach(queue);
    const size_t largest = symheap::largest_grid(queue, kernel, group_size);
    const std::string refusal = detail::refusal_of(groups, group_size, largest);
    if (!refusal.empty()) throw sycl::exception(sycl::errc::nd_range, refusal);
    const size_t items = (groups == 0 ? largest : groups) * group_size;
    return detail::launch_resident(queue, kernel, {items, group_size}, after);
}

}  // namespace on_sycl
}  // namespace symheap
