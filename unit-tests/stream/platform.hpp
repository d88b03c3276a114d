// One face for every platform's stream. With DRIVER_API, a plain C++ compiler builds it for CUDA.
//
// A kernel is a struct with `SYMHEAP_DEVICE void operator()(group, block, blocks) const`. Plain
// memory is not symmetric, and both the host and kernels can touch it.
#pragma once

#include <shmemx.h>

#include <cstdio>
#include <cstdlib>
#include <symheap/stream.hpp>

#ifdef DRIVER_API
#include <cuda.h>
#endif

#define CHECK(condition) ((condition) ? void() : fail(__FILE__, __LINE__, #condition))

inline const char *running = "main";

[[noreturn]] inline void fail(const char *file, int line, const char *what) {
    std::fprintf(stderr, "%s:%d: %s: failed: %s\n", file, line, running, what);
    std::_Exit(99);
}

#if defined(__CUDACC__) || defined(__HIP__)

#ifdef __HIP__
#define GPU(name) hip##name
#define allocate_pinned hipHostMalloc
#define free_pinned hipHostFree
#else
#define GPU(name) cuda##name
#define allocate_pinned cudaMallocHost
#define free_pinned cudaFreeHost
#define HAS_GRAPHS
#endif

constexpr unsigned THREADS = 64;

template <class Kernel>
__global__ void enter(Kernel kernel) {
    kernel(cooperative_groups::this_thread_block(), blockIdx.x, gridDim.x);
}

inline void attach() {
    int gpus = 0;
    if (!GPU(GetDeviceCount)(&gpus) && gpus > 0) CHECK(!GPU(SetDevice)(shmem_my_pe() % gpus));
    symheap::attach();
}

struct Stream {
    GPU(Stream_t) native;

    Stream() { CHECK(!GPU(StreamCreateWithFlags)(&native, GPU(StreamNonBlocking))); }
    ~Stream() { CHECK(!GPU(StreamDestroy)(native)); }
    void wait() { CHECK(!GPU(StreamSynchronize)(native)); }

    void *allocate_plain(size_t bytes) {
        void *start;
        CHECK(!allocate_pinned(&start, bytes));
        return start;
    }

    void free_plain(void *start) { CHECK(!free_pinned(start)); }

    template <class Kernel>
    unsigned largest(Kernel, unsigned threads) {
        return symheap::largest_grid(native, enter<Kernel>, threads);
    }

    template <class Kernel>
    bool launch(Kernel kernel, unsigned blocks, unsigned threads) {
        return !symheap::collective_launch(native, enter<Kernel>, blocks, threads, 0, kernel);
    }

#ifdef HAS_GRAPHS
    // Captures what `queue` queues, and returns a function that runs it some number of times.
    template <class Queue>
    auto capture(Queue queue) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(!cudaStreamBeginCapture(native, cudaStreamCaptureModeGlobal));
        queue();
        CHECK(!cudaStreamEndCapture(native, &graph));
        CHECK(!cudaGraphInstantiate(&executable, graph, 0));
        return [=](int times) {
            while (times--) CHECK(!cudaGraphLaunch(executable, native));
            wait();
            CHECK(!cudaGraphExecDestroy(executable) && !cudaGraphDestroy(graph));
        };
    }
#endif
};

#elif defined(SYCL_LANGUAGE_VERSION)

constexpr unsigned THREADS = 4;

template <class Kernel>
struct Enter {
    Kernel kernel;

    void operator()(sycl::nd_item<1> item) const {
        kernel(item.get_group(), unsigned(item.get_group(0)), unsigned(item.get_group_range(0)));
    }
};

// Only this queue is attached by name. The others rely on symheap::on.
inline void attach() { symheap::attach(sycl::queue()); }

struct Stream {
    sycl::queue native{sycl::property::queue::in_order()};

    void wait() { native.wait(); }
    void *allocate_plain(size_t bytes) { return sycl::malloc_host(bytes, native); }
    void free_plain(void *start) { sycl::free(start, native); }

    template <class Kernel>
    unsigned largest(Kernel kernel, unsigned threads) {
        return unsigned(symheap::largest_grid(native, Enter<Kernel>{kernel}, threads));
    }

    template <class Kernel>
    bool launch(Kernel kernel, unsigned blocks, unsigned threads) {
        try {
            symheap::collective_launch(native, Enter<Kernel>{kernel}, blocks, threads);
            return true;
        } catch (const sycl::exception &error) {
            CHECK(error.code() == sycl::errc::nd_range);
            return false;
        }
    }
};

#elif defined(DRIVER_API)

#define HAS_GRAPHS

// With nothing attached, this attaches CUDA.
inline void attach() { shmem_free(shmem_malloc_with_hints(1, SHMEMX_MALLOC_DEVICE)); }

struct Stream {
    CUstream native;

    Stream() { CHECK(!cuStreamCreate(&native, CU_STREAM_NON_BLOCKING)); }
    ~Stream() { CHECK(!cuStreamDestroy(native)); }
    void wait() { CHECK(!cuStreamSynchronize(native)); }

    void *allocate_plain(size_t bytes) {
        void *start;
        CHECK(!cuMemHostAlloc(&start, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
        return start;
    }

    void free_plain(void *start) { CHECK(!cuMemFreeHost(start)); }

    template <class Queue>
    auto capture(Queue queue) {
        CUgraph graph;
        CUgraphExec executable;
        CHECK(!cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_GLOBAL));
        queue();
        CHECK(!cuStreamEndCapture(native, &graph));
        CHECK(!cuGraphInstantiate(&executable, graph, 0));
        return [=](int times) {
            while (times--) CHECK(!cuGraphLaunch(executable, native));
            wait();
            CHECK(!cuGraphExecDestroy(executable) && !cuGraphDestroy(graph));
        };
    }
};

#else

#define HAS_JOBS

constexpr unsigned THREADS = 3;

inline void attach() { symheap::attach(); }

struct Stream {
    symheap::host_stream native;

    void wait() { native.wait(); }
    void *allocate_plain(size_t bytes) { return std::malloc(bytes); }
    void free_plain(void *start) { std::free(start); }

    template <class Kernel>
    unsigned largest(Kernel kernel, unsigned threads) {
        return symheap::largest_grid(native, kernel, threads);
    }

    template <class Kernel>
    bool launch(Kernel kernel, unsigned blocks, unsigned threads) {
        return symheap::collective_launch(native, kernel, blocks, threads) == 0;
    }
};

#endif
