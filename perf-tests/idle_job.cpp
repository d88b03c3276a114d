// A job for footprint.py to watch: it exchanges data, then sleeps outside the library until SIGUSR1.
//
//   oshrun -np N idle_job [rings]
//
// With `rings`, a kernel repeats the traffic. Each PE then prints `block PID START BYTES CALLER` for
// each large block that it has allocated, and `idle PID BYTES` with the size of its own data.
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string_view>
#include <symheap/device.hpp>
#include <thread>

#include "large_blocks.hpp"

namespace {

constexpr size_t WORDS = (1 << 20) / sizeof(long);
constexpr size_t WINDOW = 256;
constexpr int ROUNDS = 64;

struct Data {
    long source[WORDS];
    long dest[WORDS];
    long counter;
};

// Bursts of small operations to every PE, and large ones to the PE half the job away. With two
// nodes that is on the other, so no PE's resident memory includes much of a neighbour's data.
template <class Put, class Get, class FetchAdd, class Quiet>
void traffic(Data *data, int me, int npes, Put put_nbi, Get get, FetchAdd fetch_add, Quiet quiet) {
    const int far = (me + npes / 2) % npes;
    for (int round = 0; round < ROUNDS; ++round) {
        for (int pe = 0; pe < npes; ++pe) {
            for (size_t i = 0; i < WINDOW; ++i) put_nbi(&data->dest[i], &data->source[i], 1, pe);
            fetch_add(&data->counter, 1, pe);
        }
        put_nbi(data->dest, data->source, WORDS, far);
        quiet();
        get(data->dest, data->source, WORDS, far);
    }
}

void kernel(Data *data, int me, int npes) {
    traffic(
        data, me, npes, [](auto... args) { symheap::put_nbi(args...); },
        [](auto... args) { symheap::get(args...); },
        [](auto... args) { symheap::atomic_fetch_add(args...); }, [] { symheap::quiet(); });
}

void require(bool condition, const char *otherwise) {
    if (condition) return;
    std::fprintf(stderr, "idle_job: PE %d: %s\n", shmem_my_pe(), otherwise);
    shmem_global_exit(1);
}

}  // namespace

int main(int argc, char **argv) {
    sigset_t wake;
    sigemptyset(&wake);
    sigaddset(&wake, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wake, nullptr);

    shmem_init();
    const int me = shmem_my_pe(), npes = shmem_n_pes();
    const bool rings = argc > 1 && std::string_view(argv[1]) == "rings";
    auto *data = static_cast<Data *>(shmem_malloc(sizeof(Data)));
    require(data, "symmetric heap exhausted");
    std::fill_n(data->source, WORDS, 1);
    std::fill_n(data->dest, WORDS, 0);
    data->counter = 0;
    shmem_barrier_all();

    traffic(data, me, npes, shmem_long_put_nbi, shmem_long_get, shmem_long_atomic_fetch_add,
            shmem_quiet);
    if (rings) {
        symheap::attach();
        std::thread(kernel, data, me, npes).join();
    }
    shmem_barrier_all();
    require(data->counter == ROUNDS * npes * (rings ? 2 : 1) &&
                std::equal(data->dest, data->dest + WORDS, data->source),
            "wrong data");

    for (const auto &block : large_blocks::snapshot()) {
        if (!block.start) continue;
        std::printf("block %d %p %zu %p\n", getpid(), block.start, block.bytes, block.caller);
    }
    std::printf("idle %d %zu\n", getpid(), sizeof(Data));
    std::fflush(stdout);
    int signal;
    sigwait(&wake, &signal);
    shmem_finalize();
}
