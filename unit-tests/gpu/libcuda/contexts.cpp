// Devices, contexts, the switches, and the checks that every call starts with.
#include <pthread.h>
#include <shmem.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>

#include "driver.hpp"

struct CUctx_st {
    int device;
    unsigned flags = 0;
    bool is_active = false;
};

namespace test_cuda {
namespace {

CUctx_st primary[] = {{0}, {1}}, second;
std::atomic<bool> initialized;
thread_local CUcontext stack[8];
thread_local size_t depth;
test_cuda_counters_t counters;

int device_count() { return is_on("one-gpu") ? 1 : 2; }

bool is_device(CUdevice device) { return initialized && device >= 0 && device < device_count(); }

bool is_context(CUcontext context) {
    return context == &primary[0] || context == &primary[1] || (context == &second && live[CONTEXTS]);
}

void check_for_leaks(int status, void *) {
    int running = 0;
    shmem_query_initialized(&running);
    if (status != 0 || running) return;
    static const char *const names[KINDS] = {
        "streams",  "modules",      "allocations", "pinned ranges",  "handles",
        "mappings", "reservations", "contexts",    "GDRCopy buffers"};
    for (int kind = 0; kind < KINDS; ++kind) {
        // The library keeps the state, for kernels that come too late.
        if (live[kind] > (kind == ALLOCATIONS)) misuse("leaked after finalize", names[kind]);
    }
}

}  // namespace

std::atomic<int> live[KINDS];

void misuse(const char *call, const char *what) {
    std::fprintf(stderr, "test libcuda: %s: %s\n", call, what);
    _exit(98);
}

void require_context(const char *call) {
    if (depth == 0) misuse(call, "no context is current");
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    if (std::strcmp(name, "symheap-proxy") == 0) misuse(call, "the proxy may not use the driver");
    await_context_lock();
}

bool is_on(const char *name) {
    static const char *const switches = [] {
        const char *only = std::getenv("TEST_CUDA_PE"), *me = std::getenv("PMI_RANK");
        return only && std::strcmp(only, me ? me : "0") != 0 ? nullptr : std::getenv("TEST_CUDA");
    }();
    return switches && std::strstr(switches, name);
}

int current_device() { return stack[depth - 1]->device; }

bool has_synchronous_memops() { return stack[depth - 1]->flags & CU_CTX_SYNC_MEMOPS; }

CUcontext current_context() { return depth ? stack[depth - 1] : nullptr; }

int device_of(CUcontext context) { return context->device; }

bool is_in_second_context() { return depth && stack[depth - 1] == &second; }

void count(uint64_t test_cuda_counters_t::*counter, uint64_t amount) {
    __atomic_fetch_add(&(counters.*counter), amount, __ATOMIC_RELAXED);
}

}  // namespace test_cuda

using namespace test_cuda;

void test_cuda_counters(test_cuda_counters_t *copy) {
    for (size_t i = 0; i < sizeof counters / sizeof(uint64_t); ++i) {
        reinterpret_cast<uint64_t *>(copy)[i] =
            __atomic_load_n(reinterpret_cast<uint64_t *>(&counters) + i, __ATOMIC_RELAXED);
    }
}

CUresult cuDriverGetVersion(int *version) {
    *version = is_on("old-driver") ? 11040 : is_on("first-driver") ? 12000 : 12040;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    if (is_on("no-gpu")) return CUDA_ERROR_NO_DEVICE;
    if (initialized.exchange(true)) return CUDA_SUCCESS;
    on_exit(check_for_leaks, nullptr);
    start_housekeeping();
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(code) error == code ? #code
    *name = NAME(CUDA_ERROR_NO_DEVICE) : NAME(CUDA_ERROR_OUT_OF_MEMORY)
        : NAME(CUDA_ERROR_INVALID_DEVICE) : NAME(CUDA_ERROR_NOT_FOUND) : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) {
    REQUIRE(initialized);
    *count = device_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    REQUIRE(is_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    REQUIRE(is_device(device));
    std::memset(uuid, 'A' + device, sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    REQUIRE(is_device(device));
    std::snprintf(name, room, "Test GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int room, CUdevice device) {
    REQUIRE(is_device(device));
    std::snprintf(address, room, "0000:%dB:00.0", device + 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    REQUIRE(is_device(device));
    // A real GPU's memory is not a round number either.
    *bytes = TOTAL_MEMORY + 3 * MIB;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    REQUIRE(is_device(device));
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: *value = 1; break;
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
            *value = is_on("gdrcopy");
            break;
        case CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING: *value = 0; break;
        // As a driver that is older than the attribute.
        default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice from,
                                 CUdevice to) {
    REQUIRE(is_device(from) && is_device(to) && from != to);
    REQUIRE(attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED);
    *value = !is_on("no-peer-atomics");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    REQUIRE(is_device(device));
    *context = &primary[device];
    primary[device].is_active = true;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    REQUIRE(is_device(device));
    *flags = primary[device].flags, *is_active = primary[device].is_active;
    return CUDA_SUCCESS;
}

// The toolkit's header declares only a later version.
extern "C" __attribute__((visibility("default")))
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    REQUIRE(is_device(device) && !flags && !live[CONTEXTS]);
    if (is_on("one-context")) return CUDA_ERROR_OUT_OF_MEMORY;
    ++live[CONTEXTS];
    count(&test_cuda_counters_t::contexts, 1);
    second = {device};
    return cuCtxPushCurrent(*context = &second);
}

CUresult cuCtxDestroy(CUcontext context) {
    REQUIRE(context == &second && live[CONTEXTS]-- == 1);
    if (is_in_second_context()) --depth;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    MAY_WAIT;
    REQUIRE(is_context(peer) && peer->device != current_device() && !flags);
    if (is_on("no-peer-access")) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    const bool was_enabled = __atomic_exchange_n(&counters.has_peer_access, 1, __ATOMIC_RELAXED);
    return was_enabled ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    if (!initialized) return CUDA_ERROR_NOT_INITIALIZED;
    *context = depth ? stack[depth - 1] : nullptr;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(is_context(context) && depth < std::size(stack));
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(depth > 0);
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (depth) --depth;
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags) {
    IN_CONTEXT;
    *flags = stack[depth - 1]->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags) {
    IN_CONTEXT;
    REQUIRE(!is_on("first-driver"));
    stack[depth - 1]->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    REQUIRE(is_context(context));
    *id = context == &second ? 200 : 100 + context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    IN_CONTEXT;
    *device = current_device();
    return CUDA_SUCCESS;
}
