// How ishmem_init is told which processes form the job, when MPI and not the launcher decides.
#pragma once

#include <cstddef>

namespace symheap::detail::ishmem {

// The processes that are to be the PEs. With no `allgather`, they are the launcher's.
struct World {
    int (*allgather)(const void *mine, void *all, size_t size, void *context) = nullptr;
    void *context = nullptr;
    int pe = 0, npes = 0;
    // Ends what was started for the program, after the library has finished.
    int (*finalize)() = nullptr;
};

}  // namespace symheap::detail::ishmem
