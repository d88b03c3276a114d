// Runs one kernel source on CUDA, HIP, SYCL or host threads, whichever the compiler is for.
//
// A kernel is a struct of arguments with `SYMHEAP_DEVICE void operator()(const Item &) const`.
// Make a Device after shmem_init. `run` launches a kernel and waits for it. `allocate` gives memory
// that is not symmetric, for both the host and kernels.
#pragma once

#include <shmem.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <symheap/device.hpp>
#include <thread>
#include <vector>

namespace launch {

// Where a kernel's thread is in its grid. An Item adds `group()`, the whole block, and `warp()`.
struct Position {
    unsigned block, blocks, thread, threads;
};

#if defined(__HIP__)

constexpr const char *PLATFORM = "HIP";
constexpr unsigned THREADS = 128;

struct Item : Position {
    __device__ auto group() const { return cooperative_groups::this_thread_block(); }
    __device__ auto warp() const {
        return cooperative_groups::tiled_partition<__AMDGCN_WAVEFRONT_SIZE>(group());
    }
};

template <class Kernel>
__global__ void enter(Kernel kernel) {
    kernel(Item{{blockIdx.x, gridDim.x, threadIdx.x, blockDim.x}});
}

struct Grid {
    void attach() {
        // PEs take turns over the GPUs. If there are none, attach says so.
        int gpus = 0;
        if (hipGetDeviceCount(&gpus) == hipSuccess && gpus > 0)
            require(hipSetDevice(shmem_my_pe() % gpus));
        symheap::attach();
    }

    template <class Kernel>
    void run(unsigned blocks, unsigned threads, Kernel kernel) {
        enter<<<blocks, threads>>>(kernel);
        require(hipGetLastError());
        require(hipDeviceSynchronize());
    }

    void *allocate(size_t bytes) {
        void *start = nullptr;
        require(hipMallocManaged(&start, bytes));
        return start;
    }

    void release(void *start) { require(hipFree(start)); }

private:
    static void require(hipError_t status) {
        if (status == hipSuccess) return;
        std::fprintf(stderr, "HIP failed: %s\n", hipGetErrorString(status));
        std::exit(1);
    }
};

#elif defined(__CUDACC__)

constexpr const char *PLATFORM = "CUDA";
// A good number of threads for a block.
constexpr unsigned THREADS = 128;

struct Item : Position {
    __device__ auto group() const { return cooperative_groups::this_thread_block(); }
    __device__ auto warp() const { return cooperative_groups::tiled_partition<32>(group()); }
};

template <class Kernel>
__global__ void enter(Kernel kernel) {
    kernel(Item{{blockIdx.x, gridDim.x, threadIdx.x, blockDim.x}});
}

struct Grid {
    void attach() {
        // PEs take turns over the GPUs. If there are none, attach says so.
        int gpus = 0;
        if (cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0)
            cudaSetDevice(shmem_my_pe() % gpus);
        symheap::attach();
    }

    template <class Kernel>
    void run(unsigned blocks, unsigned threads, Kernel kernel) {
        enter<<<blocks, threads>>>(kernel);
        require(cudaGetLastError());
        require(cudaDeviceSynchronize());
    }

    void *allocate(size_t bytes) {
        void *start = nullptr;
        require(cudaMallocManaged(&start, bytes));
        return start;
    }

    void release(void *start) { require(cudaFree(start)); }

private:
    static void require(cudaError_t status) {
        if (status == cudaSuccess) return;
        std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
        std::exit(1);
    }
};

#elif defined(SYCL_LANGUAGE_VERSION)

constexpr const char *PLATFORM = "SYCL";
constexpr unsigned THREADS = 32;

struct Item : Position {
    sycl::nd_item<1> item;

    auto group() const { return item.get_group(); }
    auto warp() const { return item.get_sub_group(); }
};

struct Grid {
    sycl::queue queue;

    void attach() { symheap::attach(queue); }

    template <class Kernel>
    void run(unsigned blocks, unsigned threads, Kernel kernel) {
        const auto enter = [=](sycl::nd_item<1> item) {
            const Position at{unsigned(item.get_group(0)), blocks, unsigned(item.get_local_id(0)),
                              threads};
            kernel(Item{at, item});
        };
        queue.parallel_for(sycl::nd_range<1>(size_t{blocks} * threads, threads), enter).wait();
    }

    void *allocate(size_t bytes) { return sycl::malloc_shared(bytes, queue); }
    void release(void *start) { sycl::free(start, queue); }
};

#else

constexpr const char *PLATFORM = "host threads";
constexpr unsigned THREADS = 1;

struct Item : Position {
    symheap::host_block::group members;

    auto group() const { return members; }
    auto warp() const { return members; }
};

struct Grid {
    void attach() { symheap::attach(); }

    template <class Kernel>
    void run(unsigned blocks, unsigned threads, Kernel kernel) {
        std::deque<symheap::host_block> groups;
        std::vector<std::thread> running;
        for (unsigned block = 0; block < blocks; ++block) {
            symheap::host_block &group = groups.emplace_back(threads);
            for (unsigned thread = 0; thread < threads; ++thread) {
                const Item item{{block, blocks, thread, threads}, group.member(thread)};
                // The caller would only wait, so it takes the last thread's part.
                if (block + 1 == blocks && thread + 1 == threads) {
                    kernel(item);
                } else {
                    running.emplace_back(kernel, item);
                }
            }
        }
        for (std::thread &thread : running) thread.join();
    }

    void *allocate(size_t bytes) { return std::malloc(bytes); }
    void release(void *start) { std::free(start); }
};

#endif

// A Grid that is attached.
struct Device : Grid {
    Device() { attach(); }
};

}  // namespace launch
