// Every routine and constant in Intel SHMEM 1.5's manual, with its arguments, its result and the
// types that the manual's tables give it. Compiling this is the test.
#pragma once

#include <ishmemx.h>

static_assert(ISHMEM_MAJOR_VERSION == 1 && ISHMEM_MINOR_VERSION == 5);
static_assert(ISHMEM_MAX_NAME_LEN == 256 && sizeof ISHMEM_VENDOR_STRING <= 256);
static_assert(ISHMEM_THREAD_SINGLE == 0 && ISHMEM_THREAD_FUNNELED == 1);
static_assert(ISHMEM_THREAD_SERIALIZED == 2 && ISHMEM_THREAD_MULTIPLE == 3);
static_assert(ISHMEM_CMP_EQ == 1 && ISHMEM_CMP_NE == 2 && ISHMEM_CMP_GT == 3);
static_assert(ISHMEM_CMP_GE == 4 && ISHMEM_CMP_LT == 5 && ISHMEM_CMP_LE == 6);
static_assert(ISHMEM_SIGNAL_SET == 0 && ISHMEM_SIGNAL_ADD == 1 && ISHMEM_TEAM_NUM_CONTEXTS == 1);
static_assert(ISHMEM_TEAM_INVALID == -1 && ISHMEM_TEAM_WORLD == 0);
static_assert(ISHMEM_TEAM_SHARED == 1 && ISHMEMX_TEAM_NODE == 2);
static_assert(ISHMEM_RUNTIME_MPI == 0 && ISHMEM_RUNTIME_OPENSHMEM == 1 && ISHMEM_RUNTIME_PMI == 2);
static_assert(DEBUG == 0 && WARNING == 1 && ERROR == 2 && STDOUT == 3 && STDERR == 4);
static_assert(ishmemx_attr_t{}.initialize_runtime && ishmemx_attr_t{}.gpu);
static_assert(std::is_same_v<ishmem_team_t, int>);

namespace names {

// Arguments, none of which is evaluated.
extern const int i;
extern const size_t n;
extern const ptrdiff_t stride;
extern const ishmem_team_t team;
extern sycl::queue q;
extern const std::vector<sycl::event> deps;
extern const sycl::group<2> group;
template <class T> T the();
#define OUT(T) the<T *>()
#define IN(T) the<const T *>()

#define RETURNS(R, call) static_assert(std::is_same_v<decltype(call), R>);

// A routine's forms. `ret` receives, on a queue, what the others return.
#define PLAIN(R, name, ...) RETURNS(R, ishmem_##name(__VA_ARGS__))
#define EXTENSION(R, name, ...) RETURNS(R, ishmemx_##name(__VA_ARGS__))
#define GROUP(R, name, ...) EXTENSION(R, name##_work_group, __VA_ARGS__, group)
#define QUEUE(name, ...)                                    \
    EXTENSION(sycl::event, name##_on_queue, __VA_ARGS__, q) \
    EXTENSION(sycl::event, name##_on_queue, __VA_ARGS__, q, deps)
#define TWO(R, name, ...) PLAIN(R, name, __VA_ARGS__) GROUP(R, name, __VA_ARGS__)
#define THREE(name, ...) TWO(void, name, __VA_ARGS__) QUEUE(name, __VA_ARGS__)
#define THREE_RET(R, name, ...) TWO(R, name, __VA_ARGS__) QUEUE(name, __VA_ARGS__, OUT(R))
#define COLLECTIVE(name, ...) \
    THREE_RET(int, name, __VA_ARGS__) THREE_RET(int, name, team, __VA_ARGS__)

// The families. `t` is a type's name and an underscore, and `size` a width. Either may be empty.
#define CONTIGUOUS(t, T, size)                                                           \
    THREE(t##put##size, OUT(T), IN(T), n, i)                                             \
    THREE(t##get##size, OUT(T), IN(T), n, i)                                             \
    THREE(t##put##size##_nbi, OUT(T), IN(T), n, i)                                       \
    THREE(t##get##size##_nbi, OUT(T), IN(T), n, i)                                       \
    THREE(t##put##size##_signal, OUT(T), IN(T), n, OUT(uint64_t), the<uint64_t>(), i, i) \
    THREE(t##put##size##_signal_nbi, OUT(T), IN(T), n, OUT(uint64_t), the<uint64_t>(), i, i)
#define BLOCKED(name, ...) \
    EXTENSION(void, name, __VA_ARGS__) GROUP(void, name, __VA_ARGS__) QUEUE(name, __VA_ARGS__)
#define STRIDED(t, T, size)                                         \
    THREE(t##iput##size, OUT(T), IN(T), stride, stride, n, i)       \
    THREE(t##iget##size, OUT(T), IN(T), stride, stride, n, i)       \
    BLOCKED(t##ibput##size, OUT(T), IN(T), stride, stride, n, n, i) \
    BLOCKED(t##ibget##size, OUT(T), IN(T), stride, stride, n, n, i)
#define EXCHANGES(t, T, size)                           \
    COLLECTIVE(t##broadcast##size, OUT(T), IN(T), n, i) \
    COLLECTIVE(t##collect##size, OUT(T), IN(T), n)      \
    COLLECTIVE(t##fcollect##size, OUT(T), IN(T), n)     \
    COLLECTIVE(t##alltoall##size, OUT(T), IN(T), n)
#define REDUCE(name, T) COLLECTIVE(name##_reduce, OUT(T), IN(T), n)
#define SCAN(name, ...) PLAIN(int, name, __VA_ARGS__) QUEUE(name, __VA_ARGS__, OUT(int))
#define SCANS(name, T) SCAN(name, OUT(T), IN(T), n) SCAN(name, team, OUT(T), IN(T), n)
#define STANDARD(t, T)                                                       \
    PLAIN(void, t##p, OUT(T), the<T>(), i) PLAIN(T, t##g, IN(T), i)          \
    CONTIGUOUS(t, T, ) STRIDED(t, T, ) EXCHANGES(t, T, )                     \
    REDUCE(t##max, T) REDUCE(t##min, T) REDUCE(t##sum, T) REDUCE(t##prod, T) \
    SCANS(t##sum_inscan, T) SCANS(t##sum_exscan, T)
#define BITWISE(t, T)                           \
    STANDARD(t, T)                              \
    COLLECTIVE(t##and_reduce, OUT(T), IN(T), n) \
    COLLECTIVE(t##or_reduce, OUT(T), IN(T), n)  \
    COLLECTIVE(t##xor_reduce, OUT(T), IN(T), n)

#define FETCHING(T, name, ...) \
    PLAIN(T, name, __VA_ARGS__) PLAIN(void, name##_nbi, OUT(T), __VA_ARGS__)
#define UPDATE(t, T, op, ...) \
    PLAIN(void, t##atomic##op, __VA_ARGS__) FETCHING(T, t##atomic_fetch##op, __VA_ARGS__)
#define EXTENDED_AMO(t, T)                           \
    FETCHING(T, t##atomic_fetch, IN(T), i)           \
    FETCHING(T, t##atomic_swap, OUT(T), the<T>(), i) \
    PLAIN(void, t##atomic_set, OUT(T), the<T>(), i)
#define WAITS(t, T, vector, value)                                                           \
    THREE(t##wait_until_all##vector, OUT(T), n, IN(int), i, value)                           \
    THREE_RET(size_t, t##wait_until_any##vector, OUT(T), n, IN(int), i, value)               \
    THREE_RET(size_t, t##wait_until_some##vector, OUT(T), n, OUT(size_t), IN(int), i, value) \
    TWO(int, t##test_all##vector, OUT(T), n, IN(int), i, value)                              \
    TWO(size_t, t##test_any##vector, OUT(T), n, IN(int), i, value)                           \
    TWO(size_t, t##test_some##vector, OUT(T), n, OUT(size_t), IN(int), i, value)
#define STANDARD_AMO(t, T)                                                                \
    EXTENDED_AMO(t, T) FETCHING(T, t##atomic_compare_swap, OUT(T), the<T>(), the<T>(), i) \
    UPDATE(t, T, _inc, OUT(T), i) UPDATE(t, T, _add, OUT(T), the<T>(), i)                 \
    THREE(t##wait_until, OUT(T), i, the<T>()) TWO(int, t##test, OUT(T), i, the<T>())      \
    WAITS(t, T, , the<T>()) WAITS(t, T, _vector, IN(T))
#define BITWISE_AMO(t, T)                                      \
    STANDARD_AMO(t, T) UPDATE(t, T, _and, OUT(T), the<T>(), i) \
    UPDATE(t, T, _or, OUT(T), the<T>(), i) UPDATE(t, T, _xor, OUT(T), the<T>(), i)

BITWISE(, unsigned) BITWISE_AMO(, unsigned)
STANDARD(float_, float) EXTENDED_AMO(float_, float)
STANDARD(double_, double) EXTENDED_AMO(double_, double)
STANDARD(char_, char)
STANDARD(schar_, signed char)
STANDARD(short_, short)
STANDARD(int_, int) STANDARD_AMO(int_, int)
STANDARD(long_, long) STANDARD_AMO(long_, long)
STANDARD(longlong_, long long) STANDARD_AMO(longlong_, long long)
STANDARD(ptrdiff_, ptrdiff_t) STANDARD_AMO(ptrdiff_, ptrdiff_t)
BITWISE(uchar_, unsigned char)
BITWISE(ushort_, unsigned short)
BITWISE(uint_, unsigned) BITWISE_AMO(uint_, unsigned)
BITWISE(ulong_, unsigned long) BITWISE_AMO(ulong_, unsigned long)
BITWISE(ulonglong_, unsigned long long) BITWISE_AMO(ulonglong_, unsigned long long)
BITWISE(int8_, int8_t)
BITWISE(int16_, int16_t)
BITWISE(int32_, int32_t) BITWISE_AMO(int32_, int32_t)
BITWISE(int64_, int64_t) BITWISE_AMO(int64_, int64_t)
BITWISE(uint8_, uint8_t)
BITWISE(uint16_, uint16_t)
BITWISE(uint32_, uint32_t) BITWISE_AMO(uint32_, uint32_t)
BITWISE(uint64_, uint64_t) BITWISE_AMO(uint64_, uint64_t)
BITWISE(size_, size_t) STANDARD_AMO(size_, size_t)

#define SIZED(size) CONTIGUOUS(, void, size) STRIDED(, void, size)
SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
CONTIGUOUS(, void, mem) EXCHANGES(, void, mem)

#define BARE(name) PLAIN(void, name, ) EXTENSION(void, name##_work_group, group)
#define BARE_QUEUED(name) BARE(name) EXTENSION(sycl::event, name##_on_queue, q, deps)
BARE(fence) BARE_QUEUED(quiet) BARE_QUEUED(barrier_all) BARE_QUEUED(sync_all)

PLAIN(uint64_t, signal_fetch, IN(uint64_t))
THREE_RET(uint64_t, signal_wait_until, OUT(uint64_t), i, the<uint64_t>())
EXTENSION(void, signal_set, OUT(uint64_t), the<uint64_t>(), i)
EXTENSION(void, signal_add, OUT(uint64_t), the<uint64_t>(), i)

PLAIN(void, init, ) PLAIN(int, init_thread, i, OUT(int)) PLAIN(void, finalize, )
EXTENSION(void, init_attr, OUT(ishmemx_attr_t))
PLAIN(void, query_initialized, OUT(int)) PLAIN(void, query_thread, OUT(int))
PLAIN(int, my_pe, ) PLAIN(int, n_pes, ) PLAIN(void *, ptr, IN(void), i)
PLAIN(void, info_get_version, OUT(int), OUT(int)) PLAIN(void, info_get_name, OUT(char))
PLAIN(void *, malloc, n) PLAIN(void *, calloc, n, n) PLAIN(void *, align, n, n)
PLAIN(void, free, OUT(void))

using Config = ishmem_team_config_t;
PLAIN(int, team_my_pe, team) PLAIN(int, team_n_pes, team)
PLAIN(int, team_translate_pe, team, i, team) PLAIN(int, team_get_config, team, 0L, OUT(Config))
PLAIN(int, team_split_strided, team, i, i, i, IN(Config), 0L, OUT(ishmem_team_t))
PLAIN(int, team_split_2d, team, i, IN(Config), 0L, OUT(int), IN(Config), 0L, OUT(int))
PLAIN(void, team_destroy, team)
PLAIN(int, team_sync, team) GROUP(void, team_sync, team) QUEUE(team_sync, team, OUT(int))

EXTENSION(void, print, IN(char)) EXTENSION(void, print, IN(char), STDOUT)
EXTENSION(void, print, IN(char), 0L, IN(char), IN(char), STDOUT)

}  // namespace names
