// Starts Intel SHMEM's API from an MPI communicator. MPI is called from this header, so that the
// calls follow the program's own mpi.h. The references are weak, since a program may have that
// header in its path and yet link no MPI.
#pragma once

#include "../stream/command.hpp"
#include "../stream/wait.hpp"
#include "world.hpp"

#if __has_include(<mpi.h>)
// MPI's old C++ bindings need a library even when nothing uses them.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>
#endif

#ifdef OPEN_MPI
// Open MPI's handles are the addresses of these objects.
#pragma weak ompi_mpi_byte
#pragma weak ompi_mpi_comm_world
#endif

namespace symheap::detail::ishmem {

#ifdef MPI_VERSION

// Unlike a pragma, this leaves the program's own references strong.
#define SYMHEAP_WEAK(name) static decltype(name) weak_##name __attribute__((weakref(#name)))
SYMHEAP_WEAK(MPI_Initialized);
SYMHEAP_WEAK(MPI_Init_thread);
SYMHEAP_WEAK(MPI_Finalize);
SYMHEAP_WEAK(MPI_Comm_rank);
SYMHEAP_WEAK(MPI_Comm_size);
SYMHEAP_WEAK(MPI_Allgather);
#undef SYMHEAP_WEAK

// `communicator` points to an MPI_Comm.
static inline int gather_by_mpi(const void *mine, void *all, size_t size, void *communicator) {
    return weak_MPI_Allgather(mine, int(size), MPI_BYTE, all, int(size), MPI_BYTE,
                              *static_cast<MPI_Comm *>(communicator));
}

static inline bool has_mpi() { return weak_MPI_Initialized && weak_MPI_Allgather; }

static inline World world_of(const char *routine, void *communicator, bool starts_mpi) {
    static MPI_Comm everyone = MPI_COMM_WORLD;
    const auto require = [routine](bool ok, const char *fault) {
        if (!ok) symheap_device_fail(routine, fault);
    };
    World world{gather_by_mpi, communicator ? communicator : &everyone};
    int is_running = 0, level = 0;
    weak_MPI_Initialized(&is_running);
    if (!is_running) {
        require(starts_mpi, "initialize_runtime is false, but MPI is not running; call MPI_Init");
        block_to_start(routine, [&] {
            const int status = weak_MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
            require(status == MPI_SUCCESS,
                    "MPI_Init_thread failed; start the program with its MPI's launcher");
        });
        world.finalize = weak_MPI_Finalize;
    }
    const MPI_Comm members = *static_cast<MPI_Comm *>(world.context);
    require(weak_MPI_Comm_rank(members, &world.pe) == MPI_SUCCESS &&
                weak_MPI_Comm_size(members, &world.npes) == MPI_SUCCESS,
            "MPI refuses mpi_comm; pass the address of a communicator that holds this process");
    return world;
}

#endif

// A null `communicator` is MPI_COMM_WORLD. A program with no MPI may still name that runtime,
// because Intel SHMEM would load one for itself.
static inline World mpi_world(const char *routine, void *communicator,
                              [[maybe_unused]] bool starts_mpi) {
#ifdef MPI_VERSION
    if (has_mpi()) return world_of(routine, communicator, starts_mpi);
#endif
    if (communicator) {
        symheap_device_fail(routine, "mpi_comm is set, but this source was built without MPI; "
                                     "put mpi.h in its include path, and link the shared library");
    }
    return {};
}

}  // namespace symheap::detail::ishmem
