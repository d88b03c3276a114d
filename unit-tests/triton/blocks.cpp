// The bitcode's entry points on host threads. As in a Triton program, every thread of a block makes
// each call, and the call must act once.
#include <functional>
#include <thread>
#include <vector>

#include "../../device/bitcode/calls.cpp"
#include "../../device/bitcode/nvshmem.cpp"
#include "../harness.h"

namespace {

struct Threads {
    explicit Threads(unsigned size) : block(size), words(size) {}
    symheap::host_block block;
    std::vector<uint64_t> words;
};

thread_local Threads *threads;
thread_local unsigned rank;

// Every thread gives a word, and gets what `read` makes of them all.
template <class Read>
uint64_t pool(uint64_t word, Read read) {
    threads->words[rank] = word;
    sync_threads();
    const uint64_t result = read(threads->words);
    sync_threads();
    return result;
}

void launch(unsigned size, const std::function<void()> &kernel) {
    Threads shared(size);
    std::vector<std::thread> running;
    for (unsigned each = 0; each < size; ++each) {
        running.emplace_back([&, each] { threads = &shared, rank = each, kernel(); });
    }
    for (std::thread &thread : running) thread.join();
}

constexpr unsigned SIZE = 4;
// Enough for the proxy to use the source in place, where a short put goes in the ring.
constexpr size_t PART = 4 * KIB, BYTES = SIZE * PART;
char *in, *out;
uint64_t *signals;

// The leader starts first, so a call that did not wait for the others would miss their parts.
void store_own_part(char *array, uint64_t seed) {
    nap(200 * rank);
    fill(array + rank * PART, PART, seed + rank);
}

void check_parts(const char *array, uint64_t seed) {
    for (unsigned part = 0; part < SIZE; ++part)
        CHECK_FILLED(array + part * PART, PART, seed + part);
}

// Runs a kernel that makes `operations` on its right neighbour, however many threads it has.
void expect(uint64_t operations, const std::function<void()> &kernel) {
    signals[0] = signals[1] = 0;
    shmem_barrier_all();
    const shmemx_stats_t before = stats();
    launch(SIZE, kernel);
    shmem_barrier_all();
    const shmemx_stats_t after = stats();
    CHECK_EQ(after.direct - before.direct, is_near(right) ? operations : 0);
    CHECK_EQ(after.ring - before.ring, is_near(right) ? 0 : operations);
    CHECK_EQ(after.fabric != before.fabric, !is_near(right));
}

void a_broadcast_spells_any_value() {
    // A block of 40 has a second warp, which holds other values and must not be heard.
    for (const unsigned size : {1, 3, 40}) {
        launch(size, [] {
            for (const uint64_t value : {0ul, 31ul, 32ul, 1ul << 63, ~0ul, 0x0123456789abcdeful}) {
                CHECK_EQ(Block{}.broadcast(rank == 0 ? value : ~value), value);
            }
        });
    }
}

void a_put_signals_once() {
    for (const auto put : {symheap_put_signal_block, symheap_put_signal_nbi_block}) {
        memset(in, 0, BYTES);
        expect(2, [&] {
            CHECK_EQ(symheap_my_pe(), me);
            CHECK_EQ(symheap_n_pes(), npes);
            store_own_part(out, 10 * me);
            put(in, out, BYTES, signals, 5, SHMEM_SIGNAL_ADD, right);
            CHECK_EQ(symheap_signal_wait_until_block(signals, SHMEM_CMP_NE, 0), 5);
            check_parts(in, 10 * left);
            symheap_quiet_block();
        });
        CHECK_EQ(signals[0], 5);
    }
}

void a_signal_follows_a_fence() {
    for (const auto put : {symheap_put_block, symheap_put_nbi_block}) {
        memset(in, 0, BYTES);
        expect(3, [&] {
            store_own_part(out, 20 * me);
            put(in, out, BYTES, right);
            symheap_signal_op_block(signals + 1, 7, SHMEM_SIGNAL_SET, right);
            symheap_fence_block();
            symheap_signal_op_block(signals, 1, SHMEM_SIGNAL_ADD, right);
            symheap_signal_wait_until_block(signals, SHMEM_CMP_GE, 1);
            check_parts(in, 20 * left);
            CHECK_EQ(symheap_signal_fetch_block(signals + 1), 7);
        });
        CHECK_EQ(signals[0], 1);
    }
}

// A barrier pairs with the other PEs' one barrier, although their blocks differ in size.
void a_get_follows_a_barrier() {
    launch(me % 2 ? 1 : SIZE, [] {
        for (unsigned round = 0; round < 2; ++round) {
            if (rank + 1 == thread_count()) nap(1000), fill(out, BYTES, me + round);
            symheap_barrier_all_block();
            (round ? symheap_get_nbi_block : symheap_get_block)(in, out, BYTES, right);
            if (round) symheap_quiet_block();
            CHECK_FILLED(in, BYTES, right + round);
            if (const char *theirs = symheap_ptr(out, right))
                CHECK_FILLED(theirs, BYTES, right + round);
            CHECK_EQ(symheap_ptr(out, right) != nullptr, is_near(right));
            symheap_barrier_block(SHMEM_TEAM_WORLD);
        }
    });
}

// With the constants of NVSHMEM, and with those of PyTorch's manual.
void nvshmem_transfers() {
    for (const int add : {int(NVSHMEM_SIGNAL_ADD), 5}) {
        memset(in, 0, BYTES);
        expect(3, [&] {
            store_own_part(out, 30 * me);
            nvshmemx_int32_put_signal_block(in, out, BYTES / 4, signals, 2, add, right);
            CHECK_EQ(nvshmem_signal_wait_until(signals, NVSHMEM_CMP_GE, 1), 2);
            check_parts(in, 30 * left);
            if (rank == 0)
                nvshmemx_signal_op(signals + 1, 3, add == 5 ? 0 : NVSHMEM_SIGNAL_SET, right);
            nvshmem_int_wait_until(reinterpret_cast<int *>(signals + 1), NVSHMEM_CMP_EQ, 3);
        });
        CHECK_EQ(signals[0], 2);
    }
    expect(1, [] { nvshmemx_getmem_block(in, out, BYTES, right), check_parts(in, 30 * right); });
    // A thread's routine acts for each thread that calls it.
    expect(SIZE, [] { CHECK(nvshmem_uint64_atomic_fetch_add(signals, 1, right) < SIZE); });
    CHECK_EQ(signals[0], SIZE);
}

// PyTorch calls a thread's barrier and reduction from every thread.
void nvshmem_collectives() {
    launch(me % 2 ? 1 : SIZE, [] {
        float *const from = reinterpret_cast<float *>(out), *const to =
                                                                reinterpret_cast<float *>(in);
        const size_t count = BYTES / sizeof(float);
        for (size_t at = rank; at < count; at += thread_count()) from[at] = float(at + me);
        nvshmem_barrier_all();
        nvshmem_float_sum_reduce(0, to, from, count);
        for (size_t at = 0; at < count; ++at) CHECK_EQ(to[at], at * npes + npes * (npes - 1) / 2);
        nvshmem_sync_all();
        nvshmemx_alltoallmem_block(0, to, from, sizeof(float));
        for (int pe = 0; pe < npes; ++pe) CHECK_EQ(to[pe], me + pe);
        nvshmemx_barrier_block(0);
        nvshmemx_float_fcollect_block(0, to, from, 1);
        for (int pe = 0; pe < npes; ++pe) CHECK_EQ(to[pe], pe);
        nvshmemx_team_sync_block(0);
        nvshmemx_broadcastmem_block(0, to, from, BYTES, npes - 1);
        CHECK_EQ(to[count - 1], count - 1 + npes - 1);
    });
}

}  // namespace

namespace symheap::detail {
inline namespace on_host {

unsigned thread_rank() { return rank; }
unsigned thread_count() { return unsigned(threads->words.size()); }
unsigned own_block() { return threads->block.member(rank).block(); }
void sync_threads() { threads->block.member(rank).sync(); }

unsigned count_votes(bool vote) {
    return unsigned(pool(vote, [](auto &all) { return std::count(all.begin(), all.end(), 1); }));
}

uint64_t from_first_lane(uint64_t value) {
    return pool(value, [](auto &all) { return all[rank & ~31u]; });
}

}  // namespace on_host
}  // namespace symheap::detail

int main() {
    start();
    in = static_cast<char *>(symmetric(BYTES)), out = static_cast<char *>(symmetric(BYTES));
    signals = static_cast<uint64_t *>(symmetric(2 * sizeof *signals));
    RUN(a_broadcast_spells_any_value);
    RUN(a_put_signals_once);
    RUN(a_signal_follows_a_fence);
    RUN(a_get_follows_a_barrier);
    RUN(nvshmem_transfers);
    RUN(nvshmem_collectives);
    return finish();
}
