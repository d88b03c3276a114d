// A file that nvcc compiles registers itself, so an allocation must load its kernels. The CUDA
// runtime cannot use the test libcuda, which makes that fail as it does on too old a driver.
#include <shmemx.h>

#include <cstdio>
#include <symheap/device.hpp>

__global__ void ask(int *pe) { *pe = symheap::my_pe(); }

int main() {
    shmem_init();
    const bool refused = !shmem_malloc_with_hints(8, SHMEMX_MALLOC_DEVICE);
    if (refused && shmem_my_pe() == 0) std::puts("passed");
    shmem_finalize();
    return !refused;
}
