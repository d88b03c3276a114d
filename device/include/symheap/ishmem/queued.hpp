// Tracks the _on_queue calls that may not have ended. Programs drop those calls' events, and then
// free their memory or finalize, so ishmem_free and ishmem_finalize wait for them here.
#pragma once

#include <chrono>
#include <deque>
#include <future>
#include <list>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "../device.hpp"
#include "../stream/messages.hpp"
#include "../stream/wait.hpp"

namespace symheap::detail::ishmem {

class Queued {
public:
    // Submits a call after the queue's previous one. `submit` takes the events that its work must
    // follow, and returns the event of its end.
    template <class Submit>
    sycl::event submit_in_order(const sycl::queue &queue, std::vector<sycl::event> after,
                                Submit submit) {
        const std::lock_guard<std::mutex> lock(mutex_);
        const auto [latest, is_first] = latest_.try_emplace(queue);
        if (!is_first && !queue.is_in_order()) after.push_back(latest->second);
        return latest->second = submit(std::move(after));
    }

    void add_wait(const void *words, const sycl::event &end) {
        const std::lock_guard<std::mutex> lock(mutex_);
        while (!waits_.empty() && !is_pending(waits_.front().second)) waits_.pop_front();
        waits_.emplace_back(address_of(words), end);
    }

    void *add_block(void *block, size_t bytes) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (block) block_bytes_[block] = bytes;
        return block;
    }

    // Waits, before a free, for the queued waits on this block's words. It leaves the others,
    // because one of them may be for a put that follows the free.
    void release_block(void *block) {
        std::vector<sycl::event> ends;
        std::unique_lock<std::mutex> lock(mutex_);
        const auto found = block_bytes_.extract(block);
        for (const auto &[words, end] : waits_) {
            if (found && words - address_of(block) < found.mapped()) ends.push_back(end);
        }
        lock.unlock();
        await_all("ishmem_free", Awaited::queued, ends);
    }

    void release_all() {
        std::vector<sycl::event> ends;
        std::unique_lock<std::mutex> lock(mutex_);
        for (const auto &[queue, end] : latest_) ends.push_back(end);
        latest_.clear(), waits_.clear(), block_bytes_.clear();
        lock.unlock();
        await_all("ishmem_finalize", Awaited::all_queued, ends);
        if (!has_no_helper()) {
            await("ishmem_finalize", Awaited::all_queued, [this] { return has_no_helper(); });
        }
    }

private:
    // A call that was only recorded in a graph has neither status, and cannot be waited for.
    static bool is_pending(const sycl::event &end) {
        using Status = sycl::info::event_command_status;
        const Status status = end.get_info<sycl::info::event::command_execution_status>();
        return status == Status::submitted || status == Status::running;
    }

    void await_all(const char *routine, Awaited awaited, const std::vector<sycl::event> &ends) {
        for (const sycl::event &end : ends) {
            if (!is_pending(end)) continue;
            // A helper thread waits for the event. The CPU device runs a queue's kernels, later
            // ones too, on whichever thread waits, and one of those may be a wait that only this
            // thread can end.
            auto helper = std::async(std::launch::async, [end] {
                // A wait can return early, if it begins just as a host task releases the kernel.
                while (is_pending(end)) sycl::event(end).wait();
            });
            await(routine, awaited, [&] {
                bool is_over = false;
                const auto query = [&] { is_over = is_done(helper) || !is_pending(end); };
                if (const char *failure = outcome_of("query a queued call", query)) {
                    symheap_device_fail(routine, failure);
                }
                return is_over;
            });
            const std::lock_guard<std::mutex> lock(mutex_);
            helpers_.remove_if(is_done);
            helpers_.push_back(std::move(helper));
        }
    }

    static bool is_done(const std::future<void> &helper) {
        return helper.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }

    bool has_no_helper() {
        const std::lock_guard<std::mutex> lock(mutex_);
        helpers_.remove_if(is_done);
        return helpers_.empty();
    }

    std::mutex mutex_;
    // The latest call on each queue, which ends after the earlier ones.
    std::unordered_map<sycl::queue, sycl::event> latest_;
    // Each wait's first word, and its end.
    std::deque<std::pair<uint64_t, sycl::event>> waits_;
    std::unordered_map<void *, size_t> block_bytes_;
    // The helper threads that may still be running a later kernel. Dropping one would wait for it.
    std::list<std::future<void>> helpers_;
};

}  // namespace symheap::detail::ishmem
