// What the parts of the NVSHMEM test share. A file includes <nvshmem.h> first, in its own way.
#pragma once

#include <initializer_list>
#include <vector>

#include "../../harness.h"

// Zeroed symmetric memory on the GPU, which the host reads and writes through the driver.
template <class T>
class Array {
public:
    explicit Array(size_t count) : start_(static_cast<T *>(nvshmem_calloc(count, sizeof(T)))) {
        CHECK(start_);
    }
    Array(const Array &) = delete;
    ~Array() { nvshmem_free(start_); }

    operator T *() const { return start_; }

    T at(size_t index) const {
        T value;
        CHECK(!cuMemcpy(CUdeviceptr(&value), CUdeviceptr(start_ + index), sizeof value));
        return value;
    }

    std::vector<T> first(size_t count) const {
        std::vector<T> values(count);
        CHECK(!cuMemcpy(CUdeviceptr(values.data()), CUdeviceptr(start_), count * sizeof(T)));
        return values;
    }

    // Collective.
    template <class Value>
    void fill(size_t count, Value value) {
        std::vector<T> values;
        for (size_t i = 0; i < count; ++i) values.push_back(T(value(int(i))));
        shmem_barrier_all();
        shmem_putmem(start_, values.data(), count * sizeof(T), me);
        shmem_barrier_all();
    }

private:
    T *start_;
};

// NVSHMEM numbers its comparisons in another order. Whether each holds between 5 and a value.
struct Comparison {
    int cmp;
    bool with_4, with_5, with_6;
};
constexpr Comparison COMPARISONS[] = {{NVSHMEM_CMP_EQ, 0, 1, 0}, {NVSHMEM_CMP_NE, 1, 0, 1},
                                      {NVSHMEM_CMP_GT, 1, 0, 0}, {NVSHMEM_CMP_LE, 0, 1, 1},
                                      {NVSHMEM_CMP_LT, 0, 0, 1}, {NVSHMEM_CMP_GE, 1, 1, 0}};

// `call(dest, source, count)` does a sum's reduce-scatter of ints over the world, and waits.
template <class Call>
void check_reduce_scatter(Call call) {
    // Between nodes, only the last is too long to be sent eagerly.
    for (const size_t count : {0, 3, 6001, 33001}) {
        for (const bool in_place : {false, true}) {
            Array<int> source(count * npes + 1), apart(count + 1);
            const Array<int> &dest = in_place ? source : apart;
            source.fill(count * npes, [](int i) { return 7 * i + me; });
            call(dest, source, count);
            const auto sums = dest.first(count + 1);
            for (size_t i = 0; i < count; ++i) {
                CHECK_EQ(sums[i], 7 * (me * count + i) * npes + npes * (npes - 1) / 2);
            }
            CHECK(in_place || sums[count] == 0);
        }
    }
}

void kernels();
void newer_calls();
void misuse_in_kernel(const char *what);

// What runtime.cpp, the stand-in for the CUDA runtime, has seen.
extern int pinned_buffers;
extern unsigned launched_blocks;
