// Init from an MPI communicator, for the NVSHMEM and Intel SHMEM headers.
//
// A program may include mpi.h later or never, and may load its MPI with dlopen. So MPI's functions
// are looked up when they are needed, and a symbol that only Open MPI has tells whether handles are
// its pointers or MPICH's integers.
#pragma once

#include <dlfcn.h>

#include "../stream/command.hpp"
#include "vendor.hpp"

namespace symheap::detail {

// `Handle` is the type of both a communicator and a datatype.
template <class Handle>
struct Communicator {
    Handle handle, byte;
    int (*allgather)(const void *, int, Handle, void *, int, Handle, Handle) = nullptr;

    template <class Function>
    static void find(const char *routine, const char *name, Function &function) {
        function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
        if (function) return;
        symheap_device_fail(routine, "the program's MPI cannot be found; link it as a shared "
                                     "library, or load it with RTLD_GLOBAL");
    }

    static int gather(const void *mine, void *all, size_t size, void *context) {
        const auto &self = *static_cast<const Communicator *>(context);
        return self.allgather(mine, int(size), self.byte, all, int(size), self.byte, self.handle);
    }

    int init(const char *routine, int thread_level) {
        int (*initialized)(int *), (*rank_in)(Handle, int *), (*size_of)(Handle, int *);
        find(routine, "MPI_Initialized", initialized);
        find(routine, "MPI_Comm_rank", rank_in);
        find(routine, "MPI_Comm_size", size_of);
        find(routine, "MPI_Allgather", allgather);
        int started = 0, rank = -1, size = 0;
        if (initialized(&started) || !started || rank_in(handle, &rank) || size_of(handle, &size)) {
            symheap_device_fail(routine, "MPI gives no rank in mpi_comm; call MPI_Init first, and "
                                         "pass the address of a communicator");
        }
        return symheap_device_init_with_allgather(routine, thread_level, gather, this, rank, size);
    }
};

// Like symheap_device_init. `communicator` is the address of an MPI_Comm.
inline int init_with_communicator(const char *routine, int thread_level, const void *communicator) {
    if (void *const byte = dlsym(RTLD_DEFAULT, "ompi_mpi_byte")) {
        return Communicator<void *>{*static_cast<void *const *>(communicator), byte}.init(
            routine, thread_level);
    }
    // MPICH's ABI, which Intel MPI, MVAPICH and Cray MPICH share.
    constexpr int MPICH_BYTE = 0x4c00010d;
    return Communicator<int>{*static_cast<const int *>(communicator), MPICH_BYTE}.init(
        routine, thread_level);
}

}  // namespace symheap::detail
