// The point-to-point benchmarks issued by a kernel of one host thread. harness.h gives the usage.
#include <symheap/device.hpp>
#include <thread>

#define OP(name) symheap::name
#define QUIET symheap::quiet
#include "point_to_point.h"

// The clock runs inside the kernel, so its launch is not timed. Meanwhile the main thread stays out
// of the library, as it would beside a GPU, and leaves all progress to the proxy.
static void launch(const benchmark *b, long n) { std::thread(run_timed, b, n).join(); }

static const benchmark benchmarks[] = {POINT_TO_POINT_BENCHMARKS};

int main(int argc, char **argv) {
    shmem_init();
    symheap::attach();
    run_benchmarks(benchmarks, COUNT(benchmarks), argc, argv);
    shmem_finalize();
}
