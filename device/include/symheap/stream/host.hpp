// symheap::host_stream, which gives host threads the queue that CUDA's streams give kernels.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "calls.hpp"
#include "interpret.hpp"
#include "wait.hpp"

namespace symheap::detail {

// Finalize waits until each hold has been released. Holding attaches host threads.
extern "C" {
void symheap_device_hold_host(uint32_t abi, const char *routine);
void symheap_device_release_host();
}

inline namespace on_host {
struct HostStream;
}
}  // namespace symheap::detail

namespace symheap {
inline namespace on_host {

// A thread that runs jobs in the order that they were queued. Any thread may queue them, from
// shmem_init until shmem_finalize, which waits for them. So does the destructor.
class host_stream {
public:
    host_stream() = default;
    host_stream(const host_stream &) = delete;
    host_stream &operator=(const host_stream &) = delete;

    ~host_stream() {
        std::unique_lock<std::mutex> lock(mutex_);
        await(lock, "symheap::host_stream::~host_stream", [this] { return finished_ == queued_; });
        closing_ = true;
        lock.unlock();
        has_work_.notify_one();
        worker_.join();
    }

    // The job may make device calls. It must not throw.
    void enqueue(std::function<void()> job) {
        enqueue_as("symheap::host_stream::enqueue", std::move(job));
    }

    // Returns when all that was queued before the call has run.
    void wait() {
        if (std::this_thread::get_id() == worker_.get_id()) {
            detail::symheap_device_fail("symheap::host_stream::wait",
                                        "a job would wait for itself; wait from another thread");
        }
        std::unique_lock<std::mutex> lock(mutex_);
        const uint64_t end = queued_;
        await(lock, "symheap::host_stream::wait", [&] { return finished_ >= end; });
    }

private:
    friend detail::HostStream;

    // Waits, and tells the library only once the wait has lasted. The lock keeps a job unfinished
    // until then, so that another thread's finalize cannot take the library away.
    template <class IsOver>
    void await(std::unique_lock<std::mutex> &lock, const char *routine, IsOver is_over) {
        if (has_finished_.wait_for(lock, std::chrono::milliseconds(100), is_over)) return;
        detail::block_in(routine, detail::Awaited::queued,
                         [&] { has_finished_.wait(lock, is_over); });
    }

    void enqueue_as(const char *routine, std::function<void()> job) {
        const std::lock_guard<std::mutex> lock(mutex_);
        jobs_.push_back(std::move(job));
        detail::symheap_device_hold_host(detail::ABI_VERSION, routine);
        ++queued_;
        has_work_.notify_one();
    }

    void work() {
        std::unique_lock<std::mutex> lock(mutex_);
        for (;;) {
            has_work_.wait(lock, [this] { return closing_ || !jobs_.empty(); });
            if (jobs_.empty()) return;
            std::function<void()> job = std::move(jobs_.front());
            jobs_.pop_front();
            lock.unlock();
            job();
            // The destructors of what the job captured may use the library, so they run before the
            // release.
            job = nullptr;
            lock.lock();
            detail::symheap_device_release_host();
            ++finished_;
            has_finished_.notify_all();
        }
    }

    std::mutex mutex_;
    std::condition_variable has_work_, has_finished_;
    std::deque<std::function<void()>> jobs_;
    uint64_t queued_ = 0, finished_ = 0;
    bool closing_ = false;
    // It is the last member, so that it starts when the others are ready.
    std::thread worker_{[this] { work(); }};
};

}  // namespace on_host
}  // namespace symheap

namespace symheap::detail {
inline namespace on_host {

struct HostStream : InOrder<HostStream> {
    host_stream *stream;

    unsigned most_blocks() const { return 1; }

    template <Family family>
    void launch(const Command &command, unsigned) const {
        enqueue(name_to_queue(command),
                [command] { interpret<family>(command, Alone{}, {0, 1}); });
    }

    void enqueue(const char *routine, std::function<void()> job) const {
        stream->enqueue_as(routine, std::move(job));
    }
};

}  // namespace on_host
}  // namespace symheap::detail

namespace symheap {
inline namespace on_host {

inline detail::Calls<detail::HostStream> on(host_stream &stream) {
    return detail::Calls<detail::HostStream>({{}, &stream});
}

}  // namespace on_host
}  // namespace symheap
