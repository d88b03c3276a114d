// NVSHMEM's names as entry points. A routine on arrays is one call of a function on bytes, which
// all of its types share, so that the file stays small.
//
// A name means what it does in <nvshmem.h>, with one exception. PyTorch's Triton kernels call
// `nvshmem_barrier_all`, `nvshmem_sync_all` and `nvshmem_TYPE_OP_reduce` from every thread. So
// here those are a block's calls, and act once.
#include "block.hpp"

#ifdef __CUDACC__
extern "C" __device__ void __assertfail(const char *message, const char *file, unsigned line,
                                        const char *function, size_t character_bytes);
#else
#define __host__
#define __device__
#endif
#include <symheap/nvshmem/operators.hpp>

using namespace symheap::detail;
using namespace symheap::nvshmem;

namespace {

SYMHEAP_DEVICE int comparison(Routine routine, int cmp) {
    Call(routine).require(is_comparison(cmp), Fault::Comparison, uint64_t(cmp));
    return our_comparison(cmp);
}

// PyTorch's manual gives 0 for a set and 5 for an add, and its users pass those.
SYMHEAP_DEVICE int signal_op(Routine routine, int op) {
    if (op == 0 || op == 5) return op == 0 ? SHMEM_SIGNAL_SET : SHMEM_SIGNAL_ADD;
    Call(routine).require(is_signal_op(op), Fault::SignalOp, uint64_t(op));
    return our_signal_op(op);
}

// Checks that the whole block has come, for a call that NVSHMEM would take from one thread.
SYMHEAP_DEVICE Block whole_block() {
#ifdef __CUDACC__
    if (count_votes(true) != thread_count()) {
        __assertfail(
            "symheap: in the bitcode, every thread of the block must call nvshmem_barrier_all, "
            "nvshmem_sync_all or nvshmem_TYPE_OP_reduce; from fewer, call its _warp form",
            "libnvshmem_device.bc", 0, "symheap", 1);
        halted();
    }
#endif
    return {};
}

template <Routine routine, class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void transfer(void *dest, const void *source, size_t count,
                                              unsigned size, int pe) {
    const Call call = call_by(Group{}, routine);
    const size_t bytes = call.bytes_of(count, size);
    const auto blocking = Blocking(routine == Routine::Put || routine == Routine::Get);
    if constexpr (routine == Routine::Put || routine == Routine::PutNbi) {
        put_bytes(call, Group{}, dest, source, bytes, pe, blocking);
    } else {
        get_bytes(call, Group{}, dest, source, bytes, pe, blocking);
    }
}

template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE void put_signal(Routine routine, void *dest, const void *source,
                                                size_t count, unsigned size, uint64_t *signal,
                                                uint64_t value, int op, int pe) {
    const Call call = call_by(Group{}, routine);
    put_signal_bytes(call, Group{}, dest, source, call.bytes_of(count, size), signal, value,
                     signal_op(routine, op), pe, Blocking(routine == Routine::PutSignal));
}

template <Routine routine, class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE int move(int team, void *dest, const void *source, size_t count,
                                         unsigned size, int root = 0) {
    const Call call = call_by(Group{}, routine);
    const size_t bytes = call.bytes_of(count, size);
    if constexpr (routine == Routine::Broadcast) {
        broadcast_bytes(call, Group{}, team_numbered(team), dest, source, bytes, root);
    } else if constexpr (routine == Routine::Fcollect) {
        fcollect_bytes(call, Group{}, team_numbered(team), dest, source, bytes);
    } else {
        symheap::alltoall(team_numbered(team), static_cast<char *>(dest),
                          static_cast<const char *>(source), bytes, Group{});
    }
    return 0;
}

template <class Group>
SYMHEAP_OUTLINED SYMHEAP_DEVICE int reduce(Group group, int team, void *dest, const void *source,
                                           size_t count, Reduction reduction, Number number,
                                           uint8_t size) {
    const Call call = call_by(group, Routine(int(Routine::AndReduce) + int(reduction)));
    reduce_bytes(call, group, team_numbered(team), dest, source, call.bytes_of(count, size),
                 {reduction, number, size});
    return 0;
}

}  // namespace

// Calls `DO(prefix, suffix, Group, ...)` for each form of a routine. Host threads have no warps.
#ifdef __CUDACC__
#define GROUP_FORMS(DO, ...) \
    DO(nvshmemx_, _warp, Warp, __VA_ARGS__) DO(nvshmemx_, _block, Block, __VA_ARGS__)
#else
#define GROUP_FORMS(DO, ...) DO(nvshmemx_, _block, Block, __VA_ARGS__)
#endif
#define ALL_FORMS(DO, ...) DO(nvshmem_, , Alone, __VA_ARGS__) GROUP_FORMS(DO, __VA_ARGS__)

#define ARRAYS void *dest, const void *source, size_t count

#define TRANSFER(prefix, suffix, Group, name, routine, size)              \
    SYMHEAP_ENTRY void prefix##name##suffix(ARRAYS, int pe) {             \
        transfer<Routine::routine, Group>(dest, source, count, size, pe); \
    }
#define PUT_SIGNAL(prefix, suffix, Group, name, routine, size)                                 \
    SYMHEAP_ENTRY void prefix##name##suffix(ARRAYS, uint64_t *signal, uint64_t value, int op,  \
                                            int pe) {                                          \
        put_signal<Group>(Routine::routine, dest, source, count, size, signal, value, op, pe); \
    }
#define MOVE(prefix, suffix, Group, name, routine, size)                       \
    SYMHEAP_ENTRY int prefix##name##suffix(int team, ARRAYS) {                 \
        return move<Routine::routine, Group>(team, dest, source, count, size); \
    }
#define BROADCAST(prefix, suffix, Group, name, size)                                   \
    SYMHEAP_ENTRY int prefix##name##suffix(int team, ARRAYS, int root) {               \
        return move<Routine::Broadcast, Group>(team, dest, source, count, size, root); \
    }

// A routine's name has either a type before it, as in `int32_put`, or `mem` after it.
#define ON_ARRAYS(type, mem, size)                                         \
    ALL_FORMS(TRANSFER, type##put##mem, Put, size)                         \
    ALL_FORMS(TRANSFER, type##put##mem##_nbi, PutNbi, size)                \
    ALL_FORMS(TRANSFER, type##get##mem, Get, size)                         \
    ALL_FORMS(TRANSFER, type##get##mem##_nbi, GetNbi, size)                \
    ALL_FORMS(PUT_SIGNAL, type##put##mem##_signal, PutSignal, size)        \
    ALL_FORMS(PUT_SIGNAL, type##put##mem##_signal_nbi, PutSignalNbi, size) \
    ALL_FORMS(MOVE, type##alltoall##mem, Alltoall, size)                   \
    ALL_FORMS(MOVE, type##fcollect##mem, Fcollect, size)                   \
    ALL_FORMS(BROADCAST, type##broadcast##mem, size)

#define REDUCE(prefix, suffix, group, name, reduction, T)                                     \
    SYMHEAP_ENTRY int prefix##name##_reduce##suffix(int team, ARRAYS) {                       \
        return reduce(group(), team, dest, source, count, Reduction::reduction, NUMBER_OF<T>, \
                      sizeof(T));                                                             \
    }
#define REDUCTION(...) REDUCE(nvshmem_, , whole_block, __VA_ARGS__) GROUP_FORMS(REDUCE, __VA_ARGS__)

#define NUMBER(type, T)             \
    ON_ARRAYS(type##_, , sizeof(T)) \
    REDUCTION(type##_sum, Sum, T)   \
    REDUCTION(type##_prod, Prod, T) \
    REDUCTION(type##_max, Max, T)   \
    REDUCTION(type##_min, Min, T)

// A type that C can pass by value.
#define SCALAR(type, T)                                               \
    NUMBER(type, T)                                                   \
    SYMHEAP_ENTRY void nvshmem_##type##_p(T *dest, T value, int pe) { \
        symheap::p(dest, value, pe);                                  \
    }                                                                 \
    SYMHEAP_ENTRY T nvshmem_##type##_g(const T *source, int pe) { return symheap::g(source, pe); }

// A type that has waits and atomics.
#define WORD(type, T)                                                                        \
    SYMHEAP_ENTRY void nvshmem_##type##_wait_until(T *word, int cmp, T value) {              \
        symheap::wait_until(word, comparison(Routine::WaitUntil, cmp), value);               \
    }                                                                                        \
    SYMHEAP_ENTRY T nvshmem_##type##_atomic_fetch(const T *source, int pe) {                 \
        return symheap::atomic_fetch(source, pe);                                            \
    }                                                                                        \
    SYMHEAP_ENTRY T nvshmem_##type##_atomic_compare_swap(T *dest, T cond, T value, int pe) { \
        return symheap::atomic_compare_swap(dest, cond, value, pe);                          \
    }                                                                                        \
    ATOMIC(type, T, void, set)                                                               \
    ATOMIC(type, T, void, add)                                                               \
    ATOMIC(type, T, T, swap)                                                                 \
    ATOMIC(type, T, T, fetch_add)
#define ATOMIC(type, T, Result, name)                                               \
    SYMHEAP_ENTRY Result nvshmem_##type##_atomic_##name(T *dest, T value, int pe) { \
        return symheap::atomic_##name(dest, value, pe);                             \
    }

ON_ARRAYS(, mem, 1)
SCALAR(int8, int8_t)
SCALAR(int16, int16_t)
SCALAR(int32, int32_t)
SCALAR(int64, int64_t)
SCALAR(uint8, uint8_t)
SCALAR(uint16, uint16_t)
SCALAR(uint32, uint32_t)
SCALAR(uint64, uint64_t)
SCALAR(float, float)
SCALAR(double, double)
NUMBER(half, symheap::half)
NUMBER(bfloat16, symheap::bfloat16)
WORD(int, int)
WORD(int32, int32_t)
WORD(int64, int64_t)
WORD(uint32, uint32_t)
WORD(uint64, uint64_t)

SYMHEAP_ENTRY int nvshmem_my_pe() { return symheap::my_pe(); }
SYMHEAP_ENTRY int nvshmem_n_pes() { return symheap::n_pes(); }
SYMHEAP_ENTRY int nvshmem_team_my_pe(int team) { return symheap::team_my_pe(team_numbered(team)); }
SYMHEAP_ENTRY int nvshmem_team_n_pes(int team) { return symheap::team_n_pes(team_numbered(team)); }
SYMHEAP_ENTRY void *nvshmem_ptr(void *address, int pe) { return symheap::ptr(address, pe); }
SYMHEAP_ENTRY void nvshmem_fence() { symheap::fence(); }
SYMHEAP_ENTRY void nvshmem_quiet() { symheap::quiet(); }
SYMHEAP_ENTRY void nvshmem_barrier_all() { symheap::barrier_all(whole_block()); }
SYMHEAP_ENTRY void nvshmem_sync_all() { symheap::sync_all(whole_block()); }

#define ON_WORLD(prefix, suffix, Group, name) \
    SYMHEAP_ENTRY void prefix##name##suffix() { symheap::name(Group{}); }
#define ON_TEAM(prefix, suffix, Group, name, call)          \
    SYMHEAP_ENTRY int prefix##name##suffix(int team) {      \
        return symheap::call(team_numbered(team), Group{}); \
    }
GROUP_FORMS(ON_WORLD, barrier_all)
GROUP_FORMS(ON_WORLD, sync_all)
ALL_FORMS(ON_TEAM, barrier, barrier)
ALL_FORMS(ON_TEAM, team_sync, sync)

SYMHEAP_ENTRY void nvshmemx_signal_op(uint64_t *signal, uint64_t value, int op, int pe) {
    const bool sets = signal_op(Routine::SignalSet, op) == SHMEM_SIGNAL_SET;
    const Call call(sets ? Routine::SignalSet : Routine::SignalAdd);
    symheap::detail::signal<CHEAP_RELEASE>(call, signal, sets ? Amo::Swap : Amo::Add, value, pe);
}

SYMHEAP_ENTRY uint64_t nvshmem_signal_fetch(uint64_t *signal) {
    return symheap::signal_fetch(signal);
}

SYMHEAP_ENTRY uint64_t nvshmem_signal_wait_until(uint64_t *signal, int cmp, uint64_t value) {
    return symheap::signal_wait_until(signal, comparison(Routine::SignalWaitUntil, cmp), value);
}
