// What the cases of the device suite share. The suite is one source for every platform.
#pragma once

#include <shmem.h>
#include <shmemx.h>

#include <string>
#include <vector>

#include "device.hpp"

#if defined(__CUDACC__) || defined(__HIP__)
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

// Enough threads for a group to share work unevenly. On a GPU, more than one warp.
constexpr unsigned GROUP_THREADS = launch::THREADS == 1 ? 3 : launch::THREADS;

// Where kernels record the line of a check that failed.
struct Verdict {
    int *line;
};

#define KERNEL_CHECK(condition) \
    if (!(condition)) *verdict.line = __LINE__

#define CHECK(condition) suite.check(condition, #condition, __FILE__, __LINE__)

// The data that `pe` offers in the case numbered `seed`. It does not repeat at any chunk size.
ANYWHERE inline char pattern(int pe, unsigned seed, size_t i) {
    return char(1 + (i + i / 509 + unsigned(pe) * 37 + seed * 11) % 113);
}

enum Width { THREAD, WARP, BLOCK };

// The kernel that calls `body.run(members, group...)` at one width, with no group for a thread.
template <Width width, class Body>
struct At {
    Body body;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        using symheap::detail::members_of;
        if constexpr (width == THREAD) {
            body.run(symheap::detail::Alone{});
        } else if constexpr (width == BLOCK) {
            body.run(members_of(item.group()), item.group());
        } else if (item.thread < members_of(item.warp()).size()) {
            body.run(members_of(item.warp()), item.warp());
        }
    }
};

// Operations that a case expects of this PE. Those by fabric go by ring first.
struct Routes {
    uint64_t direct = 0, ring = 0;
    bool fabric = false;
};

class Suite {
public:
    Device device;
    const int me = shmem_my_pe(), pes = shmem_n_pes();
    const int right = (me + 1) % pes, left = (me + pes - 1) % pes;
    const Verdict verdict{static_cast<int *>(device.allocate(sizeof(int)))};
    // Whether kernels' atomics on this PE and on its neighbours are direct.
    bool own_atomics = true, neighbour_atomics = true;
    // Whether kernels reach the heap only by ring.
    bool unreachable = false;
    const bool gpu_heap;
    const symheap::detail::Wait *waits = nullptr;
    const symheap::detail::PollLog *polls = nullptr;
    // Names the case in a failure.
    std::string context;

    Suite(bool in_gpu_heap, bool on_test_cuda) : device(on_test_cuda), gpu_heap(in_gpu_heap) {
        *verdict.line = 0;
    }

    // Symmetric data. It may be in a GPU, so the host touches it only by `read` and `write`.
    template <class T>
    T *zeroed(size_t count) const {
        const long hints = gpu_heap ? SHMEMX_MALLOC_DEVICE : 0;
        T *start = static_cast<T *>(shmem_malloc_with_hints(count * sizeof(T), hints));
        check(start, "the allocation", __FILE__, __LINE__);
        write(reinterpret_cast<char *>(start), std::vector<char>(count * sizeof(T)));
        shmem_barrier_all();
        return start;
    }

    template <class T>
    void write(T *dest, const std::vector<T> &values) const {
        shmem_putmem(dest, values.data(), values.size() * sizeof(T), me);
        shmem_quiet();
    }

    template <class T>
    std::vector<T> read(const T *source, size_t count) const {
        std::vector<T> values(count);
        shmem_getmem(values.data(), source, count * sizeof(T), me);
        return values;
    }

    template <class T>
    void write_one(T *dest, T value) const {
        write(dest, std::vector<T>(1, value));
    }

    template <class T>
    T read_one(const T *source) const {
        return read(source, 1)[0];
    }

    template <class Body>
    void run(Width width, const Body &body) {
        if (width == THREAD) device.run(1, 1, At<THREAD, Body>{body});
        if (width == WARP) device.run(1, GROUP_THREADS, At<WARP, Body>{body});
        if (width == BLOCK) device.run(1, GROUP_THREADS, At<BLOCK, Body>{body});
    }

    bool is_near(int pe) const;
    void check(bool ok, const char *what, const char *file, int line) const;

    // What `count` transfers to `pe` add up to, if by ring they would be `entries`.
    Routes transfers(int pe, uint64_t count, uint64_t entries) const {
        if (is_near(pe) && !unreachable) return {count, 0, false};
        return {0, entries, !is_near(pe) && entries != 0};
    }

    Routes atomics(int pe, uint64_t count) const {
        const bool native = pe == me ? own_atomics : neighbour_atomics;
        return is_near(pe) && !native ? Routes{0, count, false} : transfers(pe, count, count);
    }

    // Runs `work` on every PE between barriers, then checks its kernels' verdict and its routes.
    template <class Work>
    void expect(Routes routes, Work work) {
        const shmemx_stats_t before = settle();
        work();
        compare(before, settle(), routes);
    }

    // Likewise, where the number of operations depends on timing or on an algorithm. Only a job of
    // several nodes, or one without direct atomics, may use the rings.
    template <class Work>
    void expect_any(Work work) {
        const shmemx_stats_t before = settle();
        work();
        const shmemx_stats_t after = settle();
        check_verdict();
        if (is_near(0) && is_near(pes - 1) && own_atomics && neighbour_atomics && !unreachable) {
            check(after.ring == before.ring, "no ring on one node", __FILE__, __LINE__);
        }
    }

private:
    void check_verdict() const;
    shmemx_stats_t settle() const;
    void compare(const shmemx_stats_t &before, const shmemx_stats_t &after, Routes routes) const;
};

inline Routes operator+(Routes a, Routes b) {
    return {a.direct + b.direct, a.ring + b.ring, a.fabric || b.fabric};
}

void test_transfers(Suite &suite);
void test_huge_put(Suite &suite);
void test_words(Suite &suite);
void test_atomics(Suite &suite);
void test_crowds(Suite &suite);
void test_ordering(Suite &suite);
void test_waits(Suite &suite);
void test_contexts(Suite &suite);
void test_collectives(Suite &suite);
void test_spaces(Suite &suite);
// Learns how kernels reach the heap. It can first send atomics by ring, as on a GPU without native
// host atomics, or everything, as on one that cannot reach host memory.
void configure(Suite &suite, bool ring_atomics, bool unreachable);
// These should end the job.
void misuse_in_kernel(Suite &suite, const std::string &name);
void call_detached();
