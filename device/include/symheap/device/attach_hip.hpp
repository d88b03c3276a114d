// The host code that attaches HIP: the callbacks through which the library uses the HIP runtime,
// and how each module learns the state's address.
#pragma once

#include <list>
#include <string>

#include "../stream/wait.hpp"
#include "platform_hip.hpp"

namespace symheap::detail {
inline namespace on_hip {

// Lists each module's `state_pointer`, across all shared libraries, for attach to set.
class __attribute__((visibility("default"))) Module {
public:
    explicit Module(const void *symbol) : symbol_(symbol) { symbols().push_back(symbol); }
    ~Module() { symbols().remove(symbol_); }

    static std::list<const void *> &symbols() {
        static std::list<const void *> all;
        return all;
    }

private:
    const void *symbol_;
};

static const Module this_module(&state_pointer);

inline const char *failure(hipError_t status) {
    return status == hipSuccess ? nullptr : hipGetErrorString(status);
}

inline void require(hipError_t status, const char *call) {
    if (status == hipSuccess) return;
    const std::string reason = std::string(call) + " failed: " + hipGetErrorString(status) +
                               "; check that there is an AMD GPU and the program is built for it";
    symheap_device_refuse(reason.c_str());
}

// The attached device. The library may call from a thread whose current device is another.
inline int attached_device;

// Runs `work` on a stream that does not wait for the program's kernels, and waits for that.
template <class Work>
hipError_t on_own_stream(Work work) {
    static hipStream_t stream;
    int current = attached_device;
    hipError_t status = hipGetDevice(&current);
    if (status == hipSuccess) status = hipSetDevice(attached_device);
    if (status == hipSuccess) {
        static const hipError_t created = hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
        status = created;
    }
    if (status == hipSuccess) status = work(stream);
    if (status == hipSuccess) status = hipStreamSynchronize(stream);
    const hipError_t restored = hipSetDevice(current);
    return status == hipSuccess ? restored : status;
}

// As `on_own_stream`, and tells the hang monitor that this thread is in the driver. It is for the
// callbacks around which the library does not say so itself.
template <class Work>
hipError_t awaited_on_own_stream(Work work) {
    hipError_t status;
    block_in("a call that updates the kernels' tables", Awaited::driver,
             [&] { status = on_own_stream(work); });
    return status;
}

inline const char *allocate(void **start, size_t bytes) {
    return failure(awaited_on_own_stream([&](hipStream_t stream) {
        // Fine-grained, so that a running kernel sees what the host copies here.
        const hipError_t status = hipExtMallocWithFlags(start, bytes, hipDeviceMallocFinegrained);
        return status == hipSuccess ? hipMemsetAsync(*start, 0, bytes, stream) : status;
    }));
}

inline const char *copy_any(void *dest, const void *source, size_t bytes) {
    return failure(awaited_on_own_stream([&](hipStream_t stream) {
        return hipMemcpyAsync(dest, source, bytes, hipMemcpyDefault, stream);
    }));
}

inline const char *pin(void *start, size_t bytes) {
    void *seen = nullptr;
    const char *reason = failure(on_own_stream([&](hipStream_t) {
        const hipError_t status =
            hipHostRegister(start, bytes, hipHostRegisterMapped | hipHostRegisterPortable);
        return status == hipSuccess ? hipHostGetDevicePointer(&seen, start, 0) : status;
    }));
    // The library goes on without the pages, so the program must not find the error later.
    if (reason) (void)hipGetLastError();
    if (reason || seen == start) return reason;
    return "the GPU sees pinned memory at another address than the host's; use a driver with HMM";
}

inline const char *unpin(void *start) {
    return failure(on_own_stream([=](hipStream_t) { return hipHostUnregister(start); }));
}

inline const char *drain() {
    return failure(on_own_stream([](hipStream_t) { return hipDeviceSynchronize(); }));
}

inline void attach_hip() {
    static const HipCalls calls{allocate,
                                [](void *start) { return failure(hipFree(start)); },
                                copy_any,
                                pin,
                                unpin,
                                drain};
    int count = 0;
    require(hipGetDeviceCount(&count), "hipGetDeviceCount");
    require(hipGetDevice(&attached_device), "hipGetDevice");
    // No native atomics: PCIe has no and, or or xor, and HIP cannot say whether the link is better.
    const State *state = symheap_device_attach_hip(ABI_VERSION, attached_device, false, &calls);
    for (const void *symbol : Module::symbols()) {
        void *address = nullptr;
        require(hipGetSymbolAddress(&address, symbol), "hipGetSymbolAddress");
        if (const char *reason = copy_any(address, &state, sizeof state)) {
            symheap_device_refuse(reason);
        }
    }
}

}  // namespace on_hip
}  // namespace symheap::detail

namespace symheap {
inline namespace on_hip {

// Call it after shmem_init and hipSetDevice, and before the first kernel. Call it again after
// loading a shared library that has kernels.
inline void attach() { detail::attach_hip(); }

}  // namespace on_hip
}  // namespace symheap
