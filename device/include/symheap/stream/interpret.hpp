// The body of the kernels behind calls on streams. Each unpacks a command, and does what the same
// call would do in a kernel of the program's.
#pragma once

#include "../device/reduce_scatter.hpp"
#include "../device/scans.hpp"
#include "../device/waits.hpp"
#include "command.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

template <class... Routines>
SYMHEAP_DEVICE bool is_one_of(const Call &call, Routines... routines) {
    return ((call.routine == routines) || ...);
}

// All blocks share a direct copy, and the first alone does one by ring. Each checks the whole call,
// so a bad one writes nothing.
template <class Group>
SYMHEAP_DEVICE void run_transfer(const Call &call, const Group &group, const Command &command,
                                 Share grid) {
    const bool gets = is_one_of(call, Routine::Get, Routine::GetNbi);
    const bool signals = is_one_of(call, Routine::PutSignal, Routine::PutSignalNbi);
    const auto blocking = Blocking(is_one_of(call, Routine::Put, Routine::Get, Routine::PutSignal));
    const size_t bytes = call.bytes_of(command.count, command.width);
    if (signals) {
        amo_of(call, command.op);
        call.word(command.signal, sizeof *command.signal, command.pe);
    }
    Target target = call.range(gets ? command.source : command.dest, bytes, command.pe);
    check_local(call, target, gets ? command.dest : command.source, bytes);

    if (target.mapped && command.stage != Stage::close) {
        const Piece piece(bytes, grid.size, grid.rank);
        char *to = gets ? static_cast<char *>(command.dest) : target.mapped;
        const char *from = gets ? target.mapped : static_cast<const char *>(command.source);
        if (grid.rank == 0 && group.rank() == 0) count_direct(call.state);
        copy(share_of(group), to + piece.start, from + piece.start, piece.bytes);
    }
    if (grid.rank != 0 || command.stage == Stage::bulk) return;
    if (signals) {
        put_signal_bytes(call, group, command.dest, command.source, target.mapped ? 0 : bytes,
                         command.signal, command.value, command.op, command.pe, blocking);
    } else if (!target.mapped && gets) {
        get_bytes(call, group, command.dest, command.source, bytes, command.pe, blocking);
    } else if (!target.mapped) {
        put_bytes(call, group, command.dest, command.source, bytes, command.pe, blocking);
    }
}

template <class Group>
SYMHEAP_DEVICE void run_strided(const Call &call, const Group &group, const Command &command) {
    const bool gets = is_one_of(call, Routine::Iget, Routine::Ibget);
    const Strided shape{command.width, command.block, command.count,
                        gets ? command.sst : command.dst, gets ? command.dst : command.sst};
    move_strided(call, group, gets ? Op::Get : Op::Put, gets ? command.source : command.dest,
                 gets ? command.dest : command.source, shape, command.pe);
}

// The kernel stores a call's result itself, so it must be able to reach the address.
SYMHEAP_DEVICE inline void check_result(const Call &call, const void *result) {
    call.require_aligned(result, sizeof(uint64_t));
    call.require(can_reach(call.state, result, sizeof(uint64_t)), Fault::Unreachable,
                 address_of(result));
}

SYMHEAP_DEVICE inline void run_word(const Call &call, const Command &command) {
    if (call.routine == Routine::P) {
        put_word(call, command.dest, unsigned(command.width), command.value, command.pe);
    } else if (call.routine == Routine::SignalFetch) {
        call.require(command.result, Fault::NullFetch);
        check_result(call, command.result);
        *static_cast<uint64_t *>(command.result) = fetch_signal(call, command.signal);
    } else if (call.routine == Routine::Fence) {
        fence_rings(call.queue());
    } else if (call.routine == Routine::Quiet) {
        quiet_rings(call.queue());
    } else {
        const Amo amo = call.routine == Routine::SignalSet ? Amo::Swap : Amo::Add;
        signal(call, command.signal, amo, command.value, command.pe);
    }
}

template <class Group>
SYMHEAP_DEVICE void run_wait(const Call &call, const Group &group, const Command &command) {
    const bool vector = is_one_of(call, Routine::WaitUntilAllVector, Routine::WaitUntilAnyVector,
                                  Routine::WaitUntilSomeVector);
    const bool is_signed = Number(command.number) == Number::Signed;
    const Condition condition{command.source, command.count,          command.status,
                              command.op,     uint8_t(command.width), is_signed,
                              vector,         command.value,          command.values};
    if (is_one_of(call, Routine::WaitUntil, Routine::WaitUntilAll, Routine::WaitUntilAllVector)) {
        return wait_all(call, group, condition);
    }
    check_result(call, command.result);
    const bool any = is_one_of(call, Routine::WaitUntilAny, Routine::WaitUntilAnyVector);
    const uint64_t result = call.routine == Routine::SignalWaitUntil
                                ? wait_one(call, group, condition)
                                : search(call, group, condition, any ? Match::Any : Match::Some,
                                         static_cast<size_t *>(command.dest), true);
    static_assert(sizeof(size_t) == sizeof result);
    if (command.result && group.rank() == 0) *static_cast<uint64_t *>(command.result) = result;
}

template <class Group>
SYMHEAP_DEVICE void run_movement(const Call &call, const Group &group, const Command &command,
                                 Part part) {
    const size_t bytes = call.bytes_of(command.count, command.width);
    if (call.routine == Routine::Broadcast) {
        broadcast_bytes(call, group, command.team, command.dest, command.source, bytes, command.pe,
                        part);
    } else if (call.routine == Routine::Collect) {
        collect_bytes(call, group, command.team, command.dest, command.source, bytes, part);
    } else if (call.routine == Routine::Fcollect) {
        fcollect_bytes(call, group, command.team, command.dest, command.source, bytes, part);
    } else {
        alltoall_bytes(call, group, command.team, command.dest, command.source,
                       {command.width, 1, command.count, command.dst, command.sst}, part);
    }
}

template <class Group>
SYMHEAP_DEVICE void run_reduce(const Call &call, const Group &group, const Command &command,
                               Part part) {
    const size_t bytes = call.bytes_of(command.count, command.width);
    Arithmetic how{Reduction::Sum, Number(command.number), uint8_t(command.width)};
    if (is_one_of(call, Routine::SumInscan, Routine::SumExscan)) {
        scan_bytes(call, group, command.team, command.dest, command.source, bytes, how,
                   call.routine == Routine::SumExscan, part);
    } else {
        how.reduction = Reduction(int(call.routine) - int(Routine::AndReduce));
        if (command.scatters) {
            return reduce_scatter_bytes(call, group, command.team, command.dest, command.source,
                                        bytes, how, part);
        }
        reduce_bytes(call, group, command.team, command.dest, command.source, bytes, how, part);
    }
}

// `block` is the caller's group, and `grid` is that group's place among the kernel's.
template <Family family, class Block>
SYMHEAP_DEVICE void interpret(const Command &command, const Block &block, Share grid) {
    const auto group = members_of(block);
    // A collective's last stage waits for what its first has enqueued, so both need one ring.
    constexpr bool is_staged = family == Family::movement || family == Family::reduce;
    const Call call(command.routine, SHMEM_CTX_DEFAULT, is_staged ? grid.rank : group.block());
    if constexpr (family == Family::transfer) {
        run_transfer(call, group, command, grid);
    } else if constexpr (family == Family::strided) {
        run_strided(call, group, command);
    } else if constexpr (family == Family::word) {
        run_word(call, command);
    } else if constexpr (family == Family::wait) {
        run_wait(call, group, command);
    } else if constexpr (family == Family::sync) {
        sync_team(call, Alone{}, command.team,
                  is_one_of(call, Routine::Barrier, Routine::BarrierAll));
    } else if constexpr (family == Family::movement) {
        run_movement(call, group, command, {command.stage, grid});
    } else {
        run_reduce(call, group, command, {command.stage, grid});
    }
}

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
