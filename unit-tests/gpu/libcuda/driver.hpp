// What the parts of the test libcuda share. Its objects are never destroyed at exit, because its
// threads may still be running.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <pthread.h>

#include <atomic>
#include <functional>

#include "test_cuda.h"

#define REQUIRE(condition) \
    ((condition) ? void() : test_cuda::misuse(__func__, "it requires " #condition))

// These start a call that needs a context, and one that may also wait for the program's kernels.
#define IN_CONTEXT test_cuda::require_context(__func__)
#define MAY_WAIT (IN_CONTEXT, test_cuda::require_no_capture(__func__))

namespace test_cuda {

constexpr size_t MIB = 1 << 20, TOTAL_MEMORY = 256 * MIB;

[[noreturn]] void misuse(const char *call, const char *what);
void require_context(const char *call);
// Ends the process if a graph's capture forbids this thread to query or wait.
void require_no_capture(const char *call);

bool is_on(const char *name);
int current_device();
CUcontext current_context();
int device_of(CUcontext context);
bool is_in_second_context();

// What must be given back, by kind.
enum Kind {
    STREAMS, MODULES, ALLOCATIONS, PINNED, HANDLES, MAPPINGS, RESERVATIONS, CONTEXTS, GDR_BUFFERS,
    KINDS
};
extern std::atomic<int> live[KINDS];

void count(uint64_t test_cuda_counters_t::*counter, uint64_t amount);

// While one exists, its thread and those that it starts can touch device memory.
struct DeviceAccess {
    DeviceAccess();
    ~DeviceAccess();
};

bool has_synchronous_memops();
// Carries out what is left on the null stream.
void finish_memsets();

// Where the CPU can touch a range within one allocation of this process's, or null.
char *expose(CUdeviceptr start, size_t size);

pthread_t start_thread(std::function<void()> body);
void start_housekeeping();

void enqueue(CUstream stream, std::function<void()> work);
void wait_for_all_streams();
// Returns when no other thread holds the current context's lock.
void await_context_lock();
// For work on a stream. Returns when there is room on the chip.
void await_room();

}  // namespace test_cuda
