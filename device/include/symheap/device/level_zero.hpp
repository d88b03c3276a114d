// What the library's Level Zero back end takes from a SYCL queue.
#pragma once

#include "base.hpp"

namespace symheap::detail {

// The callbacks for the kernel of the host's reductions. One thread makes them. Each returns null,
// or says why it failed.
struct FoldCalls {
    // Launches work-groups that each call run_fold, after the last such launch, unless this GPU
    // cannot run them.
    const char *(*launch)(const FoldLaunch *launch, unsigned groups, bool *is_launched);
    // Says whether every such kernel has finished.
    const char *(*is_idle)(bool *answer);
    // Waits for those kernels.
    const char *(*stop)();
};

// The queue's handles, and callbacks for all that needs the SYCL runtime. Each returns null, or
// says why it failed.
struct LevelZeroQueue {
    // Level Zero's handles, which stay valid until the process ends.
    void *driver, *context, *device;
    // Launches work-groups that each call run_service.
    const char *(*serve)(const Service *service, unsigned groups);
    // Says whether every such kernel has finished.
    const char *(*is_idle)(bool *answer);
    // Waits for those kernels.
    const char *(*stop_serving)();
    // Waits for the program's queues.
    const char *(*drain)();
    FoldCalls folds;
};

// The first call after shmem_init is collective. It ends the job with a message on failure.
extern "C" const State *symheap_device_attach_level_zero(uint32_t abi, const LevelZeroQueue *queue,
                                                         const char *routine = "symheap::attach");

}  // namespace symheap::detail
