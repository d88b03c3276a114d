// Wraps glibc's allocator to record who asked for each large block that is still allocated.
// Include it in one file of a program.
#pragma once

#include <malloc.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <mutex>

namespace large_blocks {

struct Block {
    void *start;  // null in an unused slot
    size_t bytes;
    void *caller;
};

constexpr size_t SMALLEST = 16 << 10;

inline std::mutex mutex;
// A block that finds no slot goes unrecorded, as a small one does.
inline std::array<Block, 1024> table;

inline void replace(void *start, Block by) {
    const std::lock_guard lock(mutex);
    for (Block &block : table) {
        if (block.start != start) continue;
        block = by;
        return;
    }
}

inline void *record(void *start, size_t bytes, void *caller) {
    if (start && bytes >= SMALLEST) replace(nullptr, {start, bytes, caller});
    return start;
}

inline void *forget(void *start) {
    if (malloc_usable_size(start) >= SMALLEST) replace(start, {});
    return start;
}

inline auto snapshot() {
    const std::lock_guard lock(mutex);
    return table;
}

}  // namespace large_blocks

extern "C" {

void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void __libc_free(void *);

#define RECORD(start, bytes) large_blocks::record(start, bytes, __builtin_return_address(0))

void *malloc(size_t bytes) noexcept { return RECORD(__libc_malloc(bytes), bytes); }

void *calloc(size_t count, size_t size) noexcept {
    return RECORD(__libc_calloc(count, size), count * size);
}

void *realloc(void *old, size_t bytes) noexcept {
    return RECORD(__libc_realloc(large_blocks::forget(old), bytes), bytes);
}

int posix_memalign(void **start, size_t alignment, size_t bytes) noexcept {
    *start = RECORD(__libc_memalign(alignment, bytes), bytes);
    return *start ? 0 : ENOMEM;
}

void free(void *start) noexcept { __libc_free(large_blocks::forget(start)); }

#undef RECORD
}
