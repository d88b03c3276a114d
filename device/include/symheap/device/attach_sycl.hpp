// The host code that attaches a SYCL queue. It gives kernels the state's address, and remembers the
// queues that finalize must wait for. On Level Zero it also supplies the library's two kernels: the
// service kernel (inbox.hpp) and the one for the host's reductions (fold.hpp).
#pragma once

#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>

#include "../stream/messages.hpp"
#include "../stream/wait.hpp"
#include "level_zero.hpp"
#include "platform_sycl.hpp"

namespace symheap::detail {
inline namespace on_sycl {

extern "C" const State *symheap_device_attach_sycl(uint32_t abi, uint64_t device,
                                                   bool native_atomics, void (*drain)(),
                                                   uint32_t is_cpu, const char *routine);

// Runs `call` for the library, which takes no exceptions. Returns null, or what was thrown.
template <class Call>
const char *outcome_of(const char *action, Call call) noexcept {
    try {
        call();
        return nullptr;
    } catch (const std::exception &error) {
        static thread_local std::string reason;
        reason = std::string("SYCL could not ") + action + ": " + error.what();
        return reason.c_str();
    }
}

// All that is attached. One instance serves every shared library of the program.
struct __attribute__((visibility("default"))) Attached {
    // Never destroyed, because at exit the SYCL runtime may be gone first.
    static Attached &all() {
        static Attached *const only = new Attached;
        return *only;
    }

    // Waits for the attached queues and forgets them. Finalize calls it, so the next shmem_init
    // starts with nothing attached.
    static const char *drain() noexcept {
        return outcome_of("wait for an attached queue", [] {
            std::unique_lock<std::mutex> lock(all().mutex);
            // A queue's host task may attach, so the lock is not held while waiting.
            const std::unordered_set<sycl::queue> queues = all().queues;
            lock.unlock();
            for (sycl::queue queue : queues) queue.wait();
            lock.lock();
            all().queues.clear();
            all().contexts.clear();
        });
    }

    std::mutex mutex;
    std::unordered_set<sycl::queue> queues;
    // The contexts whose `state_pointer` is set.
    std::unordered_set<sycl::context> contexts;
    // The contexts in which the library has allocated a state. They are kept, as it outlives
    // finalize.
    std::unordered_set<sycl::context> kept;
    // The service kernel's queue and its latest launch, which the library uses from one thread at
    // a time.
    std::optional<sycl::queue> service;
    sycl::event served;
    // The same for the host's reductions, whose kernel must not hold the service kernel up.
    std::optional<sycl::queue> folds;
    sycl::event folded;
};

// Requiring a GPU gives this kernel a device image of its own, which a CPU device never compiles.
// `Deferred` is any type. It defers the lookup of run_service, which is declared after this header.
template <class Deferred>
struct ServiceKernel {
    std::conditional_t<true, Service, Deferred> service;

    [[sycl::device_has(sycl::aspect::gpu, sycl::aspect::atomic64)]] void operator()(
        sycl::nd_item<1> item) const {
        run_service(service, item.get_group());
    }
};

template <class Deferred>
const char *launch_service(const Service *service, unsigned groups) noexcept {
    return outcome_of("launch the service kernel", [=] {
        Attached &all = Attached::all();
        const sycl::nd_range<1> grid(groups * SERVICE_THREADS, SERVICE_THREADS);
        all.served = all.service->parallel_for(grid, ServiceKernel<Deferred>{*service});
    });
}

// Declared as ServiceKernel is. It is compiled at its first launch, and the CPU reduces meanwhile.
template <class Deferred>
struct FoldKernel {
    std::conditional_t<true, FoldLaunch, Deferred> launch;

    [[sycl::device_has(sycl::aspect::gpu, sycl::aspect::atomic64, sycl::aspect::fp16,
                       sycl::aspect::fp64)]] void
    operator()(sycl::nd_item<1> item) const {
        run_fold(launch, item.get_group(), unsigned(item.get_group(0)));
    }
};

template <class Deferred>
const char *launch_fold(const FoldLaunch *launch, unsigned groups, bool *is_launched) noexcept {
    return outcome_of("launch a reduction", [=] {
        Attached &all = Attached::all();
        const sycl::device device = all.folds->get_device();
        *is_launched = device.has(sycl::aspect::fp16) && device.has(sycl::aspect::fp64);
        const sycl::nd_range<1> grid(groups * FOLD_THREADS, FOLD_THREADS);
        if (*is_launched) all.folded = all.folds->parallel_for(grid, FoldKernel<Deferred>{*launch});
    });
}

template <sycl::event Attached::*latest>
const char *has_finished(bool *answer) noexcept {
    return outcome_of("query one of the library's kernels", [=] {
        const sycl::event &event = Attached::all().*latest;
        *answer = event.get_info<sycl::info::event::command_execution_status>() ==
                  sycl::info::event_command_status::complete;
    });
}

inline const char *stop_service() noexcept {
    return outcome_of("wait for the service kernel", [] {
        Attached::all().served.wait();
        Attached::all().service.reset();
        Attached::all().folds.reset();
    });
}

inline const char *stop_folds() noexcept {
    return outcome_of("wait for a reduction", [] { Attached::all().folded.wait(); });
}

inline void require(const char *routine, const char *failure) {
    if (failure) symheap_device_fail(routine, failure);
}

inline void require(const char *routine, const sycl::device &device, sycl::aspect aspect,
                    const char *lack) {
    if (device.has(aspect)) return;
    const std::string name = device.get_info<sycl::info::device::name>();
    require(routine, ("the SYCL device '" + name + "' lacks the aspect " + lack +
                      "; choose the CPU, or a GPU through Level Zero")
                         .c_str());
}

template <class Deferred>
const State *attach_level_zero(const sycl::queue &queue, const char *routine) {
    constexpr sycl::backend backend = sycl::backend::ext_oneapi_level_zero;
    const sycl::context context = queue.get_context();
    const sycl::device device = queue.get_device();
    Attached &all = Attached::all();
    if (!all.service) {
        all.kept.insert(context);
        // Without an immediate command list, the runtime would hold a launch back to fill a batch.
        const sycl::property_list urgent{
            sycl::property::queue::in_order(), sycl::ext::oneapi::property::queue::priority_high(),
            sycl::ext::intel::property::queue::immediate_command_list()};
        all.service.emplace(context, device, urgent);
        all.folds.emplace(context, device, urgent);
    }
    const LevelZeroQueue native = {
        sycl::get_native<backend>(device.get_platform()),
        sycl::get_native<backend>(context),
        sycl::get_native<backend>(device),
        launch_service<Deferred>,
        has_finished<&Attached::served>,
        stop_service,
        Attached::drain,
        {launch_fold<Deferred>, has_finished<&Attached::folded>, stop_folds}};
    return symheap_device_attach_level_zero(ABI_VERSION, &native, routine);
}

// Attaches a device that is not on Level Zero. Its heap is in host memory.
inline const State *attach_system(const sycl::device &device, const char *routine) {
    require(routine, device, sycl::aspect::usm_system_allocations, "usm_system_allocations");
    return symheap_device_attach_sycl(ABI_VERSION, std::hash<sycl::device>{}(device),
                                      device.has(sycl::aspect::usm_atomic_host_allocations),
                                      [] { require("shmem_finalize", Attached::drain()); },
                                      device.is_cpu(), routine);
}

template <class Deferred>
void attach_sycl(const sycl::queue &queue, const char *routine) {
    Attached &all = Attached::all();
    const std::lock_guard<std::mutex> lock(all.mutex);
    if (all.queues.count(queue)) return;

    const sycl::device device = queue.get_device();
    require(routine, device, sycl::aspect::atomic64, "atomic64");
    const State *state = queue.get_backend() == sycl::backend::ext_oneapi_level_zero
                             ? attach_level_zero<Deferred>(queue, routine)
                             : attach_system(device, routine);
    if (!all.contexts.count(queue.get_context())) {
        // Copy on a new queue, because the program's may hold work that waits for a peer.
        sycl::queue own(queue.get_context(), device);
        sycl::event copied = own.copy(&state, state_pointer);
        block_in(routine, Awaited::driver, [&] {
            require(routine, outcome_of("give kernels the state", [&] { copied.wait(); }));
        });
        all.contexts.insert(queue.get_context());
    }
    all.queues.insert(queue);
}

}  // namespace on_sycl
}  // namespace symheap::detail

namespace symheap {
inline namespace on_sycl {

// Call it for each queue, after shmem_init and before the queue's first kernel. It never waits for
// the queue's work. A PE's queues must share one device. On Level Zero they must also share one
// context, and the first call is collective.
//
// It is a template so that only the sources that call it hold the library's kernels.
template <class Deferred = detail::State>
void attach(const sycl::queue &queue) {
    detail::attach_sycl<Deferred>(queue, "symheap::attach");
}

}  // namespace on_sycl
}  // namespace symheap
