// The entry points behind symheap.triton. Every thread of a block makes a `_block` call with the
// same arguments, and it acts once, after their earlier stores and before their later loads.
// Sizes are in bytes, and constants are <shmem.h>'s.
#include "block.hpp"

using symheap::detail::Block;

SYMHEAP_ENTRY int symheap_my_pe() { return symheap::my_pe(); }

SYMHEAP_ENTRY int symheap_n_pes() { return symheap::n_pes(); }

SYMHEAP_ENTRY char *symheap_ptr(char *address, int pe) { return symheap::ptr(address, pe); }

SYMHEAP_ENTRY void symheap_put_block(char *dest, const char *source, size_t bytes, int pe) {
    symheap::put(dest, source, bytes, pe, Block{});
}

SYMHEAP_ENTRY void symheap_put_nbi_block(char *dest, const char *source, size_t bytes, int pe) {
    symheap::put_nbi(dest, source, bytes, pe, Block{});
}

SYMHEAP_ENTRY void symheap_get_block(char *dest, const char *source, size_t bytes, int pe) {
    symheap::get(dest, source, bytes, pe, Block{});
}

SYMHEAP_ENTRY void symheap_get_nbi_block(char *dest, const char *source, size_t bytes, int pe) {
    symheap::get_nbi(dest, source, bytes, pe, Block{});
}

SYMHEAP_ENTRY void symheap_put_signal_block(char *dest, const char *source, size_t bytes,
                                            uint64_t *signal, uint64_t value, int op, int pe) {
    symheap::put_signal(dest, source, bytes, signal, value, op, pe, Block{});
}

SYMHEAP_ENTRY void symheap_put_signal_nbi_block(char *dest, const char *source, size_t bytes,
                                                uint64_t *signal, uint64_t value, int op, int pe) {
    symheap::put_signal_nbi(dest, source, bytes, signal, value, op, pe, Block{});
}

SYMHEAP_ENTRY void symheap_signal_op_block(uint64_t *signal, uint64_t value, int op, int pe) {
    using namespace symheap::detail;
    const Routine routine = op == SHMEM_SIGNAL_SET ? Routine::SignalSet : Routine::SignalAdd;
    const Call call = call_by(Block{}, routine);
    by_leader(Block{}, [&] { symheap::detail::signal(call, signal, amo_of(call, op), value, pe); });
}

// The leader alone reads it, since Triton takes a scalar to be the same in every thread.
SYMHEAP_ENTRY uint64_t symheap_signal_fetch_block(const uint64_t *signal) {
    return symheap::detail::from_leader(Block{}, [&] { return symheap::signal_fetch(signal); });
}

SYMHEAP_ENTRY uint64_t symheap_signal_wait_until_block(const uint64_t *signal, int cmp,
                                                       uint64_t value) {
    return symheap::signal_wait_until(signal, cmp, value, Block{});
}

SYMHEAP_ENTRY void symheap_fence_block() { symheap::fence(Block{}); }

SYMHEAP_ENTRY void symheap_quiet_block() { symheap::quiet(Block{}); }

SYMHEAP_ENTRY void symheap_barrier_block(shmem_team_t team) { symheap::barrier(team, Block{}); }

SYMHEAP_ENTRY void symheap_barrier_all_block() { symheap::barrier_all(Block{}); }
