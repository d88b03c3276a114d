#include "queue.hpp"

#include <symheap/device.hpp>
#include <symheap/device/level_zero.hpp>
#include <vector>

#include "../../harness.h"

using namespace symheap::detail;

namespace {

// Never destroyed, since a job may end while they run.
auto &kernels = *new std::vector<std::thread>;
std::thread &service = *new std::thread;
std::atomic<bool> is_serving;
std::atomic<long> service_count;

const char *stop_serving() {
    if (service.joinable()) service.join();
    return nullptr;
}

const char *serve(const State *state) {
    if (is_serving.exchange(true)) return nullptr;
    stop_serving();
    ++service_count;
    service = std::thread([state] {
        {
            const test_driver::Kernel kernel;
            serve_inbox(*state);
        }
        is_serving = false;
    });
    return nullptr;
}

const char *drain() {
    TestQueue::wait();
    return nullptr;
}

}  // namespace

TestQueue::TestQueue(unsigned gpu) {
    CHECK_ZE(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    uint32_t count = 1;
    CHECK_ZE(zeDriverGet(&count, &driver));
    ze_device_handle_t devices[2];
    CHECK_ZE(zeDeviceGet(driver, &(count = 2), devices));
    device = devices[gpu];
    const ze_context_desc_t kind = {ZE_STRUCTURE_TYPE_CONTEXT_DESC, nullptr, 0};
    CHECK_ZE(zeContextCreate(driver, &kind, &context));
}

void TestQueue::attach() {
    const LevelZeroQueue native = {driver, context, device, serve, stop_serving, drain};
    state_pointer = symheap_device_attach_level_zero(ABI_VERSION, &native);
}

void TestQueue::launch(std::function<void()> body) {
    kernels.emplace_back([body] {
        const test_driver::Kernel kernel;
        body();
    });
}

void TestQueue::wait() {
    for (std::thread &kernel : kernels) kernel.join();
    kernels.clear();
}

long TestQueue::services() { return service_count; }

void TestQueue::check_released() {
    CHECK(kernels.empty() && !service.joinable());
    launch([] { CHECK_EQ(state_pointer->attached, 0); });
    wait();
    CHECK_ZE(zeMemFree(context, const_cast<State *>(state_pointer)));
    CHECK_ZE(zeContextDestroy(context));
}
