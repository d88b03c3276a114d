// Instantiates the templates for kernels and streams with each kind of element, since a template
// warns only where it is used. It is only compiled.
#include <symheap/stream.hpp>
#ifdef SYCL_LANGUAGE_VERSION
#include <symheap/compat/ishmemx.h>
#endif

#include <type_traits>

extern int pe, *status;
extern size_t count, *indices;
extern uint64_t *word;
// GCC compares the parameters of a template's lambdas even with globals that are declared later.
extern int bytes, cells, first, me, rank, result, size, values, width;

template <class T, class Group>
void in_a_kernel(T *array, T value, const Group &group) {
    using namespace symheap;
    const shmem_team_t team = SHMEM_TEAM_WORLD;
    p(array, g(array, pe), pe);
    put_signal(array, array, count, word, 1, SHMEM_SIGNAL_ADD, pe, group);
    get_signal_nbi(array, array, count, word, 1, SHMEM_SIGNAL_SET, pe, group);
    get(array, array, count, pe, group);
    ibput(array, array, 2, 2, 1, count, pe, group);
    ibget(array, array, 2, 2, 1, count, pe, group);
    broadcast(team, array, array, count, pe, group);
    collect(team, array, array, count, group);
    fcollect(team, array, array, count, group);
    alltoalls(team, array, array, 2, 2, count, group);
    max_reduce(team, array, array, count, group);
    prod_reduce(team, array, array, count, group);
    sum_exscan(team, array, array, count, group);
    if constexpr (sizeof(T) >= 4) {
        atomic_set(array, atomic_swap(array, value, pe), pe);
        atomic_fetch_nbi(array, array, pe);
    }
    if constexpr (std::is_integral_v<T>) {
        xor_reduce(team, array, array, count, group);
        if constexpr (sizeof(T) >= 2) {
            wait_until(array, SHMEM_CMP_GE, value, group);
            test_some_vector(array, count, indices, status, SHMEM_CMP_LT, array, group);
        }
        if constexpr (sizeof(T) >= 4) {
            atomic_and(array, atomic_compare_swap(array, value, value, pe), pe);
            atomic_fetch_inc(array, pe);
        }
    }
}

template <class T, class Stream>
void on_a_stream(T *array, T value, Stream &stream) {
    const auto calls = symheap::on(stream);
    calls.p(array, value, pe);
    calls.iput(array, array, 2, 2, count, pe);
    calls.broadcast(SHMEM_TEAM_WORLD, array, array, count, pe);
    calls.sum_reduce(SHMEM_TEAM_WORLD, array, array, count);
    if constexpr (std::is_integral_v<T> && sizeof(T) >= 2) {
        calls.wait_until_any(array, count, status, SHMEM_CMP_EQ, value, indices);
    }
}

#ifdef SYCL_LANGUAGE_VERSION
using Stream = sycl::queue;
using Group = symheap::detail::Alone;

template <class T>
void as_intel_shmem(T *array, T value, const sycl::group<1> &group, sycl::queue &queue) {
    ishmem_p(array, ishmem_g(array, pe), pe);
    ishmemx_put_work_group(array, array, count, pe, group);
    ishmemx_get_on_queue(array, array, count, pe, queue);
    ishmem_sum_reduce(ISHMEM_TEAM_WORLD, array, array, count);
    ishmemx_broadcast_on_queue(array, array, count, pe, status, queue);
    if constexpr (std::is_integral_v<T> && sizeof(T) >= 4) {
        ishmem_wait_until(array, ISHMEM_CMP_EQ, ishmem_atomic_fetch_add(array, value, pe));
    }
}
template void as_intel_shmem(short *, short, const sycl::group<1> &, sycl::queue &);
template void as_intel_shmem(unsigned *, unsigned, const sycl::group<1> &, sycl::queue &);
template void as_intel_shmem(long *, long, const sycl::group<1> &, sycl::queue &);
template void as_intel_shmem(float *, float, const sycl::group<1> &, sycl::queue &);
#else
using Stream = symheap::host_stream;
using Group = symheap::host_block::group;
#endif

template <class... T>
void with_each(const Group &group, Stream &stream) {
    (in_a_kernel<T>(nullptr, T(), group), ...);
    (on_a_stream<T>(nullptr, T(), stream), ...);
}
template void with_each<char, uint8_t, short, uint16_t, int, unsigned, long, size_t, float, double>(
    const Group &, Stream &);
