// kernels CASE: the last PE's kernel makes another collective call than the rest. CMakeLists.txt has
// the reports. No PE may return from the call.
#include <cstdio>
#include <string>
#include <symheap/device.hpp>

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    const std::string name = argv[1];
    shmem_init();
    const int odd = shmem_my_pe() == shmem_n_pes() - 1;
    const shmem_team_t world = SHMEM_TEAM_WORLD;
    // Nothing touches these pages.
    const size_t huge = (size_t{1} << 32) + 1001;
    auto *bytes = static_cast<char *>(shmem_malloc(name == "huge_size" ? huge : 1 << 16));
    auto *source = reinterpret_cast<long *>(bytes), *dest = source + 4096;

    if (name == "huge_size") symheap::broadcast(world, bytes, bytes, odd ? huge : 1000, 0);
    if (name == "dest") symheap::sum_reduce(world, dest + odd, source, 1000);
    if (name == "source") symheap::broadcast(world, dest, source + odd, 1000, 0);
    if (name == "collect") symheap::collect(world, dest + odd, source, 1);
    if (name == "stride") symheap::alltoalls(world, dest, source, 2 + odd, 1, 4);
    if (name == "sign" && odd) symheap::max_reduce(world, (size_t *)dest, (size_t *)source, 1);
    if (name == "sign" && !odd) symheap::max_reduce(world, dest, source, 1);
    std::puts("returned");
    std::fflush(stdout);
    shmem_finalize();
}
