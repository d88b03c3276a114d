// The same question for HIP, whose calls the headers lend to the library, and so a test can too.
// With the argument `slow`, the GPU has work that sets the flag after three seconds.
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <symheap/device.hpp>

#include "../harness.h"

namespace {

long flag;
bool has_work;

const char *const DONE = nullptr;
const symheap::detail::HipCalls CALLS{
    [](void **start, size_t bytes) { return *start = std::calloc(1, bytes), DONE; },
    [](void *start) { return std::free(start), DONE; },
    [](void *dest, const void *source, size_t size) { return std::memcpy(dest, source, size), DONE; },
    [](void *, size_t) { return DONE; },
    [](void *) { return DONE; },
    // No thread of the program's stands for the kernel, since the watchdog would see that.
    [] {
        if (__atomic_exchange_n(&has_work, false, __ATOMIC_RELAXED)) {
            sleep(3);
            __atomic_store_n(&flag, 1, __ATOMIC_RELEASE);
        }
        return DONE;
    }};

}  // namespace

int main(int argc, char **) {
    has_work = argc > 1;
    start();
    symheap_device_attach_hip(symheap::detail::ABI_VERSION, 0, false, &CALLS);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    return finish();
}
