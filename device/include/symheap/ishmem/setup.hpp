// What ishmem.h builds on: starting and finishing, and integer teams.
#pragma once

#include <atomic>
#include <utility>

#include "../compat/symheap_named.hpp"
#include "../device.hpp"
#include "host_calls.hpp"
#include "queued.hpp"
#include "world.hpp"

// In Intel SHMEM one name is both a kernel's call and the host's. SYCL compiles each file once for
// either side, so this chooses between them.
#ifdef __SYCL_DEVICE_ONLY__
#define SYMHEAP_KERNEL_OR_HOST(kernel, host) kernel
#else
#define SYMHEAP_KERNEL_OR_HOST(kernel, host) host
#endif

namespace symheap::detail::ishmem {

// Synchronizes all PEs in a finalize that is not the last, so that there too the watchdog can
// cancel a queued wait that nobody can end. In the last finalize it does nothing.
extern "C" void symheap_device_end_queues(const char *routine);

// The element of the routines that are named for a size, such as ishmem_put128.
template <size_t width>
struct Element {
    unsigned char bytes[width];
};

struct Options {
    bool uses_device = true;
    World world;
};

// The state of Intel SHMEM's API. One instance serves every shared library of the program.
struct __attribute__((visibility("default"))) Library {
    // Never destroyed, because at exit the SYCL runtime may be gone first.
    static Library &one() {
        static Library *const only = new Library;
        return *only;
    }

    std::atomic<bool> is_running{false};
    Options options;
    Queued queued;
};

inline bool uses_device() { return Library::one().options.uses_device; }

inline void *allocate(const char *routine, void *caller, size_t count, size_t size,
                      size_t alignment, bool zeroed) {
    void *block = symheap_device_allocate(routine, caller, count, size, alignment, zeroed);
    return Library::one().queued.add_block(block, count * size);
}

// Returns the thread level, which is always the highest.
template <class Deferred>
int start(const char *routine, Options options) {
    const World &world = options.world;
    const int level = world.allgather
                          ? symheap_device_init_with_allgather(routine, SHMEM_THREAD_MULTIPLE,
                                                               world.allgather, world.context,
                                                               world.pe, world.npes)
                          : symheap_device_init(routine, SHMEM_THREAD_MULTIPLE);
    Library::one().options = options;
    if (options.uses_device) {
        symheap_device_set_host_call_handler(handle_host_call);
        // The state reaches every queue of a context, and queues share their platform's by default.
        const char *failure = outcome_of("use the default device",
                                         [=] { attach_sycl<Deferred>(sycl::queue(), routine); });
        if (failure) symheap_device_fail(routine, failure);
    }
    Library::one().is_running = true;
    return level;
}

inline void finish() {
    Library &library = Library::one();
    library.queued.release_all();
    symheap_device_end_queues("ishmem_finalize");
    symheap_device_finalize("ishmem_finalize");
    library.is_running = false;
    if (const auto finalize = std::exchange(library.options.world.finalize, nullptr)) finalize();
}

inline shmem_team_t team([[maybe_unused]] const char *routine, int number) {
    return SYMHEAP_KERNEL_OR_HOST(team_numbered(number), symheap_device_team(routine, number));
}

// Takes a split's new team, and gives the program its number at the end of the statement. A null
// pointer stays null, for the split to report.
class NewTeam {
public:
    explicit NewTeam(int *number) : number_(number) {}
    NewTeam(const NewTeam &) = delete;
    ~NewTeam() {
        if (number_) *number_ = number_of(team_);
    }

    operator shmem_team_t *() { return number_ ? &team_ : nullptr; }

private:
    int *number_;
    shmem_team_t team_ = SHMEM_TEAM_INVALID;
};

}  // namespace symheap::detail::ishmem
