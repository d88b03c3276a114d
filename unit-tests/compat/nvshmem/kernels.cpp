// NVSHMEM's device routines, on host threads.
#include "simulated.hpp"

#include <string>

#include "support.hpp"

namespace {

constexpr nvshmem_team_t WORLD = NVSHMEM_TEAM_WORLD;

void comparisons() {
    Array<int> five(1);
    five.fill(1, [](int) { return 5; });
    launch(1, [&](unsigned) {
        for (const Comparison &each : COMPARISONS) {
            CHECK_EQ(nvshmem_int_test(five, each.cmp, 4), each.with_4);
            CHECK_EQ(nvshmem_int_test_all(five, 1, nullptr, each.cmp, 5), each.with_5);
            CHECK_EQ(nvshmem_int_test_any(five, 1, nullptr, each.cmp, 6) == 0, each.with_6);
        }
    });
}

void transfers_and_atomics() {
    Array<int> source(64), dest(72);
    Array<uint64_t> signal(1);
    Array<half> halves(1);
    source.fill(64, [](int i) { return 100 * me + i; });
    launch(3, [&](unsigned rank) {
        nvshmemx_put128_nbi_warp(dest, source, 8, right);
        nvshmem_int_atomic_inc(dest + 64, right);
        nvshmemx_half_atomic_add(halves, half(0.5f), right);
        nvshmem_fence();
        nvshmemx_int_put_signal_block(dest + 32, source + 32, 32, signal, 7, NVSHMEM_SIGNAL_SET,
                                      right);
        CHECK_EQ(nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GT, 0), 7);
        for (int i = 0; i < 64; ++i) CHECK_EQ(dest[i], 100 * left + i);
        nvshmemx_barrier_all_block();
        CHECK(dest[64] == 3 && float(nvshmem_half_g(halves, right)) == 1.5f);
        nvshmemx_signal_op(signal, 1, NVSHMEM_SIGNAL_ADD, right);
        nvshmem_uint64_wait_until(signal, NVSHMEM_CMP_EQ, 10);
        nvshmemx_iget32_warp(dest + 66, source, 2, 5, 2, right);
        CHECK(dest[66] == 100 * right && dest[68] == 100 * right + 5);
        if (rank == 0) CHECK_EQ(nvshmem_ptr(dest, right) != nullptr, is_near(right));
    });
}

void teams_and_collectives() {
    nvshmem_team_t backwards;
    CHECK(!nvshmem_team_split_strided(WORLD, npes - 1, -1, npes, nullptr, 0, &backwards));
    Array<int> cells(npes + 2);
    cells.fill(1, [](int) { return me; });
    launch(3, [&](unsigned) {
        CHECK(nvshmem_my_pe() == me && nvshmem_team_my_pe(backwards) == npes - 1 - me);
        CHECK_EQ(nvshmem_team_n_pes(NVSHMEM_TEAM_INVALID), -1);
        CHECK(!nvshmemx_int_min_reduce_warp(NVSHMEMX_TEAM_NODE, cells + 1, cells, 1));
        CHECK_EQ(cells[1], me - nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE));
        CHECK(!nvshmemx_fcollectmem_block(backwards, cells + 2, cells, sizeof(int)));
        for (int i = 0; i < npes; ++i) CHECK_EQ(cells[2 + i], npes - 1 - i);
    });
    nvshmem_team_destroy(backwards);
    check_reduce_scatter([](int *dest, const int *source, size_t count) {
        launch(3, [&](unsigned) {
            nvshmemx_int_sum_reducescatter_block(WORLD, dest, source, count);
        });
    });
}

void gather_into_too_little(uint64_t *word) {
    using namespace nvshmemx;
    const Tensor one(word, make_layout(make_shape(1), make_stride(1)));
    const Tensor none(word, make_layout(make_shape(0), make_stride(1)));
    using Tile = decltype(one);
    tile_allgather<Tile, Tile, shape<>, NVLS_ONE_SHOT_PUSH_NBI>(WORLD, one, none, {}, {}, 0);
}

}  // namespace

void kernels() {
    comparisons();
    transfers_and_atomics();
    teams_and_collectives();
}

void misuse_in_kernel(const char *name) {
    const std::string what = name;
    Array<uint64_t> word(1);
    launch(1, [&](unsigned) {
        if (what == "kernel-comparison") nvshmem_uint64_wait_until_all(word, 1, nullptr, 6, 0);
        if (what == "kernel-signal-op") nvshmem_putmem_signal(word, word, 0, word, 1, 1, 0);
        if (what == "kernel-pair") nvshmemx_qp_uint64_p(word, 1, 0, -3);
        if (what == "kernel-gather") gather_into_too_little(word);
        if (what == "kernel-team") nvshmem_barrier(42);
        if (what == "kernel-exit" && me == npes - 1) nvshmem_global_exit(7);
        if (what == "kernel-exit") nvshmem_signal_wait_until(word, NVSHMEM_CMP_NE, 0);
    });
}
