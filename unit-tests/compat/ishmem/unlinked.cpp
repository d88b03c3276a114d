// A program may have mpi.h in its path and link no MPI. Its PEs are then the launcher's.
#include <symheap/ishmem/mpi.hpp>

#ifndef MPI_VERSION
#error "this test needs mpi.h in its path"
#endif

int main() {
    return symheap::detail::ishmem::mpi_world("test", nullptr, true).allgather != nullptr;
}
