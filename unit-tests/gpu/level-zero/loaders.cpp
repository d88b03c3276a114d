// Attaches without having linked a loader, so that the library must find one itself.
#include <shmem.h>

#include <symheap/device/level_zero.hpp>

int main() {
    using namespace symheap::detail;
    shmem_init();
    const LevelZeroQueue queue = {};
    symheap_device_attach_level_zero(ABI_VERSION, &queue);
    shmem_finalize();
}
