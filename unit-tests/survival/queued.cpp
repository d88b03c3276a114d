// Finalize, with device work still queued. One source for host streams, SYCL and the test libcuda.
//
//   queued cycles N      N lives of the library, each ending on waits that can finish
//   queued stranded HOW  the last PE has a wait that cannot: `queued`, in a `kernel`, on a
//                        `thread`, or a `barrier`
//   queued awaited queued  the same, and the host waits for its stream before finalize
//   queued deserted HOW  the same, and PE 0 exits with 0 and without finalize
//   queued abandoned HOW the same, and every PE exits with 0 and without finalize
//   queued late HOW      the same wait, which PE 0 ends once there is a file called `cue`
//   queued polling host  each host polls a word of the GPU heap, which never changes
//   queued stalled HOW   on that cue PE 0 queues a get from the last PE, which the test has stopped
#include <unistd.h>

#include <string>
#include <thread>

#include "../stream/platform.hpp"

namespace {

constexpr int PARTS = 4;

struct Cells {
    long ready, parts[PARTS], offered;
};

Cells *start() {
    shmem_init();
    attach();
    auto *cells =
        static_cast<Cells *>(shmem_malloc_with_hints(sizeof(Cells), SHMEMX_MALLOC_DEVICE));
    CHECK(cells);
    const Cells zeros = {};
    shmem_putmem(cells, &zeros, sizeof zeros, shmem_my_pe());
    shmem_barrier_all();
    return cells;
}

void cycle(long number) {
    // It outlives finalize, and so shows that the get was done by then.
    static long got;
    Cells *cells = start();
    const int me = shmem_my_pe(), other = 1 - me;
    CHECK(shmem_n_pes() == 2);
    shmemx_stats_t before, after;
    shmemx_stats(&before);
    Stream stream;
    const auto queue = symheap::on(stream.native);
    queue.wait_until(&cells->ready, SHMEM_CMP_EQ, number);
    queue.wait_until_all(cells->parts, PARTS, nullptr, SHMEM_CMP_EQ, number);
    queue.get_nbi(&got, &cells->offered, 1, other);

    // In some cycles one PE is in finalize well before the other lets its waits end.
    if (number % 16 == me) usleep(5000);
    shmem_long_p(&cells->offered, 2 * number + me, me);
    shmem_quiet();
    shmem_long_atomic_set(&cells->ready, number, other);
    for (long &part : cells->parts) shmem_long_atomic_set(&part, number, other);
    shmemx_stats(&after);
    CHECK((after.fabric > before.fabric) == (std::getenv("SYMHEAP_PES_PER_NODE") != nullptr));
    shmem_finalize();
    CHECK(got == 2 * number + other);
}

struct Waiter {
    long *word;

    template <class Group>
    SYMHEAP_DEVICE void operator()(const Group &, unsigned, unsigned) const {
        symheap::wait_until(word, SHMEM_CMP_GT, 7);
    }
};

void await_cue() {
    while (access("cue", F_OK) != 0) usleep(20000);
}

void stall() {
    static long got;
    Cells *cells = start();
    Stream stream;
    // This opens the connection.
    CHECK(shmem_long_g(&cells->offered, 1 - shmem_my_pe()) == 0);
    shmem_barrier_all();
    std::printf("PE %d is process %d\n", shmem_my_pe(), getpid());
    std::fflush(stdout);
    await_cue();
    if (shmem_my_pe() == 0) symheap::on(stream.native).get(&got, &cells->offered, 1, 1);
    shmem_finalize();
}

void strand(const std::string &how, const std::string &mode) {
    Cells *cells = start();
    const int me = shmem_my_pe(), last = shmem_n_pes() - 1;
    Stream stream;
    if (me == last && how == "queued")
        symheap::on(stream.native).wait_until_all(&cells->ready, 1, nullptr, SHMEM_CMP_GT, 7);
#ifndef DRIVER_API
    if (me == last && how == "kernel") CHECK(stream.launch(Waiter{&cells->ready}, 1, 1));
#endif
    if (me == last && how == "barrier") symheap::on(stream.native).barrier_all();
#ifdef HAS_JOBS
    if (me == last && how == "thread") {
        std::thread([cells] { Waiter{&cells->ready}(0, 0, 1); }).detach();
        // Finalize knows of such a thread only once its wait has lasted, as a warning shows.
        await_cue();
    }
#endif
    if (me == 0 && mode == "deserted") std::exit(0);
    if (mode == "abandoned") await_cue(), std::exit(0);
#ifdef DRIVER_API
    // NVIDIA's driver spins in a synchronize by default. The test driver sleeps there, and a job
    // whose host sleeps may be ended where one that spins gets a warning.
    while (mode == "deserted" && cuStreamQuery(stream.native) == CUDA_ERROR_NOT_READY) {
    }
#endif
    if (mode == "awaited" || mode == "deserted") stream.wait();
    if (me == 0 && mode == "late") {
        await_cue();
        shmem_long_atomic_set(&cells->ready, 8, last);
    }
    shmem_finalize();
}

}  // namespace

int main(int argc, char **argv) {
    CHECK(argc == 3);
    const std::string mode = argv[1];
    if (mode == "cycles") {
        for (long number = 1; number <= std::atol(argv[2]); number++) cycle(number);
    } else if (mode == "polling") {
        for (const Cells *cells = start(); !shmem_long_g(&cells->ready, 0);) usleep(1000);
    } else if (mode == "stalled") {
        stall();
    } else {
        strand(argv[2], mode);
    }
    const char *rank = std::getenv("PMI_RANK");
    if (!rank || std::atoi(rank) == 0) std::puts("passed");
}
