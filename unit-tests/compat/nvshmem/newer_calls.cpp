// The device calls that NVSHMEM has gained since 3.4, its tiles, and DeepEP's calls. The same
// kernels run on a GPU and on host threads. Each is one block, of one warp or one warpgroup.
#ifdef __CUDACC__
#include <nvshmem.h>
#else
#include "simulated.hpp"
#endif

#include <device_host_transport/nvshmem_common_ibgda.h>

namespace {

constexpr nvshmem_team_t WORLD = NVSHMEM_TEAM_WORLD;
// Between nodes this many go by RMA, which a small message could overtake.
constexpr int COUNT = 1 << 16;
constexpr int CASE_WORDS = 8;

// A kernel's view. The arrays are symmetric and start as zeros.
struct Scene {
    int *source, *dest, *failed_line;
    uint64_t *words;
    nvshmemx_qp_handle_t pairs[2];
    int me, npes, left, right, rank, threads;

    __device__ int element(int pe, int index) const { return 100000 * pe + index; }

    __device__ void fill_source(int offset = 0) const {
        nvshmemx_flush_block();
        for (int i = rank; i < COUNT; i += threads) source[i] = element(me, i) + offset;
        nvshmemx_barrier_all_block();
    }

    // Whether this thread's share of `dest`'s first elements came from `pe`.
    __device__ bool has(int pe, int count, int offset = 0) const {
        bool all = true;
        for (int i = rank; i < count; i += threads) all &= dest[i] == element(pe, i) + offset;
        return all;
    }

    __device__ static symheap::detail::Queue ring(int number) {
        return {symheap::detail::state(), symheap::detail::shared_ring(unsigned(number))};
    }

    // How many entries a ring has had.
    __device__ static uint64_t entries(int number) { return ring(number).end(); }

    __device__ bool is_far(int pe) const { return !nvshmem_ptr(dest, pe); }
};

#define EXPECT(condition) ((condition) ? void() : void(*s.failed_line = __LINE__))

__device__ void queue_pairs(const Scene &s) {
    const nvshmemx_qp_handle_t first = s.pairs[0], second = s.pairs[1];
    s.fill_source();
    const uint64_t before[] = {s.entries(first), s.entries(second)};
    nvshmemx_quiet_block();
    nvshmemx_qp_int_put_nbi_warp(s.dest, s.source, COUNT, s.right, first);
    EXPECT(s.entries(first) - before[0] == s.is_far(s.right) && s.entries(second) == before[1]);
    nvshmemx_qp_quiet_block(s.right, &first, 1);
    EXPECT(s.ring(first).has_completed(s.entries(first)));
    // The quiet has completed the put, so a signal on the other pair cannot come early.
    if (s.rank == 0) nvshmemx_qp_signal_op(s.words, 1, NVSHMEM_SIGNAL_ADD, s.right, second);
    nvshmem_signal_wait_until(s.words, NVSHMEM_CMP_EQ, 1);
    EXPECT(s.has(s.left, COUNT));
    nvshmemx_quiet_warp();
    EXPECT(s.entries(second) - before[1] == s.is_far(s.right));

    s.fill_source(1);
    nvshmemx_qp_int_put_nbi_block(s.dest, s.source, COUNT, s.right, first);
    nvshmemx_qp_fence_warp(NVSHMEMX_PE_ALL, s.pairs, 2);
    if (s.rank == 0) nvshmemx_qp_uint64_p(s.words, 2, s.right, second);
    nvshmem_signal_wait_until(s.words, NVSHMEM_CMP_EQ, 2);
    EXPECT(s.has(s.left, COUNT, 1));

    s.fill_source(2);
    nvshmemx_qp_int_put_signal_nbi_block(s.dest, s.source, COUNT, s.words, 3, NVSHMEM_SIGNAL_SET,
                                         s.right, second);
    nvshmem_signal_wait_until(s.words, NVSHMEM_CMP_EQ, 3);
    EXPECT(s.has(s.left, COUNT, 2));

    // A barrier covers every pair.
    s.fill_source(3);
    nvshmemx_qp_int_put_nbi_block(s.dest, s.source, COUNT, s.right, second);
    nvshmemx_barrier_all_block();
    EXPECT(s.has(s.left, COUNT, 3));

    nvshmemx_qp_fence_block(s.right, nullptr, NVSHMEMX_QP_ALL);
    nvshmemx_qp_int_get_nbi_warp(s.dest, s.source, 100, s.right, first);
    nvshmemx_qp_quiet(NVSHMEMX_PE_ALL, nullptr, NVSHMEMX_QP_ALL);
    EXPECT(s.has(s.right, 100, 3));
    int own[2] = {};
    nvshmemx_qp_int_get(own, s.source + 5, 2, s.right, NVSHMEMX_QP_ANY);
    EXPECT(own[1] == s.element(s.right, 9));
    EXPECT(nvshmemx_qp_int_g(s.source, s.left, NVSHMEMX_QP_DEFAULT) == s.element(s.left, 3));
}

__device__ void flush_frees_the_source(const Scene &s) {
    s.fill_source();
    nvshmemx_int_put_nbi_block(s.dest, s.source, COUNT / 2, s.right);
    nvshmemx_qp_int_put_nbi_block(s.dest + COUNT / 2, s.source + COUNT / 2, COUNT / 2, s.right,
                                  s.pairs[0]);
    nvshmemx_flush_block();
    EXPECT(s.ring(s.pairs[0]).has_completed(s.entries(s.pairs[0])));
    for (int i = COUNT - 1 - s.rank; i >= 0; i -= s.threads) s.source[i] = -1;
    nvshmemx_fence_warp();
    if (s.rank == 0) nvshmemx_signal_op(s.words, 1, NVSHMEM_SIGNAL_SET, s.right);
    nvshmem_signal_wait_until(s.words, NVSHMEM_CMP_EQ, 1);
    EXPECT(s.has(s.left, COUNT));
    nvshmemx_fence_block();
    nvshmemx_signal_counted_reset(s.words);
    nvshmemx_flush(), nvshmemx_flush_warp();
    EXPECT(nvshmem_signal_fetch(s.words) == 0);
}

// As DeepEP does: a warp puts, and another thread then adds to a count, with no fence. The
// target polls by a load of its own.
__device__ void a_connection_keeps_its_order(const Scene &s) {
    using namespace symheap::detail;
    int *const count = reinterpret_cast<int *>(s.words);
    const auto *const word = reinterpret_cast<unsigned *>(count);
    const auto address = [](void *pointer) { return reinterpret_cast<uint64_t>(pointer); };
    const int number = ibgda_get_state()->num_rc_per_pe - 2;
    EXPECT((nvshmemi_get_p2p_ptr(address(s.dest), s.me, s.right) == 0) == s.is_far(s.right));
    for (int round = 1; round <= 4; ++round) {
        s.fill_source(round);
        const uint64_t before = s.entries(s.right + number);
        nvshmemi_ibgda_put_nbi_warp(address(s.dest), address(s.source), COUNT * sizeof(int),
                                    s.right, number, s.rank, round);
        if (s.rank == s.threads - 1) {
            EXPECT(s.entries(s.right + number) - before == s.is_far(s.right));
            if (round % 2) nvshmemi_ibgda_amo_nonfetch_add(count, -1, s.right, number);
            else nvshmemi_ibgda_rma_p(count, -round, s.right, number);
        }
        while (symheap::nvshmem::polled(load<Order::acquire, Scope::system>(word)) != -unsigned(round)) {}
        EXPECT(s.has(s.left, COUNT, round) && count[1] == 0);
        nvshmemx_fence_block();
        nvshmemi_ibgda_quiet(s.right, number);
        EXPECT(s.ring(s.right + number).has_completed(before + 2 * s.is_far(s.right)));
    }
    nvshmemi_ibgda_amo_nonfetch_add(s.words + 1, -1, s.right, number, true);
    nvshmemx_quiet_block();
    EXPECT(s.words[1] == uint64_t(-s.threads));
}

__device__ void regions(const Scene &s) {
    constexpr uint32_t BATCH = NVSHMEMX_REGION_HINT_BATCH_RMA;
    const auto is_active = [](uint32_t hints) {
        int active = -1;
        return nvshmemx_region_is_active(hints, &active) ? -1 : active;
    };
    nvshmemx_give_smem(s.words, size_t(nvshmemx_ask_smem(NVSHMEMX_SMEM_RECOMMENDED)));
    nvshmemx_region_handle_t handle = 0, inner = 0;
    nvshmemx_region_attrs_t batch = NVSHMEMX_REGION_ATTRS_INITIALIZER;
    batch.hints = BATCH;
    EXPECT(is_active(0) == 0 && is_active(2) == -1);
    EXPECT(!nvshmemx_region_start_block(&handle, &batch));
    EXPECT(is_active(BATCH) == 1);
    EXPECT(nvshmemx_region_start_block(&inner, nullptr) == NVSHMEMX_ERROR_INVALID_VALUE);
    EXPECT(nvshmemx_region_stop_block(handle + 1) == NVSHMEMX_ERROR_INVALID_VALUE);
    EXPECT(!nvshmemx_region_stop_block(handle));
    EXPECT(is_active(0) == 0);
    // This one is left open. The next launch must not find it.
    EXPECT(!nvshmemx_region_start_block(&handle, nullptr));
    EXPECT(is_active(0) == 1 && is_active(BATCH) == 0);
    nvshmemx_release_smem();
}

__device__ void atomics_on_halves(const Scene &s) {
    half *const pair = reinterpret_cast<half *>(s.words);
    if (s.rank == 0) nvshmem_half_atomic_set(pair, half(2.5f), s.right);
    if (s.rank == 1) EXPECT(float(nvshmem_half_atomic_swap(pair + 1, half(-4.f), s.right)) == 0);
    nvshmemx_barrier_all_block();
    EXPECT(float(pair[0]) == 2.5f && float(nvshmem_half_atomic_fetch(pair + 1, s.left)) == -4);
}

// Tiles lie in a matrix of this many columns. Their width is no whole number of vectors.
constexpr int PITCH = 64, ROWS = 5, COLUMNS = 11;

template <class T>
__host__ __device__ auto tile_at(T *corner, int rows = ROWS, int columns = COLUMNS) {
    return nvshmemx::Tensor(corner, nvshmemx::make_layout(nvshmemx::make_shape(rows, columns),
                                                          nvshmemx::make_stride(PITCH, ConstInt<1>{})));
}

using Tile = decltype(tile_at(static_cast<int *>(nullptr)));
struct Whole {};

// Checks `dest` within and around a tile, and clears it. `model` takes a row and a column.
template <class Model>
__device__ bool take_tile(const Scene &s, int rows, int columns, Model model) {
    bool all = true;
    for (int i = s.rank; i < (rows + 1) * PITCH; i += s.threads) {
        const int row = i / PITCH, column = i % PITCH;
        all &= s.dest[i] == (row < rows && column < columns ? model(row, column) : 0);
        s.dest[i] = 0;
    }
    nvshmemx_barrier_all_block();
    return all;
}

__device__ void tile_transfers(const Scene &s) {
    using namespace nvshmemx;
    const Tile from = tile_at(s.source + 1), to = tile_at(s.dest);
    const auto of = [&](int pe) {
        return [&s, pe](int row, int column) { return s.element(pe, row * PITCH + column + 1); };
    };
    s.fill_source();
    // The matrix ends 3 rows and 9 columns past the tile's corner.
    const auto start = make_shape(10, 20), end = make_shape(13, 29);
    tile_put_warp<Tile, Tile, decltype(start), PEER_PUSH_NBI>(from, to, start, end, s.right, 0);
    nvshmemx_barrier_all_block();
    EXPECT(take_tile(s, 3, 9, of(s.left)));

    const Tensor turned(s.source, make_layout(make_shape(ROWS, COLUMNS), make_stride(1, PITCH)));
    tile_get_block<decltype(turned), Tile, Whole, REMOTE_PULL_NBI>(turned, to, {}, {}, s.right, 0);
    nvshmemx_quiet_block();
    EXPECT(take_tile(s, ROWS, COLUMNS, [&](int row, int column) {
        return s.element(s.right, column * PITCH + row);
    }));

    constexpr auto PUSH = NVLS_ONE_SHOT_PUSH_NBI;
    if (s.me == 0 && s.rank == 0) tile_broadcast<Tile, Tile, Whole, PUSH>(WORLD, from, to, {}, {}, 0);
    tile_collective_wait_block<PUSH>(WORLD, 0);
    EXPECT(take_tile(s, ROWS, COLUMNS, of(0)));

    const Tile column = tile_at(s.dest, s.npes * ROWS);
    tile_allgather_block<Tile, Tile, Whole, PUSH>(WORLD, from, column, {}, {}, 0);
    tile_collective_wait_warp<PUSH>(WORLD, 0);
    EXPECT(take_tile(s, s.npes * ROWS, COLUMNS,
                     [&](int row, int at) { return of(row / ROWS)(row % ROWS, at); }));
}

__device__ void tile_reductions(const Scene &s) {
    using namespace nvshmemx;
    constexpr auto PULL = NVLS_ONE_SHOT_PULL_NBI, PUSH = NVLS_TWO_SHOT_PUSH_NBI;
    const Tile from = tile_at(s.source), to = tile_at(s.dest);
    const int last = s.npes - 1;
    const auto of = [&](int pe) {
        return [&s, pe](int row, int column) { return s.element(pe, row * PITCH + column); };
    };
    s.fill_source();
    tile_max_reduce_warp<Tile, Tile, Whole, PULL>(WORLD, from, to, {}, {}, 0);
    tile_collective_wait<PULL>(WORLD, 0);
    EXPECT(take_tile(s, ROWS, COLUMNS, of(last)));

    tile_min_reduce_block<Tile, Tile, Whole, PUSH>(WORLD, from, to, {}, {}, last, 0);
    tile_collective_wait_block<PUSH>(WORLD, 0);
    EXPECT(take_tile(s, ROWS, COLUMNS, of(0)));

    // As PyTorch does: each PE is the root of a tile of its own, but the second has none.
    const int root = s.me == 1 ? s.npes : s.me;
    tile_sum_rooted_reduce_block<Tile, Tile, Whole, PULL>(WORLD, tile_at(s.source + s.me), to, {},
                                                          {}, root, 0);
    tile_collective_wait<PULL>(WORLD, 0);
    EXPECT(take_tile(s, s.me == 1 ? 0 : ROWS, COLUMNS, [&](int row, int column) {
        return s.npes * (row * PITCH + column + s.me) + s.element(s.npes * last / 2, 0);
    }));

    // In place, on halves.
    half *const halves = reinterpret_cast<half *>(s.words);
    if (s.rank == 0) halves[0] = half(0.5f), halves[1] = half(float(s.me)), halves[2] = half(7.f);
    const Tensor two(halves, make_layout(make_shape(2), make_stride(1)));
    using Two = decltype(two);
    tile_sum_reduce_block<Two, Two, Whole, PUSH>(WORLD, two, two, {}, {}, 0, 0);
    tile_collective_wait_block<PUSH>(WORLD, 0);
    EXPECT(float(halves[0]) == 0.5f * float(s.npes) && float(halves[2]) == 7 &&
           float(halves[1]) == float(s.npes * last / 2));
}

__device__ void warpgroups(const Scene &s) {
    using namespace nvshmemx;
    s.fill_source();
    tile_put_warpgroup<Tile, Tile, Whole, PEER_PUSH_NBI>(tile_at(s.source), tile_at(s.dest), {}, {},
                                                         s.right, 0);
    nvshmemx_barrier_warpgroup(WORLD);
    EXPECT(take_tile(s, ROWS, COLUMNS,
                     [&](int row, int column) { return s.element(s.left, row * PITCH + column); }));
}

template <void body(const Scene &)>
__device__ void play(Scene s, unsigned rank, unsigned threads) {
    s.me = nvshmem_my_pe(), s.npes = nvshmem_n_pes(), s.rank = int(rank), s.threads = int(threads);
    s.left = (s.me + s.npes - 1) % s.npes, s.right = (s.me + 1) % s.npes;
    for (int i = s.rank; i < COUNT; i += s.threads) s.dest[i] = 0;
    for (int i = s.rank; i < CASE_WORDS; i += s.threads) s.words[i] = 0;
    nvshmemx_barrier_all_block();
    body(s);
    nvshmemx_barrier_all_block();
}

#ifdef __CUDACC__
template <void body(const Scene &)>
__global__ void kernel(Scene s) {
    play<body>(s, threadIdx.x, blockDim.x);
}
#endif

template <void body(const Scene &)>
void run(const Scene &s, [[maybe_unused]] unsigned threads_on_gpu = 32) {
    int line = -1;
#ifdef __CUDACC__
    kernel<body><<<1, threads_on_gpu>>>(s);
    cudaMemcpy(&line, s.failed_line, sizeof line, cudaMemcpyDeviceToHost);
#else
    launch(3, [&](unsigned rank) { play<body>(s, rank, 3); });
    cuMemcpy(CUdeviceptr(&line), CUdeviceptr(s.failed_line), sizeof line);
#endif
    if (line == 0) return;
    fprintf(stderr, "%s:%d: failed on PE %d\n", __FILE__, line, shmem_my_pe());
    exit(99);
}

}  // namespace

void newer_calls() {
    Scene s{};
    s.source = static_cast<int *>(nvshmem_calloc(2 * COUNT + 1, sizeof(int)));
    s.dest = s.source + COUNT, s.failed_line = s.dest + COUNT;
    s.words = static_cast<uint64_t *>(nvshmem_calloc(CASE_WORDS, sizeof *s.words));
    for (nvshmemx_qp_handle_t &pair : s.pairs) {
        nvshmemx_qp_handle_t *made;
        if (nvshmemx_qp_create(1, &made)) exit(99);
        pair = *made;
        free(made);
    }
    run<queue_pairs>(s);
    run<flush_frees_the_source>(s);
    run<a_connection_keeps_its_order>(s);
    run<regions>(s), run<regions>(s);
    run<atomics_on_halves>(s);
    run<tile_transfers>(s);
    run<tile_reductions>(s);
    run<warpgroups>(s, 128);
    nvshmem_free(s.words), nvshmem_free(s.source);
}
