// What the programs under ThreadSanitizer share. Each defines symheap_device_attach_host, which
// takes the place of the library's.
#pragma once

#include <cstring>

#include "../../../examples/launch.hpp"

using namespace symheap::detail;

extern "C" void serve(Rings *rings, void *const *heaps, size_t pes, size_t me, uint32_t *served);

// rustc's instrumented copies call this, which older runtimes lack. All of them watch memcpy.
extern "C" __attribute__((weak)) void *__tsan_memcpy(void *to, const void *from, size_t bytes) {
    return std::memcpy(to, from, bytes);
}

inline void check(bool ok, const char *what) {
    if (ok) return;
    std::fprintf(stderr, "failed: %s\n", what);
    std::exit(1);
}
