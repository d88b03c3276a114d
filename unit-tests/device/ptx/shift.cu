// The kernel whose registers are counted. Nothing about its arguments is known when it is compiled.
#include <symheap/device.hpp>

__global__ void shift(float *halo, const float *edge, size_t count, uint64_t *arrived,
                      uint64_t step, int sig_op, int pe) {
    const auto block = cooperative_groups::this_thread_block();
    symheap::put_signal(halo, edge, count, arrived, step, sig_op, pe, block);
    symheap::signal_wait_until(arrived, SHMEM_CMP_GE, step, block);
}
