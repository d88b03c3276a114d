// What the library's Level Zero back end takes from a SYCL queue.
#pragma once

#include "base.hpp"

namespace symheap::detail {

// Each call returns null, or says why it failed.
struct LevelZeroQueue {
    // Level Zero's handles, which stay valid until the process ends.
    void *driver, *context, *device;
    // Launches a kernel that calls serve_inbox, unless the last has still to finish. Never waits.
    const char *(*serve)(const State *state);
    // Waits for that kernel.
    const char *(*stop_serving)();
    // Waits for the program's queues.
    const char *(*drain)();
};

// The first call after shmem_init is collective. It ends the job with a message on failure.
extern "C" const State *symheap_device_attach_level_zero(uint32_t abi, const LevelZeroQueue *queue);

}  // namespace symheap::detail
