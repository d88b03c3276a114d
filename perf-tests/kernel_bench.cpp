// The benchmarks issued by a kernel of one host thread. harness.h gives the usage.
#include <symheap/device.hpp>
#include <thread>

#define OP(name) symheap::name
#define QUIET symheap::quiet
#include "by_ring.hpp"
#include "collectives.h"
#include "point_to_point.h"

// The clock runs inside the kernel, so its launch is not timed. Meanwhile the main thread stays out
// of the library, as it would beside a GPU, and leaves all progress to the proxy.
static void launch(const benchmark *b, long n) { std::thread(run_timed, b, n).join(); }

static void prepare(long) { symheap::attach(); }

static void run_barrier(long n, long) {
    for (long i = 0; i < n; i++) symheap::barrier_all();
}

static void run_reduce(long n, long words) {
    for (long i = 0; i < n; i++) symheap::sum_reduce(SHMEM_TEAM_WORLD, dest, source, words);
}

static void run_broadcast(long n, long words) {
    for (long i = 0; i < n; i++) {
        symheap::broadcast(SHMEM_TEAM_WORLD, dest, source, words, ORIGIN);
        symheap::barrier_all();
    }
}

static void run_ring_round_trip(long n, long words) {
    send_atomics_by_ring(dest, true);
    run_fetch_add(n, words);
    send_atomics_by_ring(dest, false);
}

static const benchmark benchmarks[] = {
    POINT_TO_POINT_BENCHMARKS,
    COLLECTIVE_BENCHMARKS,
    {"ring_round_trip", run_ring_round_trip, check_counter, 1, 1, MICROSECONDS},
};

int main(int argc, char **argv) {
    shmem_init();
    run_benchmarks(benchmarks, COUNT(benchmarks), argc, argv);
    shmem_finalize();
}
