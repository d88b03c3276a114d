// What a private context's neighbours cost it, on the host and in kernels. pairs.h gives the usage.
#include <atomic>
#include <thread>

#include "by_ring.hpp"
#include "pairs.h"

// Each thread's word has a cache line to itself.
constexpr int APART = 32;
static uint64_t *words;

// Has PE 0 time `work` on a private context, while another thread repeats `other` if `is_beside`.
// Both add to a word of PE 1's, and return how many times.
template <class Work, class Other>
static double time_beside(bool is_beside, Work work, Other other) {
    words[0] = words[APART] = 0;
    shmem_barrier_all();
    if (me != 0) return 0;
    std::atomic<bool> has_begun{!is_beside}, is_over{false};
    uint64_t others = 0;
    std::thread neighbour([&] {
        for (; is_beside && !is_over; has_begun = true) others += other(&words[APART]);
    });
    while (!has_begun) std::this_thread::yield();
    uint64_t done = 0;
    const double began = now();
    while (now() - began < 0.05) done += work(&words[0]);
    const double each = (now() - began) / double(done);
    is_over = true;
    neighbour.join();
    shmem_quiet();
    require(shmem_uint64_g(&words[0], 1) == done && shmem_uint64_g(&words[APART], 1) == others);
    return each;
}

constexpr uint64_t BURST = 256;
static shmem_ctx_t contexts[2];

template <int THREAD>
static uint64_t host_adds(uint64_t *word) {
    for (uint64_t i = 0; i < BURST; i++) shmem_ctx_uint64_atomic_add(contexts[THREAD], word, 1, 1);
    shmem_ctx_quiet(contexts[THREAD]);
    return BURST;
}

static uint64_t kernel_round_trip(uint64_t *word) {
    for (uint64_t i = 0; i < BURST; i++) symheap::atomic_fetch_add(contexts[0], word, 1, 1);
    return BURST;
}

static uint64_t kernel_flood(uint64_t *word) {
    for (uint64_t i = 0; i < BURST; i++) symheap::atomic_add(word, 1, 1);
    return BURST;
}

int main(int argc, char **argv) {
    start(argc, argv);
    words = static_cast<uint64_t *>(shmem_calloc(2 * APART, sizeof *words));
    for (auto &context : contexts) require(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    compare("add_beside_another_thread", "a thread alone",
            [](int is_beside) { return time_beside(is_beside, host_adds<0>, host_adds<1>); });
    symheap::attach();
    send_atomics_by_ring(words, true);
    compare("ring_round_trip_beside_a_flood", "an idle proxy's",
            [](int is_beside) { return time_beside(is_beside, kernel_round_trip, kernel_flood); });
    shmem_finalize();
}
