// symheap::attach on real SYCL queues. The CPU device is the only one at hand.
#include <symheap/device.hpp>

#include "../../harness.h"

using namespace symheap::detail;

namespace {

void attaching_does_not_wait_for_the_queue() {
    sycl::queue queue(sycl::cpu_selector_v, sycl::property::queue::in_order());
    static std::atomic<bool> is_released;
    queue.submit([](sycl::handler &handler) {
        handler.host_task([] {
            while (!is_released) nap(100);
        });
    });
    symheap::attach(queue);
    symheap::attach(queue);
    is_released = true;
    queue.wait();
}

void every_context_gets_the_state() {
    const sycl::device cpu(sycl::cpu_selector_v);
    for (sycl::queue queue : {sycl::queue(cpu), sycl::queue(sycl::context(cpu), cpu)}) {
        symheap::attach(queue);
        int pes = 0;
        queue.single_task([out = &pes] { *out = symheap::n_pes(); }).wait();
        CHECK_EQ(pes, npes);
    }
}

// A device compiles whole images, and only those that are compatible with it.
void the_cpu_has_no_image_with_the_service_kernel() {
    const sycl::device cpu(sycl::cpu_selector_v);
    const sycl::kernel_id service = sycl::get_kernel_id<ServiceKernel<State>>();
    const auto images = sycl::get_kernel_bundle<sycl::bundle_state::input>(sycl::context(cpu));
    CHECK(!images.empty() && !images.has_kernel(service));
}

}  // namespace

int main() {
    start();
    RUN(attaching_does_not_wait_for_the_queue);
    RUN(every_context_gets_the_state);
    RUN(the_cpu_has_no_image_with_the_service_kernel);
    return finish();
}
