// The Level Zero back end, through the real loader and its validation layer, on the test driver.
// The argument chooses what the driver is like, or a way to fail.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>
#include <symheap/device.hpp>
#include <vector>

#include "../../harness.h"
#include "queue.hpp"

using test_driver::counts;
using test_driver::options;

namespace {

constexpr unsigned PEER_ATOMICS = ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS;

TestQueue *queue;

template <class T>
T *on_gpu(size_t count) {
    void *block = shmem_malloc_with_hints(count * sizeof(T), SHMEMX_MALLOC_DEVICE);
    CHECK(block);
    return static_cast<T *>(block);
}

void run_kernel(std::function<void()> kernel) {
    TestQueue::launch(kernel);
    TestQueue::wait();
}

// The test driver itself would take this alignment.
void the_validation_layer_is_on() {
    const ze_host_mem_alloc_desc_t kind = {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, nullptr, 0};
    void *start;
    CHECK_EQ(zeMemAllocHost(queue->context, &kind, 64, 3, &start),
             ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
}

void the_cpu_cannot_touch_the_heap() {
    char *block = on_gpu<char>(1);
    TestQueue::wait();
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    CHECK(write(ends[1], block, 1) == -1 && errno == EFAULT);
    close(ends[0]);
    close(ends[1]);
    shmem_free(block);
}

void the_heap_is_one_allocation_that_neighbours_open() {
    const long allocations = counts.device_allocations;
    // It reaches into a second piece.
    const size_t size = 33 * MIB, tail = 2 * MIB;
    char *block = on_gpu<char>(size);
    std::vector<char> bytes(tail, 1);
    shmem_getmem(bytes.data(), block + size - tail, tail, right);
    CHECK(all_equal(bytes.data(), tail, 0));
    shmem_free(block);

    CHECK_EQ(counts.device_allocations, allocations);
    CHECK_EQ(counts.largest_allocation, (getenv("SHMEM_SYMMETRIC_SIZE") ? 128 : 256) * MIB);
    int neighbours = 0;
    for (int pe = 0; pe < npes; ++pe) neighbours += pe != me && is_near(pe);
    CHECK_EQ(counts.imports, neighbours);
    CHECK(!shmem_malloc_with_hints(counts.largest_allocation + 1, SHMEMX_MALLOC_DEVICE));
}

bool is_mapped() { return !getenv("SYMHEAP_GPU_MAPPING") && !options.has_pool; }

void the_cpu_stores_to_its_own_heap_if_it_can_map_it() {
    long *word = on_gpu<long>(1);
    const long launches = TestQueue::launches();
    const size_t copied = counts.copied;
    shmem_long_p(word, 7, me);
    CHECK_EQ(shmem_long_g(word, me), 7);
    CHECK_EQ(TestQueue::launches() - launches, is_mapped() ? 0 : 2);
    CHECK_EQ(counts.copied, copied);
    run_kernel([=] { CHECK_EQ(*word, 7); });
    shmem_free(word);
}

// With one engine, only the waiter or the CPU can bring the data and the signal.
void a_put_reaches_a_waiting_kernel() {
    const size_t size = 100 * KIB;
    char *block = on_gpu<char>(size);
    uint64_t *signal = on_gpu<uint64_t>(1);
    shmem_uint64_p(signal, 0, me);
    TestQueue::launch([=] {
        symheap::signal_wait_until(signal, SHMEM_CMP_EQ, 1);
        CHECK_FILLED(block, size, left);
    });
    shmem_barrier_all();
    std::vector<char> bytes(size);
    fill(bytes.data(), size, me);
    shmem_putmem_signal(block, bytes.data(), size, signal, 1, SHMEM_SIGNAL_ADD, right);
    TestQueue::wait();
    shmem_free(signal);
    shmem_free(block);
}

// Nothing can apply this atomic.
void leave_a_kernel_polling() {
    long *word = on_gpu<long>(1);
    shmem_long_p(word, 0, me);
    TestQueue::launch([=] {
        while (__atomic_load_n(word, __ATOMIC_RELAXED) == 0) nap(1000);
    });
    shmem_long_atomic_inc(word, me);
}

// Proves that kernels have made `count` operations since `before`, all directly or all by ring.
void check_kernel_route(shmemx_stats_t before, bool is_direct, uint64_t count) {
    const shmemx_stats_t after = stats();
    CHECK_EQ(after.ring - before.ring, is_direct ? 0 : count);
    if (is_direct) CHECK_EQ(after.direct - before.direct, count);
}

void kernels_reach_a_neighbours_gpu_heap_directly() {
    long *word = on_gpu<long>(1);
    const shmemx_stats_t before = stats();
    run_kernel([=] {
        symheap::p(word, 100 + me, right);
        symheap::wait_until(word, SHMEM_CMP_EQ, 100 + left);
    });
    shmem_quiet();
    check_kernel_route(before, is_near(right), 1);
    shmem_free(word);
}

void kernels_reach_host_spaces_by_ring_unless_the_gpu_can() {
    static long global;
    long *heap = static_cast<long *>(symmetric(sizeof *heap));
    for (const int pe : {me, right}) {
        const shmemx_stats_t before = stats();
        run_kernel([=] {
            symheap::p(heap, 10 + me, pe);
            symheap::p(&global, 20 + me, pe);
            symheap::quiet();
            CHECK_EQ(symheap::g(heap, pe), 10 + me);
        });
        check_kernel_route(before, options.system_access && is_near(pe), 3);
        shmem_barrier_all();
        CHECK_EQ(global, 20 + (pe == me ? me : left));
        shmem_barrier_all();
    }
    shmem_free(heap);
}

void kernels_move_arrays_between_the_two_heaps() {
    const size_t size = 100 * KIB;
    char *gpu = on_gpu<char>(2 * size), *host = static_cast<char *>(symmetric(size));
    run_kernel([=] {
        fill(gpu, size, me);
        symheap::put(host, gpu, size, right);
        symheap::barrier_all();
        symheap::get(gpu + size, host, size, me);
        CHECK_FILLED(gpu + size, size, left);
    });
    CHECK_FILLED(host, size, left);
    shmem_free(host);
    shmem_free(gpu);
}

void atomics_from_hosts_and_kernels_add_up() {
    const long rounds = 50;
    long *sum = on_gpu<long>(1);
    shmem_long_p(sum, 0, me);
    shmem_barrier_all();
    const shmemx_stats_t before = stats();
    run_kernel([=] { symheap::atomic_fetch_add(sum, 1, right); });
    check_kernel_route(before, is_near(right) && options.peer_access & PEER_ATOMICS, 1);

    TestQueue::launch([=] {
        for (long i = 0; i < rounds; ++i) symheap::atomic_fetch_add(sum, 1, right);
    });
    for (long i = 0; i < rounds; ++i) shmem_long_atomic_fetch_add(sum, 1, right);
    TestQueue::wait();
    shmem_barrier_all();
    CHECK_EQ(shmem_long_g(sum, me), 2 * rounds + 1);
    shmem_free(sum);
}

// The host space is older than the attach.
uint64_t *in_host_space;

uint64_t *create_space(int kind, shmemx_space_t *space) {
    CHECK_EQ(shmemx_space_create(SHMEM_TEAM_WORLD, 64, kind, space), 0);
    return static_cast<uint64_t *>(shmemx_space_malloc(*space, 64));
}

void kernels_reach_created_spaces() {
    shmemx_space_t space;
    uint64_t *gpu = create_space(SHMEMX_SPACE_DEVICE, &space), *host = in_host_space;
    for (uint64_t *word : {gpu, host}) {
        const shmemx_stats_t before = stats();
        run_kernel([=] { symheap::p(word, 10 + me, right), symheap::quiet(); });
        check_kernel_route(before, is_near(right) && (word == gpu || options.system_access), 1);
    }
    // The get's signal is the counter of a trigger, whose signal ends a neighbour's kernel.
    CHECK_EQ(shmemx_putmem_signal_when(gpu + 1, 1, gpu + 3, gpu + 2, 8, gpu + 4, 1, SHMEM_SIGNAL_SET,
                                       right), 0);
    shmem_barrier_all();
    run_kernel([=] {
        CHECK_EQ(*gpu, 10 + left);
        symheap::get_signal_nbi(gpu + 2, host, 1, gpu + 1, 1, SHMEM_SIGNAL_ADD, right);
        symheap::signal_wait_until(gpu + 4, SHMEM_CMP_EQ, 1);
        CHECK_EQ(gpu[3], 10 + left);
    });
    shmemx_space_destroy(space);
}

// The kernel's last act comes after finalize has begun, and needs the heap and the proxy.
void leave_a_kernel_running() {
    long *word = on_gpu<long>(1);
    shmem_long_p(word, 0, me);
    shmem_barrier_all();
    TestQueue::launch([=] {
        nap(20000);
        symheap::p(word, 1, right);
        symheap::wait_until(word, SHMEM_CMP_EQ, 1);
    });
}

void configure(const std::string &mode) {
    if (mode == "newer") {
        options.handles_name_processes = true;
        options.system_access = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT;
    }
    if (mode == "no-peer-access") options.peer_access = 0;
    if (mode == "no-peer-atomics") options.peer_access = ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS;
    if (mode == "pool") options.has_pool = true;
    if (mode == "one-engine" || mode == "poller") TestQueue::set_fault(TestQueue::Fault::one_engine);
    if (mode == "old-driver" && me == 1) options.version = ZE_API_VERSION_1_2;
    if (mode == "no-room" && me == 1) options.free_bytes = 64 * MIB;
}

}  // namespace

int main(int argc, char **argv) {
    const std::string mode = argc > 1 ? argv[1] : "";
    start();
    configure(mode);
    const bool has_two_gpus = mode == "two-gpus" || mode.rfind("no-peer", 0) == 0;
    queue = new TestQueue(has_two_gpus ? me % 2 : 0);
    // Behind new_loader.c, this program's own calls go straight to the driver.
    if (mode != "deadlock") RUN(the_validation_layer_is_on);
    shmemx_space_t early;
    in_host_space = create_space(SHMEMX_SPACE_HOST, &early);
    queue->attach();
    // Only the first is collective.
    if (me == 0) queue->attach();
    if (mode == "second-context" && me == 1) TestQueue(0).attach();
    if (mode == "lost" && me == 1) TestQueue::set_fault(TestQueue::Fault::lost);
    if (mode == "poller") leave_a_kernel_polling();
    if (mode == "deadlock") shmem_wait_until(in_host_space, SHMEM_CMP_EQ, 1);

    RUN(the_cpu_stores_to_its_own_heap_if_it_can_map_it);
    RUN(a_put_reaches_a_waiting_kernel);
    RUN(the_cpu_cannot_touch_the_heap);
    RUN(the_heap_is_one_allocation_that_neighbours_open);
    RUN(kernels_reach_a_neighbours_gpu_heap_directly);
    RUN(kernels_reach_host_spaces_by_ring_unless_the_gpu_can);
    RUN(kernels_move_arrays_between_the_two_heaps);
    RUN(atomics_from_hosts_and_kernels_add_up);
    RUN(kernels_reach_created_spaces);
    leave_a_kernel_running();
    const int status = finish();
    queue->check_released();
    return status;
}
