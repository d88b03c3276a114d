// What the cases of the device suite share. The suite is one source for every platform.
#pragma once

#include <shmem.h>
#include <shmemx.h>

#include <string>

#include "../../examples/launch.hpp"

// Enough threads for a group to share work unevenly. On a GPU, more than one warp.
constexpr unsigned GROUP_THREADS = launch::THREADS == 1 ? 3 : launch::THREADS;

// Where kernels record the line of a check that failed. It is on the heap, which all can reach.
struct Verdict {
    int *line;
};

#define KERNEL_CHECK(condition) \
    if (!(condition)) *verdict.line = __LINE__

#define CHECK(condition) suite.check(condition, #condition, __FILE__, __LINE__)

// The data that `pe` offers in the case numbered `seed`. It does not repeat at any chunk size.
#ifdef __CUDACC__
__host__ __device__
#endif
    inline char pattern(int pe, unsigned seed, size_t i) {
    return char(1 + (i + i / 509 + unsigned(pe) * 37 + seed * 11) % 113);
}

// Operations that a case expects of this PE. Those by fabric go by ring first.
struct Routes {
    uint64_t direct = 0, ring = 0;
    bool fabric = false;
};

class Suite {
public:
    launch::Device device;
    const int me = shmem_my_pe(), pes = shmem_n_pes();
    const int right = (me + 1) % pes, left = (me + pes - 1) % pes;
    const Verdict verdict{zeroed<int>(1)};
    // Whether kernels' atomics on a mapped PE are direct.
    bool native_atomics = true;
    // Names the case in a failure.
    std::string context;

    template <class T>
    static T *zeroed(size_t count) {
        return static_cast<T *>(shmem_calloc(count, sizeof(T)));
    }

    bool is_near(int pe) const;
    void check(bool ok, const char *what, const char *file, int line) const;

    // What `count` transfers to `pe` add up to, if by ring they would be `entries`.
    Routes transfers(int pe, uint64_t count, uint64_t entries) const {
        return is_near(pe) ? Routes{count, 0, false} : Routes{0, entries, entries != 0};
    }

    Routes atomics(int pe, uint64_t count) const {
        return is_near(pe) && !native_atomics ? Routes{0, count, false}
                                              : transfers(pe, count, count);
    }

    // Runs `work` on every PE between barriers, then checks its kernels' verdict and its routes.
    template <class Work>
    void expect(Routes routes, Work work) {
        const shmemx_stats_t before = settle();
        work();
        compare(before, settle(), routes);
    }

private:
    shmemx_stats_t settle() const;
    void compare(const shmemx_stats_t &before, const shmemx_stats_t &after, Routes routes) const;
};

inline Routes operator+(Routes a, Routes b) {
    return {a.direct + b.direct, a.ring + b.ring, a.fabric || b.fabric};
}

void test_transfers(Suite &suite);
void test_huge_put(Suite &suite);
void test_words(Suite &suite);
void test_crowds(Suite &suite);
void test_ordering(Suite &suite);
// Sends atomics by ring, as on a GPU without native host atomics, or else learns what they do.
void configure_atomics(Suite &suite, bool by_ring);
// These should end the job.
void misuse_in_kernel(Suite &suite, const std::string &name);
void call_detached();
