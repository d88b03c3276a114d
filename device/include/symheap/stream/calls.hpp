// The calls that symheap::on offers, for every platform. Each fills a command and launches it.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "../device/arithmetic.hpp"
#include "command.hpp"

namespace symheap::detail {
inline namespace SYMHEAP_PLATFORM {

// The launches of one call, in order.
using Stages = std::initializer_list<Stage>;

// How many of a call's blocks a stage is launched with.
inline unsigned blocks_in(Stage stage, unsigned blocks) {
    return stage == Stage::open || stage == Stage::close ? 1 : blocks;
}

// What symheap::on returns. Each platform supplies a Stream, which has:
//
//   Result                                          what its calls return
//   most_blocks()                                   how many blocks can usefully share a copy
//   launch<family>(command, blocks)                 queues the kernel that interprets a command
//   launch_stages<family>(command, blocks, stages)  queues it for each stage, in order
//
// With `scatters`, each reduction leaves a member only its own piece of the result.
template <class Stream, bool scatters = false>
class Calls {
public:
    using Result = typename Stream::Result;

    explicit Calls(Stream stream) : stream_(std::move(stream)) {}

    template <class T>
    Result put(T *dest, const T *source, size_t count, int pe) const {
        return transfer(arrays(Routine::Put, dest, source, count, pe));
    }

    template <class T>
    Result put_nbi(T *dest, const T *source, size_t count, int pe) const {
        return transfer(arrays(Routine::PutNbi, dest, source, count, pe));
    }

    template <class T>
    Result get(T *dest, const T *source, size_t count, int pe) const {
        return transfer(arrays(Routine::Get, dest, source, count, pe));
    }

    template <class T>
    Result get_nbi(T *dest, const T *source, size_t count, int pe) const {
        return transfer(arrays(Routine::GetNbi, dest, source, count, pe));
    }

    template <class T>
    Result put_signal(T *dest, const T *source, size_t count, uint64_t *sig_addr, uint64_t signal,
                      int sig_op, int pe) const {
        return transfer(arrays(Routine::PutSignal, dest, source, count, pe), sig_addr, signal,
                        sig_op);
    }

    template <class T>
    Result put_signal_nbi(T *dest, const T *source, size_t count, uint64_t *sig_addr,
                          uint64_t signal, int sig_op, int pe) const {
        return transfer(arrays(Routine::PutSignalNbi, dest, source, count, pe), sig_addr, signal,
                        sig_op);
    }

    template <class T>
    Result iput(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t count,
                int pe) const {
        return strided(arrays(Routine::Iput, dest, source, count, pe), dst, sst, 1);
    }

    template <class T>
    Result iget(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t count,
                int pe) const {
        return strided(arrays(Routine::Iget, dest, source, count, pe), dst, sst, 1);
    }

    template <class T>
    Result ibput(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize,
                 size_t nblocks, int pe) const {
        return strided(arrays(Routine::Ibput, dest, source, nblocks, pe), dst, sst, bsize);
    }

    template <class T>
    Result ibget(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize,
                 size_t nblocks, int pe) const {
        return strided(arrays(Routine::Ibget, dest, source, nblocks, pe), dst, sst, bsize);
    }

    template <class T>
    Result p(T *dest, Same<T> value, int pe) const {
        Command command = arrays<T>(Routine::P, dest, nullptr, 1, pe);
        command.value = bits_of(value);
        return run<Family::word>(command);
    }

    Result signal_set(uint64_t *sig_addr, uint64_t signal, int pe) const {
        return word(Routine::SignalSet, sig_addr, signal, pe);
    }

    Result signal_add(uint64_t *sig_addr, uint64_t signal, int pe) const {
        return word(Routine::SignalAdd, sig_addr, signal, pe);
    }

    Result signal_fetch(const uint64_t *sig_addr, uint64_t *fetch) const {
        return word(Routine::SignalFetch, const_cast<uint64_t *>(sig_addr), 0, 0, fetch);
    }

    Result fence() const { return word(Routine::Fence); }

    Result quiet() const { return word(Routine::Quiet); }

    // A wait's last argument, unless it is null, receives what the device call returns. Kernels
    // read `status` and `values` when the wait runs.
    Result signal_wait_until(const uint64_t *sig_addr, int cmp, uint64_t value,
                             uint64_t *seen = nullptr) const {
        return wait(Routine::SignalWaitUntil, sig_addr, 1, nullptr, cmp, value, nullptr, seen);
    }

    template <class T>
    Result wait_until(const T *ivar, int cmp, Same<T> value) const {
        return wait(Routine::WaitUntil, ivar, 1, nullptr, cmp, value, nullptr);
    }

    template <class T>
    Result wait_until_all(const T *ivars, size_t count, const int *status, int cmp,
                          Same<T> value) const {
        return wait(Routine::WaitUntilAll, ivars, count, status, cmp, value, nullptr);
    }

    template <class T>
    Result wait_until_all_vector(const T *ivars, size_t count, const int *status, int cmp,
                                 const T *values) const {
        return wait(Routine::WaitUntilAllVector, ivars, count, status, cmp, 0, values);
    }

    template <class T>
    Result wait_until_any(const T *ivars, size_t count, const int *status, int cmp, Same<T> value,
                          size_t *index) const {
        return wait(Routine::WaitUntilAny, ivars, count, status, cmp, value, nullptr, index);
    }

    template <class T>
    Result wait_until_any_vector(const T *ivars, size_t count, const int *status, int cmp,
                                 const T *values, size_t *index) const {
        return wait(Routine::WaitUntilAnyVector, ivars, count, status, cmp, 0, values, index);
    }

    template <class T>
    Result wait_until_some(const T *ivars, size_t count, size_t *indices, const int *status,
                           int cmp, Same<T> value, size_t *found) const {
        return wait(Routine::WaitUntilSome, ivars, count, status, cmp, value, nullptr, found,
                    indices);
    }

    template <class T>
    Result wait_until_some_vector(const T *ivars, size_t count, size_t *indices, const int *status,
                                  int cmp, const T *values, size_t *found) const {
        return wait(Routine::WaitUntilSomeVector, ivars, count, status, cmp, 0, values, found,
                    indices);
    }

    Result sync(shmem_team_t team) const { return synchronize(Routine::Sync, team); }

    Result sync_all() const { return synchronize(Routine::SyncAll, SHMEM_TEAM_WORLD); }

    Result barrier(shmem_team_t team) const { return synchronize(Routine::Barrier, team); }

    Result barrier_all() const { return synchronize(Routine::BarrierAll, SHMEM_TEAM_WORLD); }

    template <class T>
    Result broadcast(shmem_team_t team, T *dest, const T *source, size_t count, int root) const {
        return movement(team, arrays(Routine::Broadcast, dest, source, count, root));
    }

    template <class T>
    Result collect(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return movement(team, arrays(Routine::Collect, dest, source, count));
    }

    template <class T>
    Result fcollect(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return movement(team, arrays(Routine::Fcollect, dest, source, count));
    }

    template <class T>
    Result alltoall(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return movement(team, arrays(Routine::Alltoall, dest, source, count));
    }

    template <class T>
    Result alltoalls(shmem_team_t team, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst,
                     size_t count) const {
        return movement(team, arrays(Routine::Alltoalls, dest, source, count), dst, sst);
    }

    template <class T>
    Result and_reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::AndReduce>(team, dest, source, count);
    }

    template <class T>
    Result or_reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::OrReduce>(team, dest, source, count);
    }

    template <class T>
    Result xor_reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::XorReduce>(team, dest, source, count);
    }

    template <class T>
    Result max_reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::MaxReduce>(team, dest, source, count);
    }

    template <class T>
    Result min_reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::MinReduce>(team, dest, source, count);
    }

    template <class T>
    Result sum_reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::SumReduce>(team, dest, source, count);
    }

    template <class T>
    Result prod_reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::ProdReduce>(team, dest, source, count);
    }

    template <class T>
    Result sum_inscan(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::SumInscan>(team, dest, source, count);
    }

    template <class T>
    Result sum_exscan(shmem_team_t team, T *dest, const T *source, size_t count) const {
        return reduce<Routine::SumExscan>(team, dest, source, count);
    }

private:
    // With fewer bytes than this for each block, more blocks cost more than they save.
    static constexpr size_t BLOCK_BYTES = 16 << 10;
    // With fewer bytes than this in all, the extra launches of stages cost more than they save.
    static constexpr size_t STAGED_BYTES = 4 * BLOCK_BYTES;
    // A collective's block has much to check before it starts, so it gets no more blocks than a
    // large GPU holds at once.
    static constexpr size_t MOST_COLLECTIVE_BLOCKS = 256;

    template <class T>
    static uint64_t bits_of(T value) {
        static_assert(IS_WORD<T>, "symheap: a queued value has 1, 2, 4 or 8 bytes; use put");
        Bits<T> bits;
        memcpy(&bits, &value, sizeof bits);
        return bits;
    }

    static Command command_for(Routine routine, int pe = 0) {
        Command command{};
        command.routine = routine, command.pe = pe;
        return command;
    }

    template <class T>
    static Command arrays(Routine routine, T *dest, const T *source, size_t count, int pe = 0) {
        Command command = command_for(routine, pe);
        command.dest = dest, command.source = source, command.count = count;
        command.width = sizeof(T), command.number = uint8_t(NUMBER_OF<T>);
        return command;
    }

    template <Family family>
    Result run(const Command &command, unsigned blocks = 1) const {
        return stream_.template launch<family>(command, blocks);
    }

    // If the size overflows, any number of blocks will do, because the kernel reports the overflow.
    unsigned blocks_for(const Command &command) const {
        const size_t blocks = command.count * command.width / BLOCK_BYTES;
        return blocks < 2 ? 1 : unsigned(std::min<size_t>(blocks, stream_.most_blocks()));
    }

    Result transfer(const Command &command) const {
        return run<Family::transfer>(command, blocks_for(command));
    }

    Result transfer(Command command, uint64_t *sig_addr, uint64_t signal, int sig_op) const {
        command.signal = sig_addr, command.value = signal, command.op = sig_op;
        const unsigned blocks = blocks_for(command);
        if (blocks == 1 || command.count * command.width < STAGED_BYTES) {
            return run<Family::transfer>(command);
        }
        return stream_.template launch_stages<Family::transfer>(command, blocks,
                                                                {Stage::bulk, Stage::close});
    }

    // The grid is sized to the longer array. A bad team or size is for the kernel to report.
    template <Family family>
    Result collective(const Command &command, bool has_part_for_each) const {
        const size_t bytes = command.count * command.width, slices = bytes / SLICE_GRAIN;
        size_t moved = bytes;
        if (has_part_for_each && slices > 1) {
            moved *= symheap_device_team_size(name_of(command), command.team);
        }
        if (moved < STAGED_BYTES || slices < 2) return run<family>(command);
        const auto blocks = unsigned(std::min<size_t>(
            {moved / BLOCK_BYTES, slices, MOST_COLLECTIVE_BLOCKS, stream_.most_blocks()}));
        if (blocks == 1) return run<family>(command);
        if (command.scatters && command.dest == command.source) {
            return stream_.template launch_stages<family>(
                command, blocks, {Stage::open, Stage::bulk, Stage::close, Stage::after});
        }
        return stream_.template launch_stages<family>(command, blocks,
                                                      {Stage::open, Stage::bulk, Stage::close});
    }

    Result strided(Command command, ptrdiff_t dst, ptrdiff_t sst, size_t block) const {
        command.dst = dst, command.sst = sst, command.block = block;
        return run<Family::strided>(command);
    }

    Result word(Routine routine, uint64_t *sig_addr = nullptr, uint64_t signal = 0, int pe = 0,
                uint64_t *fetch = nullptr) const {
        Command command = command_for(routine, pe);
        command.signal = sig_addr, command.value = signal, command.result = fetch;
        return run<Family::word>(command);
    }

    template <class T>
    Result wait(Routine routine, const T *ivars, size_t count, const int *status, int cmp,
                Same<T> value, const Same<T> *values, void *result = nullptr,
                size_t *indices = nullptr) const {
        static_assert(std::is_integral_v<T>, "symheap: waits act on integers");
        Command command = arrays<T>(routine, nullptr, ivars, count);
        command.status = status, command.op = cmp, command.value = bits_of(value);
        command.values = values, command.result = result, command.dest = indices;
        return run<Family::wait>(command);
    }

    Result synchronize(Routine routine, shmem_team_t team) const {
        Command command = command_for(routine);
        command.team = team;
        return run<Family::sync>(command);
    }

    Result movement(shmem_team_t team, Command command, ptrdiff_t dst = 1,
                    ptrdiff_t sst = 1) const {
        command.team = team, command.dst = dst, command.sst = sst;
        return collective<Family::movement>(command, command.routine != Routine::Broadcast);
    }

    template <Routine routine, class T>
    Result reduce(shmem_team_t team, T *dest, const T *source, size_t count) const {
        static_assert(
            (std::is_integral_v<T> && IS_WORD<T>) || (IS_FLOAT<T> && routine > Routine::XorReduce),
            "symheap: this type has no such operation");
        Command command = arrays(routine, dest, source, count);
        command.team = team, command.scatters = scatters;
        return collective<Family::reduce>(command, scatters);
    }

    Stream stream_;
};

// The base of a Stream that runs its work in order, so that stages are simply consecutive launches.
template <class Stream>
struct InOrder {
    using Result = void;

    template <Family family>
    void launch_stages(Command command, unsigned blocks, Stages stages) const {
        for (const Stage stage : stages) {
            command.stage = stage;
            static_cast<const Stream &>(*this).template launch<family>(command,
                                                                       blocks_in(stage, blocks));
        }
    }
};

// The most blocks for a copy. It is several times what the largest GPU holds at once, so that the
// last wave is a small part of the time.
constexpr unsigned MOST_GPU_BLOCKS = 4096;

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::detail
