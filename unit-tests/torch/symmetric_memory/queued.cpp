// The barrier and the signals as CUDA tensors use them: queued, with no wait by the host.
#include <cstdio>
#include <numeric>
#include <symheap/stream.hpp>

#include "../../../python/symheap/torch/symmetric_memory_signals.hpp"

using symheap::symmetric_memory::Layout;
using symheap::symmetric_memory::Signals;

constexpr long STEPS = 400;

int main() {
    shmem_init();
    const int me = shmem_my_pe(), npes = shmem_n_pes();
    const int right = (me + 1) % npes, left = (me + npes - 1) % npes;
    const Layout layout{9216, size_t(npes)};
    char *const memory = static_cast<char *>(shmem_calloc(layout.bytes(), 1));
    long *const cell = static_cast<long *>(shmem_calloc(1 + STEPS, sizeof(long)));
    long *const seen = cell + 1;
    std::vector<int> pes(npes);
    std::iota(pes.begin(), pes.end(), 0);
    Signals signals(memory, layout, pes, me);

    symheap::host_stream stream;
    const auto calls = symheap::on(stream);
    for (long step = 0; step < STEPS; step += 2) {
        calls.p(cell, step, right);
        signals.put_signal(calls, right, 0);
        signals.wait_signal(calls, left, 0);
        calls.get(&seen[step], cell, 1, me);
        signals.barrier(calls, 0);
        calls.p(cell, step + 1, left);
        signals.barrier(calls, 1);
        calls.get(&seen[step + 1], cell, 1, me);
        signals.barrier(calls, 0);
    }
    stream.wait();
    shmem_barrier_all();

    // Each step saw its own value, and no signal is left over.
    long faults = std::count_if(memory, memory + layout.bytes(), [](char byte) { return byte; });
    for (long step = 0; step < STEPS; step++) faults += seen[step] != step;
    std::printf("PE %d: %ld faults\n", me, faults);
    shmem_finalize();
    return faults != 0;
}
