// Kernels of one call each, whose PTX check.py reads.
#include <symheap/device.hpp>
#include <symheap/nvshmem/kernels.hpp>

using cooperative_groups::this_thread_block;
using namespace symheap::detail;

extern "C" {

__global__ void block_put(char *dest, const char *source, size_t count, int pe) {
    symheap::put(dest, source, count, pe, this_thread_block());
}

__global__ void warp_get(char *dest, const char *source, size_t count, int pe) {
    symheap::get(dest, source, count, pe, cooperative_groups::tiled_partition<32>(this_thread_block()));
}

__global__ void p_long(long *word, long value, int pe) { symheap::p(word, value, pe); }

__global__ void put_32(long *dest, const long *source, int pe) { symheap::put(dest, source, 4, pe); }

__global__ void add_long(long *word, int pe) { symheap::atomic_add(word, 1, pe); }

__global__ void g_long(const long *word, long *value, int pe) { *value = symheap::g(word, pe); }

__global__ void fetch_add_long(long *word, int pe) { *word = symheap::atomic_fetch_add(word, 1, pe); }

// These take the steps of the protocol singly, so that no wait's loop adds to their accesses.
__global__ void publish(const State *state, Entry entry) {
    Queue{*state, 0}.publish(0, entry, Order::release);
}

__global__ void fetch_from_cell(const State *state, Target target, unsigned *grant) {
    *grant = try_fill_cells(Queue{*state, 0}, target, {Op::Get, 8}, 0);
}

__global__ void position(const State *state, uint64_t *end) {
    *end = Queue{*state, 0}.has_completed(*end);
}

__global__ void ticket(uint64_t *counter) { counter[1] = take_ticket(counter, [] {}); }

__global__ void inbox(const State *state) { serve_inbox(state->inbox); }

__global__ void watch(int *word) { word[1] = int(condition_of(word, 1, nullptr, 0, 0).read(0)); }

__global__ void signal_set(uint64_t *word, int pe) { symheap::signal_set(word, 1, pe); }

__global__ void signal_add(uint64_t *word, int pe) { symheap::signal_add(word, 1, pe); }

__global__ void nvshmem_signal(uint64_t *word, int pe) {
    symheap::nvshmem::signal_in_kernel(word, 1, SHMEM_SIGNAL_SET, pe);
}

__global__ void fence() { symheap::fence(); }

__global__ void quiet() { symheap::quiet(); }
}
