// What a kernel waits for must arrive while the driver is blocked behind that very kernel.
//
//   cuda-hazards HAZARD CASE...
//
// The hazard is how the program blocks the driver. Each case starts a kernel, sets the hazard up
// behind it, and only then sends what the kernel waits for.
#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "cuda_support.hpp"

namespace {

constexpr size_t LARGE = MIB + 24, SMALL = 40;

std::string hazard;

struct Shared {
    uint64_t signal;
    long counter;
    char arrived[LARGE], own[LARGE];
} *shared;

// Runs `kernel`, and on this thread `host`, while the driver is blocked until the kernel ends.
void while_blocked(std::function<void()> kernel, const std::function<void()> &host) {
    static std::atomic<bool> is_running;
    is_running = false;
    // The library's streams are older, so with two for each hardware queue they all have company.
    std::vector<CUstream> streams(hazard == "shared-queues" ? 16 : 1);
    for (CUstream &stream : streams) cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    static std::atomic<bool> has_ended;
    has_ended = false;
    const auto run = [](void *body) {
        is_running = true;
        (*static_cast<std::function<void()> *>(body))();
        has_ended = true;
    };
    const auto nothing = [](void *) {};
    test_cuda_launch(streams[0], run, &kernel);
    while (!is_running) nap(100);

    const uint64_t locked = counters().locked;
    std::thread blocker;
    if (hazard == "lazy-loading") {
        blocker = std::thread(test_cuda_load_lazily);
    } else if (hazard == "full-queue") {
        blocker = std::thread([&] {
            for (int i = 0; i <= TEST_CUDA_QUEUE_DEPTH; ++i) test_cuda_launch(streams[0], nothing, {});
        });
    } else if (hazard == "shared-queues") {
        // Each of the others stands for a stream that waits for an event after the kernel.
        const auto follow = [](void *) { while (!has_ended) nap(2000); };
        for (CUstream stream : streams) test_cuda_launch(stream, follow, nullptr);
        for (CUstream stream : streams) test_cuda_launch(stream, nothing, nullptr);
    } else {
        CHECK(hazard == "full-chip");
    }
    while (blocker.joinable() && counters().locked == locked) nap(100);

    shmem_barrier_all();
    host();
    if (blocker.joinable()) blocker.join();
    for (CUstream stream : streams) cuStreamSynchronize(stream), cuStreamDestroy(stream);
    shmem_barrier_all();
}

void reset() {
    on_gpu([] {
        shared->signal = shared->counter = 0;
        fill(shared->own, LARGE, me);
        fill(shared->arrived, LARGE, npes);
    });
}

void wait_in_the_library() { symheap::signal_wait_until(&shared->signal, SHMEM_CMP_EQ, 1); }

void poll_plain_memory() {
    while (__atomic_load_n(&shared->signal, __ATOMIC_ACQUIRE) != 1) nap(200);
}

// The host puts with a signal to the next PE's kernel.
void put_with_signal(void (*wait)(), const char *source, size_t bytes, int op) {
    reset();
    while_blocked(
        [=] {
            wait();
            CHECK_FILLED(shared->arrived, bytes, left);
        },
        [=] { shmem_putmem_signal(shared->arrived, source, bytes, &shared->signal, 1, op, right); });
}

const char *on_the_host() {
    static char bytes[LARGE];
    fill(bytes, LARGE, me);
    return bytes;
}

void the_hosts_puts_reach_a_waiter() {
    put_with_signal(wait_in_the_library, on_the_host(), SMALL, SHMEM_SIGNAL_SET);
    put_with_signal(wait_in_the_library, on_the_host(), LARGE, SHMEM_SIGNAL_ADD);
    put_with_signal(wait_in_the_library, shared->own, LARGE, SHMEM_SIGNAL_SET);
    CHECK_EQ(counters().contexts, 0);
}

void the_hosts_gets_and_atomics_pass_a_waiter() {
    reset();
    while_blocked(wait_in_the_library, [] {
        std::vector<char> fetched(LARGE);
        shmem_getmem(fetched.data(), shared->own, LARGE, right);
        CHECK_FILLED(fetched.data(), LARGE, right);
        CHECK_EQ(shmem_long_atomic_fetch_add(&shared->counter, 5, right), 0);
        shmem_long_wait_until(&shared->counter, SHMEM_CMP_EQ, 5);
        shmem_barrier_all();
        shmem_signal_set(&shared->signal, 1, right);
    });
}

// The source is in GPU memory too, so the sending kernel also needs its own PE's help.
void kernels_exchange_by_themselves() {
    reset();
    static std::atomic<bool> may_send;
    may_send = false;
    const auto member = [](symheap::host_block::group block) {
        symheap::put_signal(shared->arrived, shared->own, LARGE, &shared->signal, 1,
                            SHMEM_SIGNAL_ADD, right, block);
        symheap::signal_wait_until(&shared->signal, SHMEM_CMP_EQ, 1, block);
        CHECK_FILLED(shared->arrived, LARGE, left);
        symheap::barrier_all(block);
    };
    while_blocked(
        [=] {
            while (!may_send) nap(100);
            symheap::host_block block(2);
            std::thread second(member, block.member(1));
            member(block.member(0));
            second.join();
        },
        [] { may_send = true; });
}

// The reduction's kernel cannot start, so the CPU does the work. When the kernel does start it must
// leave the arrays alone, and later reductions go back to the GPU.
void a_reduction_passes_a_waiter() {
    constexpr size_t COUNT = 9000;
    static int lacking, any_lacks;
    int *const words = reinterpret_cast<int *>(shared->arrived), *const other = words + COUNT;
    reset();
    on_gpu([=] { std::fill_n(words, COUNT, me + 1); });
    const uint64_t folded = test_cuda_folded();
    while_blocked(wait_in_the_library, [=] {
        shmem_int_sum_reduce(SHMEM_TEAM_WORLD, words, words, COUNT);
        shmem_int_sum_inscan(SHMEM_TEAM_WORLD, words, words, COUNT);
        CHECK_EQ(test_cuda_folded(), folded);
        shmem_barrier_all();
        shmem_signal_set(&shared->signal, 1, right);
    });
    do {
        shmem_int_max_reduce(SHMEM_TEAM_WORLD, other, other, COUNT);
        lacking = test_cuda_folded() == folded;
        shmem_int_max_reduce(SHMEM_TEAM_WORLD, &any_lacks, &lacking, 1);
    } while (any_lacks);
    on_gpu([=] { CHECK_EQ(std::count(words, words + COUNT, (me + 1) * npes * (npes + 1) / 2), COUNT); });
}

// None of these needs new memory from the driver.
void allocations_and_teams_pass_a_waiter() {
    reset();
    while_blocked(wait_in_the_library, [] {
        shmem_team_t team;
        shmem_ctx_t context;
        shmem_free(allocate(MIB));
        CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, nullptr, 0, &team), 0);
        CHECK_EQ(shmem_team_create_ctx(team, 0, &context), 0);
        shmem_ctx_destroy(context);
        shmem_team_destroy(team);
        shmem_signal_set(&shared->signal, 1, right);
    });
}

// The new memory is zeroed, which the driver would do with a kernel.
void the_heap_grows_past_a_waiter() {
    reset();
    long *block;
    while_blocked(wait_in_the_library, [&] {
        block = allocate(40 * MIB);
        CHECK_EQ(shmem_long_g(block + (32 * MIB - (uintptr_t(block) % (32 * MIB))) / 8, right), 0);
        shmem_signal_set(&shared->signal, 1, right);
    });
    shmem_free(block);
}

// The driver unpins a space only once the kernel has ended, and its pages must last until then. The
// first is destroyed before the kernel's wait is known, and the second after.
void host_spaces_are_destroyed_beside_a_waiter() {
    reset();
    shmemx_space_t spaces[3];
    void *blocks[3];
    for (int i = 0; i < 3; ++i) {
        CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, MIB, SHMEMX_SPACE_HOST, &spaces[i]), 0);
        blocks[i] = shmemx_space_malloc(spaces[i], MIB);
    }
    while_blocked(wait_in_the_library, [&] {
        shmemx_space_destroy(spaces[0]), shmemx_space_destroy(spaces[1]);
        CHECK(is_pinned(blocks[1]));
        shmem_barrier_all();
        shmem_signal_set(&shared->signal, 1, right);
    });
    shmemx_space_destroy(spaces[2]);
    for (void *block : blocks) CHECK(!is_pinned(block));
}

// No kernel of the program's helps here, and none of the library's can start beside them.
void a_second_context_reaches_a_poller() {
    put_with_signal(poll_plain_memory, on_the_host(), SMALL, SHMEM_SIGNAL_ADD);
    put_with_signal(poll_plain_memory, shared->own, LARGE, SHMEM_SIGNAL_SET);
    CHECK_EQ(counters().contexts, 1);
}

void the_cpu_stores_to_a_poller() {
    const uint64_t kernels = counters().kernels;
    put_with_signal(poll_plain_memory, on_the_host(), SMALL, SHMEM_SIGNAL_SET);
    put_with_signal(poll_plain_memory, on_the_host(), LARGE, SHMEM_SIGNAL_SET);
    CHECK_EQ(shmem_uint64_g(&shared->signal, right), 1);
    CHECK_EQ(counters().kernels, kernels);
    CHECK(counters().cpu_mapped > 0);
}

// A second context may not touch the program's own allocations.
void a_poller_waits_for_the_programs_own_memory() {
    CUdeviceptr own;
    cuMemAlloc(&own, SMALL);
    put_with_signal(poll_plain_memory, reinterpret_cast<char *>(own), SMALL, SHMEM_SIGNAL_SET);
}

// Lazy loading holds the lock that the growth needs.
void the_heap_cannot_grow() {
    reset();
    while_blocked(wait_in_the_library, [] { allocate(40 * MIB); });
}

void the_host_heap_cannot_be_pinned() {
    reset();
    while_blocked(wait_in_the_library, [] { shmem_malloc(MIB); });
}

// The kernel waits only once the driver has been asked to unpin, which then holds up a launch.
void a_launch_follows_a_destruction() {
    reset();
    shmemx_space_t space;
    CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, MIB, SHMEMX_SPACE_HOST, &space), 0);
    const uint64_t locked = counters().locked;
    while_blocked(
        [=] {
            while (counters().locked == locked) nap(100);
            wait_in_the_library();
        },
        [=] {
            shmemx_space_destroy(space);
            std::puts("destroyed"), std::fflush(stdout);
            on_gpu([] {});
        });
}

}  // namespace

int main(int argc, char **argv) {
    const std::map<std::string, std::function<void()>> cases = {
        {"waiter",
         [] {
             RUN(the_hosts_puts_reach_a_waiter);
             RUN(the_hosts_gets_and_atomics_pass_a_waiter);
             RUN(kernels_exchange_by_themselves);
             RUN(a_reduction_passes_a_waiter);
             RUN(allocations_and_teams_pass_a_waiter);
             RUN(host_spaces_are_destroyed_beside_a_waiter);
         }},
        {"growth", [] { RUN(the_heap_grows_past_a_waiter); }},
        {"poller", [] { RUN(a_second_context_reaches_a_poller); }},
        {"mapped", [] { RUN(the_cpu_stores_to_a_poller); }},
        {"own-memory", [] { RUN(a_poller_waits_for_the_programs_own_memory); }},
        {"no-pinning", [] { RUN(the_host_heap_cannot_be_pinned); }},
        {"no-launch", [] { RUN(a_launch_follows_a_destruction); }},
        {"no-growth", [] { RUN(the_heap_cannot_grow); }},
    };
    hazard = argv[1];
    start();
    symheap::detail::state_pointer = symheap_device_attach_cuda(symheap::detail::ABI_VERSION);
    shared = reinterpret_cast<Shared *>(allocate(sizeof *shared));
    for (int next = 2; next < argc; ++next) cases.at(argv[next])();
    const test_cuda_counters_t total = counters();
    CHECK(hazard != "full-chip" || total.held_back > 0 || total.cpu_mapped > 0);
    return finish();
}
