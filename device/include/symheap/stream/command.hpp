// A queued call as plain data, and the library's entry points for streams.
#pragma once

#include "../device/openshmem.hpp"
#include "../device/parts.hpp"
#include "messages.hpp"

namespace symheap::detail {

// A family of calls shares one kernel, so that a program holds only the kernels that it uses.
// `movement` is the collectives that only move data.
enum class Family { transfer, strided, word, wait, sync, movement, reduce };

// The arguments of any call. The library's CUDA kernels read it, so a change raises ABI_VERSION.
struct Command {
    Routine routine;
    Stage stage;
    // The elements' `Number`, in a wait or a reduction.
    uint8_t number;
    // Whether a reduction leaves each member only its own piece.
    bool scatters;
    // A comparison, or a signal operation.
    int op;
    // The target PE, or a broadcast's root.
    int pe;
    shmem_team_t team;
    // In a wait, `dest` is where the indices go, and `source` is the words.
    void *dest;
    const void *source;
    // `count` blocks of `block` elements of `width` bytes, `dst` and `sst` elements apart.
    size_t width, block, count;
    ptrdiff_t dst, sst;
    uint64_t *signal;
    uint64_t value;
    const void *values;
    const int *status;
    // Where the device call's return value goes, or null.
    void *result;
};

// The most threads that a family's block can use.
constexpr unsigned threads_for(Family family) {
    return family == Family::word || family == Family::sync ? 1 : family == Family::wait ? 32 : 256;
}

// A routine's name is a static string. These end the job if the library is not running, or is not
// of version `abi`.
extern "C" {
const char *symheap_device_name_routine(uint32_t abi, Routine routine);
// The same, for a call that is about to be queued. `called` is a vendor's name for it, or null.
const char *symheap_device_name_queued(uint32_t abi, Routine routine, const char *called);
// Returns 0 if there is no such team.
unsigned symheap_device_team_size(const char *routine, shmem_team_t team);
}

inline const char *name_of(const Command &command) {
    return symheap_device_name_routine(ABI_VERSION, command.routine);
}

inline const char *name_to_queue(const Command &command, const char *called = nullptr) {
    return symheap_device_name_queued(ABI_VERSION, command.routine, called);
}

}  // namespace symheap::detail
