// Calls on SYCL queues. Each `Family` of calls (command.hpp) has one kernel, which is compiled only
// into the program's files that make such a call.
#pragma once

#include <vector>

#include "calls.hpp"
#include "interpret.hpp"

namespace symheap::detail {
inline namespace on_sycl {

template <Family family>
struct Interpreter {
    Command command;

    void operator()(sycl::nd_item<1> item) const {
        interpret<family>(command, item.get_group(),
                          {unsigned(item.get_group(0)), unsigned(item.get_group_range(0))});
    }
};

struct SyclQueue {
    using Result = sycl::event;

    mutable sycl::queue queue;
    std::vector<sycl::event> after;
    // A vendor's name for the call.
    const char *called = nullptr;

    unsigned most_blocks() const {
        const sycl::device device = queue.get_device();
        return device.is_cpu() ? device.get_info<sycl::info::device::max_compute_units>()
                               : MOST_GPU_BLOCKS;
    }

    template <Family family>
    sycl::event launch(const Command &command, unsigned blocks) const {
        // This ends the job, naming the call, if the library has been finalized since `on`.
        name_to_queue(command, called);
        // A CPU runs a group's work-items one after another, so more would only get in the way.
        const size_t threads = queue.get_device().is_cpu() ? 1 : threads_for(family);
        return queue.parallel_for(sycl::nd_range<1>(blocks * threads, threads), after,
                                  Interpreter<family>{command});
    }

    template <Family family>
    sycl::event launch_stages(Command command, unsigned blocks, Stages stages) const {
        SyclQueue next = *this;
        for (const Stage stage : stages) {
            command.stage = stage;
            next.after = {next.launch<family>(command, blocks_in(stage, blocks))};
        }
        return next.after.front();
    }
};

}  // namespace on_sycl
}  // namespace symheap::detail

namespace symheap {
inline namespace on_sycl {

// Attaches the queue. Each call starts after the events, and returns an event of its own.
template <class Queue = sycl::queue>
detail::Calls<detail::SyclQueue> on(const detail::Same<Queue> &queue,
                                    std::vector<sycl::event> after = {}) {
    symheap::attach(queue);
    return detail::Calls<detail::SyclQueue>({queue, std::move(after)});
}

}  // namespace on_sycl
}  // namespace symheap
