// A program may have mpi.h in its path and link no MPI. Its PEs are then the launcher's.
#include <symheap/compat/symheap_shmem.h>
#include <symheap/ishmem/mpi.hpp>

#ifndef MPI_VERSION
#error "this test needs mpi.h in its path"
#endif

// These paths lead to Open MPI's files, as <shmem.h> does when its folder comes before ours.
#ifdef OPEN_MPI
#include <openshmem/../shmem.h>
#include <openshmem/../shmemx.h>
#endif
static_assert(SHMEM_MINOR_VERSION == 6 && sizeof(shmemx_uniqueid_t) > 0);

int main() {
    return symheap::detail::ishmem::mpi_world("test", nullptr, true).allgather != nullptr;
}
