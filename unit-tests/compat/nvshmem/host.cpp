// NVSHMEM's host and stream routines, from g++ on the test libcuda. An argument names a misuse.
#include <shmem.h>

extern "C" {
#include <nvshmem.h>
}
#include <nvshmemx.h>

#include <dlfcn.h>

#include <string>
#include <thread>

#include "../../gpu/libcuda/test_cuda.h"
#include "support.hpp"

namespace {

static_assert(NVSHMEM_CMP_EQ == 0 && NVSHMEM_CMP_LE == 3 && NVSHMEM_CMP_GE == 5);
static_assert(NVSHMEM_SIGNAL_SET == 9 && NVSHMEM_SIGNAL_ADD == 10);
static_assert(NVSHMEM_TEAM_INVALID == -1 && NVSHMEM_TEAM_WORLD == 0 && NVSHMEMX_TEAM_NODE == 2);
static_assert(sizeof(nvshmemx_uniqueid_t) == 128);

constexpr nvshmem_team_t WORLD = NVSHMEM_TEAM_WORLD;
cudaStream_t stream;

void wait() { CHECK(!cuStreamSynchronize(stream)); }

int setting(const char *name) { return atoi(getenv(name)); }

CUcontext choose_gpu(int ordinal) {
    int count;
    CUdevice device;
    CUcontext context;
    CHECK(!cuInit(0) && !cuDeviceGetCount(&count) && !cuDeviceGet(&device, ordinal % count));
    CHECK(!cuDevicePrimaryCtxRetain(&context, device) && !cuCtxSetCurrent(context));
    return context;
}

// The library would have chosen the other GPU, and no PE waits for one that has not chosen.
void the_gpu_is_chosen_after_init() {
    nvshmem_barrier_all();
    CHECK_EQ(nvshmemx_init_status(), NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    if (me != 0) choose_gpu(me + 1);
    nvshmem_sync_all();
    CHECK_EQ(nvshmemx_init_status(), NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    choose_gpu(me + 1);
    nvshmem_barrier_all();
    CHECK_EQ(nvshmemx_init_status(), NVSHMEM_STATUS_IS_INITIALIZED);
}

void memory() {
    void *small[] = {nvshmem_malloc(1), nvshmem_align(8, 1)}, *wide = nvshmem_align(8192, 1);
    CHECK(uintptr_t(small[1]) % 512 == 0 && uintptr_t(wide) % 8192 == 0);
    for (void *block : {small[0], small[1], wide}) {
        cudaPointerAttributes attributes;
        CHECK(!cudaPointerGetAttributes(&attributes, block));
        CHECK_EQ(attributes.type, cudaMemoryTypeDevice);
        CHECK(nvshmem_ptr(block, me) == block);
        CHECK_EQ(nvshmem_ptr(block, right) != nullptr, is_near(right));
        nvshmem_free(block);
    }
    CHECK(!nvshmem_malloc(0));
    nvshmem_free(nullptr);
    Array<int>(100).fill(100, [](int) { return -1; });
    CHECK(Array<int>(100).first(100) == std::vector<int>(100));
}

void teams() {
    const int per_node = setting("TEST_PES_PER_NODE"), node = me / per_node, place = me % per_node;
    CHECK_EQ(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE), place);
    CHECK_EQ(nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE), std::min(per_node, npes - node * per_node));
    CHECK_EQ(nvshmem_team_my_pe(NVSHMEMX_TEAM_SAME_MYPE_NODE), node);
    CHECK_EQ(nvshmem_team_translate_pe(NVSHMEMX_TEAM_SAME_MYPE_NODE, 0, WORLD), place);
    CHECK_EQ(nvshmem_team_n_pes(NVSHMEM_TEAM_INVALID), -1);

    nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER, seen;
    config.num_contexts = 3;
    nvshmem_team_t evens, row, column;
    CHECK(!nvshmem_team_split_strided(WORLD, 0, 2, (npes + 1) / 2, &config,
                                      NVSHMEM_TEAM_NUM_CONTEXTS, &evens));
    CHECK_EQ(evens == NVSHMEM_TEAM_INVALID, me % 2);
    CHECK(me % 2 || (!nvshmem_team_get_config(evens, &seen) && seen.num_contexts == 3));
    CHECK(!nvshmem_team_split_2d(WORLD, 2, nullptr, 0, &row, nullptr, 0, &column));
    CHECK(nvshmem_team_my_pe(row) == me % 2 && nvshmem_team_my_pe(column) == me / 2);

    Array<int> cells(3);
    cells.fill(1, [](int) { return 1; });
    for (const int team : {1, 2, 3, evens, row, column}) {
        if (team == NVSHMEM_TEAM_INVALID) continue;
        CHECK(!nvshmem_int_sum_reduce(team, cells + 1, cells, 1));
        CHECK(!nvshmemx_int_sum_reduce_on_stream(team, cells + 2, cells, 1, stream));
        wait();
        CHECK(cells.at(1) == nvshmem_team_n_pes(team) && cells.at(2) == cells.at(1));
        CHECK(!nvshmem_barrier(team));
    }
    for (const int team : {evens, row, column}) nvshmem_team_destroy(team);
}

void transfers() {
    Array<long> source(8), dest(8);
    source.fill(8, [](int i) { return 100 * me + i; });
    const long from = 100 * left, to = 100 * right;
    nvshmem_long_put(dest, source, 1, right);
    nvshmem_put128_nbi(dest + 1, source + 1, 1, right);
    nvshmem_iput64(dest + 3, source, 2, 3, 2, right);
    nvshmem_getmem(dest + 4, source + 4, 8, right);
    nvshmem_long_p(dest + 6, -1, right);
    nvshmem_barrier_all();
    CHECK(dest.first(8) ==
          std::vector<long>({from, from + 1, from + 2, from, to + 4, from + 3, -1, 0}));

    CHECK_EQ(nvshmem_long_atomic_fetch_add(dest + 7, 0, me), 0);
    nvshmem_sync_all();
    nvshmem_long_atomic_add(dest + 7, 5, right);
    nvshmem_quiet();
    CHECK_EQ(nvshmem_long_atomic_compare_swap(dest + 7, 5, 9, right), 5);
    CHECK_EQ(nvshmem_long_g(dest + 7, right), 9);

    Array<uint64_t> signal(1);
    nvshmemx_signal_op(signal, 3, NVSHMEM_SIGNAL_SET, right);
    nvshmem_fence();
    nvshmem_putmem_signal(dest, source, 8, signal, 4, NVSHMEM_SIGNAL_ADD, right);
    nvshmem_barrier_all();
    CHECK_EQ(nvshmem_signal_fetch(signal), 7);
}

void half_types() {
    Array<half> halves(7);
    Array<__nv_bfloat16> wide(2 * npes);
    nvshmem_half_p(halves, half(1.5f), right);
    nvshmemx_bfloat16_p_on_stream(wide, __nv_bfloat16(2.5f), right, stream);
    nvshmemx_quiet_on_stream(stream);
    CHECK(float(nvshmemx_bfloat16_g_on_stream(wide, right, stream)) == 2.5f);
    nvshmem_quiet();
    CHECK(float(nvshmem_half_g(halves, right)) == 1.5f);

    halves.fill(7, [](int i) { return float(i) + 0.5f; });
    CHECK(!nvshmem_half_sum_reduce(WORLD, halves, halves, 7));
    for (int i = 0; i < 7; ++i) CHECK(float(halves.at(i)) == (float(i) + 0.5f) * float(npes));
    CHECK(!nvshmemx_half_sum_reduce_on_stream(WORLD, halves, halves, 1, stream));
    wait();
    CHECK(float(halves.at(0)) == 0.5f * float(npes * npes));

    // Enough for a kernel to combine.
    constexpr int MANY = 3000;
    Array<half> more_halves(MANY);
    Array<__nv_bfloat16> more_wide(MANY);
    more_halves.fill(MANY, [](int i) { return float(i % 9 - me); });
    more_wide.fill(MANY, [](int i) { return float(i % 9 - me); });
    const uint64_t folded = test_cuda_folded();
    CHECK(!nvshmem_half_sum_reduce(WORLD, more_halves, more_halves, MANY));
    CHECK(!nvshmem_bfloat16_sum_reduce(WORLD, more_wide, more_wide, MANY));
    CHECK(me != 0 || test_cuda_folded() > folded);
    const auto half_sums = more_halves.first(MANY);
    const auto wide_sums = more_wide.first(MANY);
    for (int i = 0; i < MANY; ++i) {
        const auto sum = float(i % 9 * npes - npes * (npes - 1) / 2);
        CHECK(float(half_sums[i]) == sum && float(wide_sums[i]) == sum);
    }

    wide.fill(npes, [](int i) { return float(-i - me); });
    CHECK(!nvshmem_bfloat16_min_reducescatter(WORLD, wide + npes, wide, 1));
    CHECK(!nvshmemx_bfloat16_max_reducescatter_on_stream(WORLD, wide, wide, 1, stream));
    wait();
    CHECK(float(wide.at(npes)) == float(1 - npes - me) && float(wide.at(0)) == float(-me));
}

void collectives() {
    Array<int> source(npes), dest(npes);
    source.fill(npes, [](int i) { return 10 * me + i; });
    const auto expect = [&](int status, int count, auto value) {
        wait();
        CHECK(!status);
        for (int i = 0; i < count; ++i) CHECK_EQ(dest.at(i), value(i));
        dest.fill(npes, [](int) { return -1; });
    };
    const auto mine = [](int i) { return 10 * i + me; };
    expect(nvshmem_int_alltoall(WORLD, dest, source, 1), npes, mine);
    expect(nvshmemx_alltoallmem_on_stream(WORLD, dest, source, 4, stream), npes, mine);
    const auto firsts = [](int i) { return 10 * i; };
    expect(nvshmem_fcollectmem(WORLD, dest, source, 4), npes, firsts);
    expect(nvshmemx_int_fcollect_on_stream(WORLD, dest, source, 1, stream), npes, firsts);
    const auto last = [](int i) { return 10 * (npes - 1) + i; };
    expect(nvshmem_int_broadcast(WORLD, dest, source, npes, npes - 1), npes, last);
    expect(nvshmemx_int32_broadcast_on_stream(WORLD, dest, source, npes, npes - 1, stream), npes,
           last);
    expect(nvshmem_int32_xor_reducescatter(WORLD, dest, source, 1), 1, [](int) {
        int bits = 0;
        for (int pe = 0; pe < npes; ++pe) bits ^= 10 * pe + me;
        return bits;
    });

    check_reduce_scatter([](int *to, const int *from, size_t count) {
        CHECK(!nvshmem_int_sum_reducescatter(WORLD, to, from, count));
    });
    check_reduce_scatter([](int *to, const int *from, size_t count) {
        CHECK(!nvshmemx_int_sum_reducescatter_on_stream(WORLD, to, from, count, stream));
        wait();
    });
}

void a_graph_replays_stream_calls() {
    Array<int> source(4), dest(4);
    Array<uint64_t> signals(2);
    source.fill(4, [](int i) { return 10 * me + i; });
    CUgraph graph;
    CUgraphExec executable;
    CHECK(!cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    nvshmemx_int_iput_on_stream(dest, source, 1, 2, 2, right, stream);
    nvshmemx_put32_signal_on_stream(dest + 2, source + 3, 1, signals, 5, NVSHMEM_SIGNAL_SET, right,
                                    stream);
    nvshmemx_signal_op_on_stream(signals + 1, 2, NVSHMEM_SIGNAL_ADD, right, stream);
    nvshmemx_signal_wait_until_on_stream(signals, NVSHMEM_CMP_GE, 4, stream);
    nvshmemx_int_wait_until_all_on_stream(dest + 2, 1, nullptr, NVSHMEM_CMP_LE, 999, stream);
    nvshmemx_barrier_all_on_stream(stream);
    CHECK(!cuStreamEndCapture(stream, &graph) && !cuGraphInstantiate(&executable, graph, 0));
    CHECK_EQ(signals.at(1), 0);
    nvshmem_sync_all();
    for (int i = 0; i < 3; ++i) CHECK(!cuGraphLaunch(executable, stream));
    wait();
    CHECK(dest.first(4) == std::vector<int>({10 * left, 10 * left + 2, 10 * left + 3, 0}));
    CHECK(signals.at(0) == 5 && signals.at(1) == 6);
    CHECK(!cuGraphExecDestroy(executable) && !cuGraphDestroy(graph));
}

void a_registered_buffer_is_open_to_streams() {
    Array<int> dest(1);
    int *const pageable = static_cast<int *>(aligned_alloc(4096, 4096));
    *pageable = 40 + me;
    CHECK(!nvshmemx_buffer_register(pageable, 4096) && !nvshmemx_buffer_register(dest, 4));
    CHECK_EQ(pinned_buffers, 1);
    nvshmemx_int_put_on_stream(dest, pageable, 1, right, stream);
    nvshmemx_barrier_on_stream(WORLD, stream);
    wait();
    CHECK_EQ(dest.at(0), 40 + left);
    CHECK(!nvshmemx_buffer_unregister(dest) && pinned_buffers == 1);
    nvshmemx_buffer_unregister_all();
    CHECK_EQ(pinned_buffers, 0);
    free(pageable);
}

void a_module_gets_the_state() {
    CUmodule module;
    CUdeviceptr pointer;
    size_t bytes;
    CHECK(!cuModuleLoadDataEx(&module, ".version 8.0 .const .b8 symheap_state[8];", 0, {}, {}));
    CHECK(!cuModuleGetGlobal(&pointer, &bytes, module, "symheap_state"));
    const auto state = [&] {
        symheap::detail::State seen;
        CHECK(!cuMemcpy(CUdeviceptr(&seen), pointer, sizeof seen));
        return seen;
    };
    CHECK(!nvshmemx_cumodule_init(module));
    CHECK(state().attached && int(state().me) == me && int(state().npes) == npes);
    CHECK(!nvshmemx_cumodule_finalize(module) && !state().attached);
    CHECK(!cuModuleUnload(module));
}

void a_flush_frees_the_source() {
    constexpr int count = 1 << 18;
    Array<int> source(count), dest(count);
    for (const bool on_stream : {false, true}) {
        source.fill(count, [&](int i) { return i + me + on_stream; });
        if (on_stream) {
            nvshmemx_int_put_nbi_on_stream(dest, source, count, right, stream);
            nvshmemx_flush_on_stream(stream);
            CHECK(!cuStreamSynchronize(stream));
        } else {
            nvshmem_int_put_nbi(dest, source, count, right);
            nvshmemx_flush();
        }
        nvshmemx_signal_counted_reset(reinterpret_cast<uint64_t *>(source + count - 2));
        CHECK_EQ(source.at(count - 1), 0);
        nvshmem_barrier_all();
        CHECK_EQ(dest.at(count - 1), count - 1 + left + on_stream);
    }
}

void a_region_is_its_threads() {
    nvshmemx_region_handle_t handle;
    const auto is_active = [] {
        int active = -1;
        CHECK(!nvshmemx_region_is_active(NVSHMEMX_REGION_HINT_NONE, &active));
        return active;
    };
    CHECK(!is_active() && !nvshmemx_region_start(&handle, nullptr) && is_active());
    std::thread([&] { CHECK(!is_active() && nvshmemx_region_stop(handle)); }).join();
    CHECK(!nvshmemx_region_stop(handle) && !is_active());
    const std::string again = nvshmemx_status_string(nvshmemx_region_stop(handle));
    CHECK(again == "NVSHMEMX_ERROR_INVALID_VALUE");
}

void collective_launch() {
    int largest;
    CHECK(!nvshmemx_collective_launch_query_gridsize(&me, 32, nullptr, 0, &largest));
    CHECK(!nvshmemx_collective_launch(&me, dim3(0, 0, 0), 32, nullptr, 0, stream));
    CHECK(largest == 8 && launched_blocks == 8);
    cudaLaunchAttribute own{};
    own.id = cudaLaunchAttributePriority;
    nvshmemx_collective_launch_attr_t attr{{5, 32, 0, stream, &own, 1}};
    CHECK(!nvshmemx_collective_launch_attr(&attr, &me, nullptr) && launched_blocks == 5);
    own.id = cudaLaunchAttributeCooperative;
    CHECK(!nvshmemx_collective_launch_attr(&attr, &me, nullptr) && launched_blocks == 0);
    // The library's own largest grid leaves one of the four multiprocessors for a wait.
    void (*const kernel)() = [] {};
    CHECK_EQ(symheap::largest_grid(stream, kernel, 32), 6);
    CHECK(!symheap::collective_launch(stream, kernel, 0, 32) && launched_blocks == 6);
    CHECK(!symheap::collective_launch(stream, kernel, 8, 32) && launched_blocks == 8);
}

// These say why, and return a status.
void refusals() {
    CUmodule module;
    CHECK(!cuModuleLoadDataEx(&module, ".version 8.0", 0, {}, {}));
    CHECK(nvshmemx_cumodule_init(module) && !cuModuleUnload(module));
    CHECK_EQ(nvshmemx_collective_launch(&me, 9, 32, nullptr, 0, stream),
             NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED);
    CHECK_EQ(nvshmemx_buffer_unregister(&me), NVSHMEMX_ERROR_INVALID_VALUE);
    CHECK(!nvshmem_malloc(size_t{1} << 50));
}

void misuse(const std::string &what) {
    Array<uint64_t> word(1);
    if (what == "refusals") return refusals();
    if (what == "symmetric") nvshmemx_buffer_register_symmetric(word, 8, 0);
    if (what == "comparison") nvshmemx_uint64_wait_until_on_stream(word, 6, 0, stream);
    if (what == "signal-op") nvshmemx_signal_op(word, 1, SHMEM_SIGNAL_SET, 0);
    if (what == "team") nvshmem_team_sync(42);
    if (what == "node") nvshmem_team_destroy(NVSHMEMX_TEAM_NODE);
    if (what == "scatter") nvshmem_uint64_sum_reducescatter(WORLD, word, word, size_t{1} << 40);
    misuse_in_kernel(what.c_str());
    FAIL("%s returned", what.c_str());
}

// ctest sets NVSHMEM_SYMMETRIC_SIZE=64M.
void all_of_the_size_is_the_programs() {
    void *const block = nvshmem_malloc(size_t{64} << 20);
    CHECK(block);
    nvshmem_free(block);
}

// Init is refused.
void start_badly(const std::string &what) {
    nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    nvshmemx_uniqueid_t blank = NVSHMEMX_UNIQUEID_INITIALIZER;
    if (what == "size") setenv("NVSHMEM_SYMMETRIC_SIZE", "lots", 1);
    if (what == "gpu") attr.args.cuda_device_id = 99, nvshmemx_init_attr(0, &attr);
    if (what == "flags") nvshmemx_init_attr(6, &attr);
    CHECK(!nvshmemx_set_attr_mpi_comm_args(&blank, &attr));
    CHECK(!nvshmemx_set_attr_uniqueid_args(0, 1, &blank, &attr));
    if (what == "id") nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr);
    if (what == "no-mpi") nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attr);
}

// Each init counts, and the harness's own stays open.
void start_with(unsigned flags, nvshmemx_init_attr_t attr) {
    CHECK_EQ(nvshmemx_init_status(), NVSHMEM_STATUS_NOT_INITIALIZED);
    CHECK(!nvshmemx_init_attr(flags, &attr));
    start();
    CHECK(!nvshmemx_init_attr(NVSHMEMX_INIT_WITH_SHMEM, &attr));
    CHECK(nvshmem_my_pe() == me && nvshmem_n_pes() == npes);
    nvshmem_finalize(), nvshmem_finalize();
}

// The PEs take the communicator's order, which is not the launcher's. `side` is mpi_side.c's file.
int beside_mpi(bool by_id, const char *side) {
    void *const library = dlopen(side, RTLD_NOW | RTLD_GLOBAL);
    CHECK(library);
    int rank;
    void *communicator = reinterpret_cast<void *(*)(int *)>(dlsym(library, "side_start"))(&rank);
    nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    if (by_id) {
        CHECK(rank != 0 || !nvshmemx_get_uniqueid(&id));
        reinterpret_cast<void (*)(void *, int)>(dlsym(library, "side_broadcast"))(&id, sizeof id);
        CHECK(!nvshmemx_set_attr_uniqueid_args(rank, setting("TEST_PES"), &id, &attr));
    } else {
        attr.mpi_comm = communicator;
    }
    start_with(by_id ? NVSHMEMX_INIT_WITH_UNIQUEID : NVSHMEMX_INIT_WITH_MPI_COMM, attr);
    CHECK_EQ(me, rank);
    RUN(transfers);
    const int status = finish();
    reinterpret_cast<void (*)()>(dlsym(library, "side_finish"))();
    return status;
}

}  // namespace

int main(int argc, char **argv) {
    const std::string what = argc > 1 ? argv[1] : "";
    // `half_types` counts what kernels combine, so no launch may be too late.
    setenv("SYMHEAP_GPU_REDUCE_WAIT", "1h", 1);
    if (argc > 2) return beside_mpi(what == "by-id", argv[2]);
    start_badly(what);
    nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    if (what == "refusals") choose_gpu(0);
    if (what == "whole-heap") attr.args.cuda_device_id = 0;
    start_with(0, attr);
    const bool has_chosen = what == "refusals" || what == "whole-heap";
    CHECK_EQ(nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED, has_chosen);
    if (what.empty()) RUN(the_gpu_is_chosen_after_init);
    RUN(memory);
    CHECK(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    if (what.empty()) {
        RUN(teams);
        RUN(transfers);
        RUN(half_types);
        RUN(collectives);
        RUN(a_graph_replays_stream_calls);
        RUN(a_registered_buffer_is_open_to_streams);
        RUN(a_module_gets_the_state);
        RUN(collective_launch);
        RUN(a_flush_frees_the_source);
        RUN(a_region_is_its_threads);
        RUN(kernels);
        RUN(newer_calls);
    } else if (what == "full-chip") {
        RUN(newer_calls);
    } else if (what == "whole-heap") {
        RUN(all_of_the_size_is_the_programs);
    } else {
        misuse(what);
    }
    CHECK(!cuStreamDestroy(stream));
    return finish();
}
