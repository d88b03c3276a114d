// The driver's own threads. NVIDIA's start in libcuda, and two of them wake on a timer even when
// the GPU has nothing to do.
#include <poll.h>

#include <memory>

#include "driver.hpp"

pthread_t test_cuda::start_thread(std::function<void()> body) {
    using Body = std::function<void()>;
    const auto enter = [](void *argument) -> void * {
        (*std::unique_ptr<Body>(static_cast<Body *>(argument)))();
        return nullptr;
    };
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, nullptr, enter, new Body(std::move(body))));
    return thread;
}

void test_cuda::start_housekeeping() {
    // The last keeps its creator's name, as NVIDIA's does.
    const std::pair<const char *, int> kinds[] = {
        {"cuda00001400006", -1}, {"cuda-EvtHandlr", 100}, {nullptr, 1000}};
    for (const auto &kind : kinds) {
        pthread_detach(start_thread([kind] {
            if (kind.first) pthread_setname_np(pthread_self(), kind.first);
            for (;;) poll(nullptr, 0, kind.second);
        }));
    }
}
