// What is particular to the CUDA back end, and proofs that the test libcuda catches what it should.
// With no argument it runs the cases that pass; the argument names any other.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>
#include <symheap/stream/command.hpp>
#include <thread>
#include <utility>

#include "cuda_support.hpp"

using symheap::detail::ABI_VERSION;
using symheap::detail::State;

extern "C" {
void symheap_device_register_cuda(uint32_t abi, int toolkit, const char *(*locate)(void **));
void symheap_device_unregister_cuda(const char *(*locate)(void **));
void symheap_device_launch_cuda(const char *routine, const char *kernel, const void *argument,
                                size_t argument_bytes, unsigned blocks, unsigned threads,
                                void *stream);
}

namespace {

void choose_gpu(CUdevice device) {
    CUcontext context;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, device);
    cuCtxSetCurrent(context);
}

CUdevice current_gpu() {
    CUdevice device;
    cuCtxGetDevice(&device);
    return device;
}

// Stands for a translation unit that nvcc has compiled.
template <int>
struct Module {
    static inline CUdeviceptr pointer;

    static const char *locate(void **address) {
        if (!pointer) cuMemAlloc(&pointer, sizeof(State));
        *address = reinterpret_cast<void *>(pointer);
        return nullptr;
    }

    static State state() { return read(reinterpret_cast<const State *>(pointer)); }
    static void load(uint32_t abi = ABI_VERSION) {
        symheap_device_register_cuda(abi, 12000, locate);
    }

    static void unload() {
        symheap_device_unregister_cuda(locate);
        if (pointer) cuMemFree(std::exchange(pointer, 0));
    }
};

void an_allocation_attaches_every_module() {
    Module<0>::load();
    Module<1>::load();
    Module<1>::unload();
    shmem_free(allocate());
    CHECK_EQ(current_gpu(), me % 2);
    const State state = Module<0>::state();
    CHECK(state.attached && int(state.me) == me);
    CHECK(!Module<1>::pointer);

    // A library that is loaded later needs only its own PE.
    if (me == 0) {
        Module<1>::load();
        // Kernels of the first may be running, so its constants are left alone.
        cuMemcpy(Module<0>::pointer + offsetof(State, me), CUdeviceptr(&npes), sizeof npes);
        CHECK(read(symheap_device_attach_cuda(ABI_VERSION)).counters == state.counters);
        CHECK(Module<1>::state().attached && Module<1>::state().counters == state.counters);
        CHECK_EQ(Module<0>::state().me, npes);
        Module<1>::unload();
    }
    Module<0>::unload();
}

void a_module_follows_finalize_and_init() {
    Module<0>::load();
    symheap_device_attach_cuda(ABI_VERSION);
    shmem_finalize();
    CHECK(!Module<0>::state().attached);
    shmem_init();
    const State state = read(symheap_device_attach_cuda(ABI_VERSION)), copy = Module<0>::state();
    CHECK(copy.attached && std::memcmp(&copy, &state, sizeof state) == 0);
    Module<0>::unload();
}

void neighbours_map_each_piece() {
    int neighbours = -1;
    for (int pe = 0; pe < npes; ++pe) neighbours += is_near(pe);
    // Most of this is the reductions' scratch.
    constexpr size_t TABLES = 6 * MIB;
    CHECK_EQ(counters().created, TABLES + 32 * MIB);
    shmem_free(allocate(40 * MIB));
    CHECK_EQ(counters().created, TABLES + 64 * MIB);
    CHECK_EQ(counters().imported, neighbours * 64 * MIB);
}

bool faults(volatile long *word, bool write) {
    static sigjmp_buf back;
    const auto before = signal(SIGSEGV, [](int) { siglongjmp(back, 1); });
    const bool faulted = sigsetjmp(back, 1) != 0;
    if (!faulted) write ? void(*word = 1) : void(+*word);
    signal(SIGSEGV, before);
    return faulted;
}

void the_cpu_faults_where_kernels_do_not() {
    long *const word = allocate(), on_stack = 0;
    CUdeviceptr own;
    cuMemAlloc(&own, sizeof(long));
    CHECK(!faults(&on_stack, true));
    // Without protection keys, even the end of a service kernel opens the memory.
    cuCtxSynchronize();
    for (void *address : {shmem_ptr(word, me), shmem_ptr(word, right), (void *)own}) {
        long *const device = static_cast<long *>(address);
        if (!device) continue;
        CHECK(faults(device, false) && faults(device, true));
        on_gpu([=] { *device = 7; });
        CHECK_EQ(read(device), 7);
        CHECK(faults(device, false));
    }
    cuMemFree(own);
    shmem_free(word);
}

void copies_wait_their_turn() {
    CUstream stream;
    CUdeviceptr words;
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuMemAlloc(&words, 2 * sizeof(long));
    long *const word = reinterpret_cast<long *>(words);
    on_gpu([=] { word[0] = 1, word[1] = 2; });
    static std::atomic<bool> go;
    test_cuda_launch(stream, [](void *) { while (!go) nap(50); }, nullptr);
    cuMemcpyDtoDAsync(words, words + sizeof(long), sizeof(long), stream);
    CHECK(cuStreamQuery(stream) == CUDA_ERROR_NOT_READY && read(word) == 1);
    go = true;
    cuStreamSynchronize(stream);
    CHECK_EQ(read(word), 2);
    cuMemFree(words);
    cuStreamDestroy(stream);
}

// A kernel adds to its own word until every PE's host has, so the two overlap.
void the_hosts_atomics_mix_with_a_kernels() {
    constexpr long TIMES = 50, HOSTS = 1L << 40;
    long *const word = allocate(), added = 0;
    on_gpu([=] { *word = 0; });
    shmem_barrier_all();
    const uint64_t kernels = counters().kernels;
    std::thread kernel([&] {
        on_gpu([&] {
            while (++added, __atomic_add_fetch(word, 1, __ATOMIC_RELAXED) < npes * TIMES * HOSTS) {
                if (added % 1024 == 0) nap(20);
            }
        });
    });
    for (int i = 0; i < npes * TIMES; ++i) shmem_long_atomic_fetch_add(word, HOSTS, i % npes);
    kernel.join();
    CHECK_EQ(read(word), npes * TIMES * HOSTS + added);
    CHECK(counters().kernels > kernels);
    shmem_free(word);
}

void a_capture_does_not_stop_the_engine() {
    long *const word = allocate();
    const symheap::detail::Command never_run{};
    CUstream stream;
    CUgraph graph;
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    symheap_device_launch_cuda("test", "symheap_word", &never_run, sizeof never_run, 1, 1, stream);
    shmem_long_p(word, 5, right);
    shmem_barrier_all();
    CHECK_EQ(shmem_long_atomic_fetch_inc(word, right), 5);
    shmem_barrier_all();
    cuStreamEndCapture(stream, &graph);
    CHECK_EQ(read(word), 6);
    cuGraphDestroy(graph);
    cuStreamDestroy(stream);
    shmem_free(word);
}

// On a GPU each poll takes a sleep and a trip to its cache, so 16 take some 5 us.
void a_short_wait_does_not_look_at_the_inbox() {
    using namespace symheap::detail;
    static Inbox inbox;
    static InboxProgress words;
    uint32_t word = 0;
    inbox.orders[0] = {address_of(&word), 1, 0, 0, sizeof word, OrderKind::Fill, 0, sizeof word, {}};
    inbox.published = 1;
    State state = read(symheap_device_attach_cuda(ABI_VERSION));
    state.inbox.shared = &inbox, state.inbox.progress = &words;
    int polls = 0;
    retry(state, [&] { return word == 1 || (++polls, false); });
    CHECK_EQ(polls, is_one_node() ? 64 : 16);
    CHECK(inbox.applied == 1 && inbox.by_waiter);
}

// With no atomics on the link, PE 0's go to PE 1's engine, which has its own GPU apply them.
void the_owner_applies_an_atomic(long *word) {
    on_gpu([=] { *word = 3; });
    shmem_barrier_all();
    const uint64_t kernels = counters().kernels;
    shmem_barrier_all();
    if (me == 0) {
        CHECK_EQ(shmem_long_atomic_compare_swap(word, 3, 4, 1), 3);
        CHECK_EQ(shmem_int_atomic_fetch_add(reinterpret_cast<int *>(word), 2, 1), 4);
        on_gpu([=] { CHECK_EQ(symheap::atomic_fetch_add(word, 1, 1), 6); });
    }
    shmem_barrier_all();
    CHECK_EQ(counters().kernels - kernels, me == 1 ? 3 : 0);
    CHECK_EQ(read(word), me == 1 ? 7 : 3);
}

void atomics_go_to_a_neighbours_engine() {
    symheap::detail::state_pointer = symheap_device_attach_cuda(ABI_VERSION);
    the_owner_applies_an_atomic(allocate());
    shmemx_space_t space;
    CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, 8, SHMEMX_SPACE_DEVICE, &space), 0);
    the_owner_applies_an_atomic(static_cast<long *>(shmemx_space_malloc(space, 8)));
    shmemx_space_destroy(space);
}

void a_source_may_be_on_another_gpu() {
    long *const word = allocate(), value = 11;
    CUdeviceptr other;
    choose_gpu(1);
    cuMemAlloc(&other, sizeof value);
    cuMemcpy(other, CUdeviceptr(&value), sizeof value);
    choose_gpu(0);
    for (int i = 0; i < 2; ++i) shmem_long_put(word, reinterpret_cast<long *>(other), 1, me);
    CHECK(counters().has_peer_access && read(word) == value);
    cuMemFree(other);
}

// Where the GPU's window on the bus is full, the inbox serves the rest of the heap.
void only_the_first_piece_is_mapped() {
    long *const first = allocate(40 * MIB), *const last = first + 5 * MIB - 1;
    for (long *word : {first, last}) {
        const uint64_t kernels = counters().kernels;
        shmem_long_p(word, 9, me);
        CHECK_EQ(shmem_long_g(word, me), 9);
        CHECK_EQ(counters().kernels - kernels, word == first ? 0 : 2);
        CHECK_EQ(read(word), 9);
    }
}

// The second is left for finalize, which must unpin it while it is still mapped.
void host_spaces_are_pinned_while_they_live() {
    for (const bool destroys : {true, false}) {
        shmemx_space_t space;
        CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, MIB, SHMEMX_SPACE_HOST, &space), 0);
        char *last = static_cast<char *>(shmemx_space_malloc(space, MIB)) + MIB - 1;
        void *theirs = shmem_ptr(last, right);
        if (destroys) shmemx_space_destroy(space);
        CHECK_EQ(is_pinned(last), !destroys);
        CHECK_EQ(is_pinned(theirs), !destroys && is_near(right));
    }
}

// One PE's GPU runs out, so all get null, and the others give back what they took.
void one_gpu_runs_out() {
    long *const kept = allocate(40 * MIB);
    CHECK(kept && !allocate(100 * MIB) && !shmem_realloc(kept, 200 * MIB));
    shmemx_space_t space;
    CHECK(shmemx_space_create(SHMEM_TEAM_WORLD, 100 * MIB, SHMEMX_SPACE_DEVICE, &space) != 0);
    long *const next = allocate(8 * MIB);
    CHECK(next);
    shmem_long_p(next, me, right);
    shmem_barrier_all();
    CHECK_EQ(read(next), left);
}

void misuse(const std::string &name) {
    if (name == "old-headers") Module<0>::load(ABI_VERSION - 1);
    if (name == "new-toolkit") {
        symheap_device_register_cuda(ABI_VERSION, 99010, [](void **) { return "it is too new"; });
    }
    if (name == "early-launch") symheap_device_launch_cuda("queue", "k", &me, 4, 1, 1, nullptr);
    symheap_device_attach_cuda(ABI_VERSION);
    if (name == "second-gpu") {
        choose_gpu(1 - current_gpu());
        symheap_device_attach_cuda(ABI_VERSION);
    }
    if (name == "unknown-kernel") {
        symheap_device_launch_cuda("queue", "symheap_word", &me, 4, 1, 1, nullptr);
    }
    if (name == "not-symmetric" || name == "leak") {
        CUdeviceptr own;
        cuMemAlloc(&own, sizeof(long));
        if (name != "leak") shmem_long_p(reinterpret_cast<long *>(own), 1, right);
    }
    if (name == "overrun") shmem_putmem(allocate(), std::calloc(1, MIB), MIB, right);
    if (name == "proxy-waits") {
        pthread_setname_np(pthread_self(), "symheap-proxy");
        cuCtxSynchronize();
    }
    if (name == "pageable") cuMemcpyHtoDAsync(CUdeviceptr(allocate()), &name, 8, nullptr);
    if (name == "no-context") std::thread(cuCtxSynchronize).join();
}

}  // namespace

int main(int argc, char **argv) {
    const std::string mode = argc > 1 ? argv[1] : "";
    start();
    if (mode.empty()) {
        RUN(an_allocation_attaches_every_module);
        RUN(neighbours_map_each_piece);
        RUN(the_cpu_faults_where_kernels_do_not);
        RUN(copies_wait_their_turn);
        RUN(the_hosts_atomics_mix_with_a_kernels);
        RUN(a_short_wait_does_not_look_at_the_inbox);
        RUN(host_spaces_are_pinned_while_they_live);
        RUN(a_capture_does_not_stop_the_engine);
        RUN(a_module_follows_finalize_and_init);
    } else if (mode == "chosen") {
        // Every PE is on the second GPU, so no link is needed.
        choose_gpu(1);
        CHECK(read(read(symheap_device_attach_cuda(ABI_VERSION)).table->spaces).neighbour_atomics);
        CHECK_EQ(current_gpu(), 1);
    } else if (mode == "forwarded") {
        RUN(atomics_go_to_a_neighbours_engine);
        RUN(the_hosts_atomics_mix_with_a_kernels);
    } else if (mode == "other-gpu") {
        RUN(a_source_may_be_on_another_gpu);
    } else if (mode == "small-bar") {
        RUN(only_the_first_piece_is_mapped);
    } else if (mode == "scarce") {
        RUN(one_gpu_runs_out);
    } else if (mode == "refused") {
        // The job goes on, on the host heap.
        CHECK(!allocate());
        shmem_free(symmetric(8));
    } else {
        misuse(mode);
    }
    return finish();
}
