// Intel SHMEM's _on_queue calls. Those on one queue run in order, even if the queue does not.
#pragma once

#include "../stream.hpp"
#include "setup.hpp"

namespace symheap::detail::ishmem {

// `call` makes one call on what symheap::on returns.
template <class Call>
sycl::event enqueue(const sycl::queue &queue, const std::vector<sycl::event> &after, Call call) {
    return Library::one().queued.in_turn(
        queue, after, [&](auto events) { return call(symheap::on(queue, events)); });
}

// The queue's later work starts after the wait. Programs drop its event and then reuse its words,
// and a wait that had yet to start would miss the value and never end.
template <class Call>
sycl::event enqueue_wait(const void *words, sycl::queue queue,
                         const std::vector<sycl::event> &after, Call call) {
    const sycl::event waited = enqueue(queue, after, call);
    Library::one().queued.add_wait(words, waited);
    if (queue.is_in_order()) return waited;
    queue.submit([&](sycl::handler &handler) {
        // A barrier alone would block this thread while a host task holds the wait back.
        handler.depends_on(waited);
        handler.ext_oneapi_barrier({waited});
    });
    return waited;
}

// A collective that fails ends the job, so one that ends has returned 0.
template <class Int>
struct StoreSuccess {
    Int *result;

    void operator()() const { *result = 0; }
};

template <class Int, class Call>
sycl::event enqueue_collective(Int *result, sycl::queue queue,
                               const std::vector<sycl::event> &after, Call call) {
    return Library::one().queued.in_turn(queue, after, [&](auto events) {
        const sycl::event done = call(symheap::on(queue, events));
        return result ? queue.single_task(done, StoreSuccess<Int>{result}) : done;
    });
}

}  // namespace symheap::detail::ishmem
