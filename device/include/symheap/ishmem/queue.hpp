// Intel SHMEM's _on_queue calls. Those on one queue run in order, even if the queue does not.
#pragma once

#include "../stream.hpp"
#include "setup.hpp"

namespace symheap::detail::ishmem {

// As symheap::on, within the program's call of `routine`.
template <class Deferred = State>
Calls<SyclQueue> on(const char *routine, const sycl::queue &queue, std::vector<sycl::event> after) {
    attach_sycl<Deferred>(queue, routine);
    return Calls<SyclQueue>({queue, std::move(after), routine});
}

// Queues one call after the queue's earlier ones. `call` makes it, on what `on` returns.
template <class Call>
sycl::event enqueue(const char *routine, const sycl::queue &queue,
                    const std::vector<sycl::event> &after, Call call) {
    return Library::one().queued.submit_in_order(
        queue, after, [&](auto events) { return call(ishmem::on(routine, queue, events)); });
}

// Queues a wait, and makes the queue's later work start after it. Programs drop the wait's event
// and then reuse its words, and a wait that had yet to start would miss the value and never end.
template <class Call>
sycl::event enqueue_wait(const char *routine, const void *words, sycl::queue queue,
                         const std::vector<sycl::event> &after, Call call) {
    const sycl::event waited = enqueue(routine, queue, after, call);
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
sycl::event enqueue_collective(const char *routine, Int *result, sycl::queue queue,
                               const std::vector<sycl::event> &after, Call call) {
    return Library::one().queued.submit_in_order(queue, after, [&](auto events) {
        const sycl::event done = call(ishmem::on(routine, queue, events));
        return result ? queue.single_task(done, StoreSuccess<Int>{result}) : done;
    });
}

}  // namespace symheap::detail::ishmem
