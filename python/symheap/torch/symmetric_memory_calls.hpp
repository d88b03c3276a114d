// How the symmetric-memory back end calls the library from a thread that may be Python's.
#pragma once

#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
#include <shmem.h>
#include <symheap/binding.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <optional>
#include <thread>

namespace symheap::symmetric_memory {

namespace py = pybind11;

// Runs `body` without the GIL. It throws the library's errors, Ctrl-C, and the body's own.
template <class Body>
void call(const char *routine, Body body) {
    std::exception_ptr thrown;
    auto guarded = [&] {
        try {
            body();
        } catch (const std::exception &) {
            thrown = std::current_exception();
        }
    };
    int status;
    {
        std::optional<py::gil_scoped_release> released;
        if (PyGILState_Check()) released.emplace();
        const auto run = [](void *closure) { (*static_cast<decltype(guarded) *>(closure))(); };
        status = symheap_binding_call(routine, run, &guarded);
    }
    if (status == SYMHEAP_BINDING_INTERRUPTED) {
        py::gil_scoped_acquire gil;
        throw py::error_already_set();
    }
    TORCH_CHECK(status == 0, symheap_binding_error());
    if (thrown) std::rethrow_exception(thrown);
}

struct TimedOut : std::exception {};

// The host's form of the calls that Signals makes. With a timeout, its waits throw TimedOut.
class HostCalls {
public:
    explicit HostCalls(size_t timeout_ms) : timeout_ms_(timeout_ms) {
        if (timeout_ms) start_ = Clock::now();
    }

    void fence() const { shmem_fence(); }
    void quiet() const { shmem_quiet(); }
    void signal_add(uint64_t *word, uint64_t amount, int pe) const {
        shmem_signal_add(word, amount, pe);
    }

    template <class T>
    void wait_until(T *word, int comparison, std::type_identity_t<T> value) const {
        if (!timeout_ms_) return shmem_wait_until(word, comparison, value);
        while (!shmem_test(word, comparison, value)) pause();
    }

private:
    using Clock = std::chrono::steady_clock;
    using Milliseconds = std::chrono::duration<double, std::milli>;

    // The library's waits back off in the same way, but have no timeout.
    void pause() const {
        constexpr Milliseconds YIELDING(2), LONGEST_SLEEP(2), LASTING(100);
        const Milliseconds age = Clock::now() - start_;
        if (age.count() >= double(timeout_ms_)) throw TimedOut();
        if (age < YIELDING) return std::this_thread::yield();
        std::this_thread::sleep_for(std::min(age / 32, LONGEST_SLEEP));
        if (age < LASTING) return;
        py::gil_scoped_acquire gil;
        if (PyErr_CheckSignals()) throw py::error_already_set();
    }

    size_t timeout_ms_;
    Clock::time_point start_;
};

}  // namespace symheap::symmetric_memory
