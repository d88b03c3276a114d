// The calls that the headers offer only as templates or for each type, for `sys.rs`.
#include <symheap/binding.h>

#include <symheap/stream.hpp>

namespace {

using Stream = CUstream_st *;
using Queue = symheap::detail::CudaStream;

// Calls `use` with a null pointer to the first of the types that has this width.
template <class... Types, class Use>
void with_width(size_t width, Use use) {
    ((sizeof(Types) == width && (use(static_cast<Types *>(nullptr)), true)) || ...);
}

template <class Use>
void with_word(char kind, size_t width, Use use) {
    if (kind == 'i') return with_width<short, int, long>(width, use);
    with_width<unsigned short, unsigned, unsigned long>(width, use);
}

template <class Use>
void with_number(char kind, size_t width, Use use) {
    if (kind == 'f') return with_width<symheap::half, float, double>(width, use);
    if (kind == 'b') return with_width<symheap::bfloat16>(width, use);
    if (width > 1) return with_word(kind, width, use);
    kind == 'i' ? with_width<int8_t>(1, use) : with_width<uint8_t>(1, use);
}

template <bool scatters, class T>
void reduce(Stream stream, shmem_team_t team, T *dest, const T *source, size_t count,
            int operation) {
    const symheap::detail::Calls<Queue, scatters> calls({{}, stream});
    if (operation == SYMHEAP_BINDING_MAX) calls.max_reduce(team, dest, source, count);
    if (operation == SYMHEAP_BINDING_MIN) calls.min_reduce(team, dest, source, count);
    if (operation == SYMHEAP_BINDING_SUM) calls.sum_reduce(team, dest, source, count);
    if (operation == SYMHEAP_BINDING_PROD) calls.prod_reduce(team, dest, source, count);
    if constexpr (std::is_integral_v<T>) {
        if (operation == SYMHEAP_BINDING_AND) calls.and_reduce(team, dest, source, count);
        if (operation == SYMHEAP_BINDING_OR) calls.or_reduce(team, dest, source, count);
        if (operation == SYMHEAP_BINDING_XOR) calls.xor_reduce(team, dest, source, count);
    }
}

// These two match their namesakes in sys.rs.
enum class Amo : int { Fetch, Swap, CompareSwap, Add, And, Or, Xor };
enum class Watch : int { WaitAll, WaitAny, TestAll };

template <class T>
T fetching(Amo amo, T *word, T value, T expected, int pe) {
    switch (amo) {
        case Amo::Fetch: return shmem_atomic_fetch(word, pe);
        case Amo::Swap: return shmem_atomic_swap(word, value, pe);
        case Amo::CompareSwap: return shmem_atomic_compare_swap(word, expected, value, pe);
        case Amo::Add: return shmem_atomic_fetch_add(word, value, pe);
        case Amo::And: return shmem_atomic_fetch_and(word, value, pe);
        case Amo::Or: return shmem_atomic_fetch_or(word, value, pe);
        default: return shmem_atomic_fetch_xor(word, value, pe);
    }
}

template <class T>
void updating(Amo amo, T *word, T value, int pe) {
    switch (amo) {
        case Amo::Swap: return shmem_atomic_set(word, value, pe);
        case Amo::Add: return shmem_atomic_add(word, value, pe);
        case Amo::And: return shmem_atomic_and(word, value, pe);
        case Amo::Or: return shmem_atomic_or(word, value, pe);
        default: return shmem_atomic_xor(word, value, pe);
    }
}

}  // namespace

extern "C" {

uint64_t typed_fetching(Amo amo, void *word, size_t width, uint64_t value, uint64_t expected,
                        int pe) {
    if (width == 8) return fetching<uint64_t>(amo, (uint64_t *)word, value, expected, pe);
    return fetching<uint32_t>(amo, (uint32_t *)word, uint32_t(value), uint32_t(expected), pe);
}

void typed_updating(Amo amo, void *word, size_t width, uint64_t value, int pe) {
    if (width == 8) return updating<uint64_t>(amo, (uint64_t *)word, value, pe);
    updating<uint32_t>(amo, (uint32_t *)word, uint32_t(value), pe);
}

size_t typed_watch(Watch watch, void *words, size_t count, char kind, size_t width, int cmp,
                   uint64_t bits) {
    size_t result = 0;
    with_word(kind, width, [&](auto *type) {
        auto *const typed = decltype(type)(words);
        const auto value = std::remove_pointer_t<decltype(type)>(bits);
        if (watch == Watch::WaitAll) shmem_wait_until_all(typed, count, nullptr, cmp, value);
        if (watch == Watch::WaitAny) result = shmem_wait_until_any(typed, count, nullptr, cmp, value);
        if (watch == Watch::TestAll) result = shmem_test_all(typed, count, nullptr, cmp, value);
    });
    return result;
}

void queued_wait_all(Stream stream, void *words, size_t count, char kind, size_t width, int cmp,
                     uint64_t bits) {
    with_word(kind, width, [&](auto *type) {
        const auto value = std::remove_pointer_t<decltype(type)>(bits);
        symheap::on(stream).wait_until_all(decltype(type)(words), count, nullptr, cmp, value);
    });
}

void queued_reduce(Stream stream, shmem_team_t team, void *dest, void *source, size_t count,
                   char kind, size_t width, int operation, bool scatters) {
    with_number(kind, width, [&](auto *type) {
        const auto to = decltype(type)(dest), from = decltype(type)(source);
        if (scatters) return reduce<true>(stream, team, to, from, count, operation);
        reduce<false>(stream, team, to, from, count, operation);
    });
}

// Each of the rest takes a stream, and then the arguments of the host's routine.
#define QUEUED(name, parameters, call) \
    void queued_##name parameters { symheap::on(stream).call; }
#define TRANSFER(name, method)                                                  \
    QUEUED(name, (Stream stream, char *dest, char *source, size_t bytes, int pe), \
           method(dest, source, bytes, pe))
#define BLOCKS(name, method)                                                                     \
    QUEUED(name, (Stream stream, char *dest, char *source, ptrdiff_t dst, ptrdiff_t sst,         \
                  size_t block, size_t count, int pe), method(dest, source, dst, sst, block, count, pe))
#define SIGNALLING(name, method)                                                          \
    QUEUED(name, (Stream stream, char *dest, char *source, size_t bytes, uint64_t *signal, \
                  uint64_t value, int op, int pe), method(dest, source, bytes, signal, value, op, pe))
#define SIGNAL(name) \
    QUEUED(name, (Stream stream, uint64_t *signal, uint64_t value, int pe), name(signal, value, pe))
#define MOVEMENT(name, method)                                                               \
    QUEUED(name, (Stream stream, shmem_team_t team, char *dest, char *source, size_t bytes), \
           method(team, dest, source, bytes))

TRANSFER(putmem, put)
TRANSFER(putmem_nbi, put_nbi)
TRANSFER(getmem, get)
TRANSFER(getmem_nbi, get_nbi)
BLOCKS(ibput8, ibput)
BLOCKS(ibget8, ibget)
SIGNALLING(putmem_signal, put_signal)
SIGNALLING(putmem_signal_nbi, put_signal_nbi)
SIGNAL(signal_set)
SIGNAL(signal_add)
MOVEMENT(fcollectmem, fcollect)
MOVEMENT(alltoallmem, alltoall)
QUEUED(broadcastmem,
       (Stream stream, shmem_team_t team, char *dest, char *source, size_t bytes, int root),
       broadcast(team, dest, source, bytes, root))
QUEUED(fence, (Stream stream), fence())
QUEUED(quiet, (Stream stream), quiet())
QUEUED(team_sync, (Stream stream, shmem_team_t team), sync(team))
QUEUED(barrier, (Stream stream, shmem_team_t team), barrier(team))
}
