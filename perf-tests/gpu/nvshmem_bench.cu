// The lines of heap_lines.hpp through NVSHMEM's API, as one PE. gpu-check/nvshmem.sh runs it on
// NVSHMEM and on symheap.
#include <nvshmem.h>
#include <nvshmemx.h>

#include <cstdlib>

#include "heap_lines.hpp"

struct Item {
    unsigned block, blocks;
};

template <class Kernel>
__global__ void enter(Kernel kernel) {
    kernel(Item{blockIdx.x, gridDim.x});
}

struct Nvshmem {
    __device__ static uint64_t fetch_add(uint64_t *word, uint64_t value, int pe) {
        return nvshmem_uint64_atomic_fetch_add(word, value, pe);
    }

    __device__ static void put(Item, uint64_t *dest, const uint64_t *source, size_t count, int pe) {
        nvshmemx_uint64_put_nbi_block(dest, source, count, pe);
    }

    __device__ static void put_signal(Item, uint64_t *dest, const uint64_t *source, size_t count,
                                      uint64_t *signal, uint64_t value, int pe) {
        nvshmemx_uint64_put_signal_nbi_block(dest, source, count, signal, value, NVSHMEM_SIGNAL_SET,
                                             pe);
    }

    __device__ static void quiet(Item) {
        __syncthreads();
        if (threadIdx.x == 0) nvshmem_quiet();
        __syncthreads();
    }

    template <class Kernel>
    static void run(unsigned blocks, unsigned threads, Kernel kernel) {
        enter<<<blocks, threads>>>(kernel);
        finish(cudaGetLastError());
    }

    static void write(uint64_t *dest, const uint64_t *source, size_t count, int pe) {
        finish(cudaMemcpy(mapped(dest, pe), source, count * 8, cudaMemcpyHostToDevice));
    }

    static void read(uint64_t *dest, const uint64_t *source, size_t count, int pe) {
        finish(cudaMemcpy(dest, mapped(source, pe), count * 8, cudaMemcpyDeviceToHost));
    }

    static uint64_t *mapped(const uint64_t *address, int pe) {
        void *there = nvshmem_ptr(address, pe);
        if (!there) fail("the target is not mapped");
        return static_cast<uint64_t *>(there);
    }

    static void copy(uint64_t *dest, const uint64_t *source, size_t count) {
        finish(cudaMemcpy(dest, source, count * 8, cudaMemcpyDeviceToDevice));
    }

    static void complete() { nvshmem_quiet(); }

    // NVSHMEM has no counters, but `mapped` has checked that it can load and store there.
    template <class Work>
    static std::string route(Work work) {
        work();
        return "mapped";
    }

    static void fail(const char *why) {
        std::fprintf(stderr, "nvshmem_bench: %s\n", why);
        std::exit(1);
    }

    static void finish(cudaError_t status) {
        if (status == cudaSuccess) status = cudaDeviceSynchronize();
        if (status != cudaSuccess) fail(cudaGetErrorString(status));
    }
};

int main() {
    // With a GPU chosen first, nvshmem_init also sets up what kernels need.
    Nvshmem::finish(cudaSetDevice(0));
    nvshmem_init();
    if (nvshmem_n_pes() != 1) Nvshmem::fail("run it as one PE");
    auto *buffers = static_cast<Buffers *>(nvshmem_malloc(sizeof(Buffers)));
    if (!buffers) Nvshmem::fail("no room for the buffers");
    std::printf("nvshmem_bench: PE 0 to PE 0, %s\n", NVSHMEM_VENDOR_STRING);
    Nvshmem library;
    HeapLines<Nvshmem>(library, buffers, 0).run();
    std::printf("verified\n");
    nvshmem_free(buffers);
    nvshmem_finalize();
}
