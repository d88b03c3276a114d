// Written to NVSHMEM's API alone, so that `make gpu-check` can build it on NVSHMEM and on symheap.
// PE 0 prints what it sees in each case, and every PE checks that against a model.
#include <nvshmem.h>
#include <nvshmemx.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "../../resume.h"

namespace {

// Odd, so that a warp's share is uneven.
constexpr int COUNT = 1001;

int me, npes, left;
int *source, *dest;
uint64_t *arrived;
cudaStream_t stream;

void require(bool ok, const char *what) {
    if (ok) return;
    std::fprintf(stderr, "nvshmem_api: PE %d: %s failed\n", me, what);
    std::exit(1);
}

int element(int pe, int index) { return 100000 * pe + index; }

int summed(int index) { return 100000 * npes * (npes - 1) / 2 + npes * index; }

// Checks the start of `dest` after `work` and its stream, and clears it for the next case.
template <class Work, class Model>
void run(const char *name, Work work, int count, Model model) {
    if (!case_begins(name, me)) return;
    work();
    std::vector<int> seen(count);
    require(!cudaGetLastError() && !cudaStreamSynchronize(stream), name);
    require(!cudaMemcpy(seen.data(), dest, count * sizeof(int), cudaMemcpyDeviceToHost), name);
    unsigned digest = 0;
    for (int i = 0; i < count; ++i) {
        require(seen[i] == model(i), name);
        digest = digest * 31 + unsigned(seen[i]);
    }
    if (me == 0) std::printf("result of %s: %08x\n", name, digest);
    nvshmem_barrier_all();
    require(!cudaMemset(dest, 0, COUNT * npes * sizeof(int)), name);
    nvshmem_barrier_all();
}

__device__ int next_pe() { return (nvshmem_my_pe() + 1) % nvshmem_n_pes(); }

__global__ void shift(int *to, const int *from, uint64_t *signal) {
    nvshmemx_int_put_signal_block(to, from, COUNT, signal, 1, NVSHMEM_SIGNAL_SET, next_pe());
    nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, 1);
}

__global__ void pull(int *to, const int *from) {
    nvshmemx_int_get_warp(to, from, COUNT, next_pe());
}

__global__ void tally(int *counter) { nvshmem_int_atomic_add(counter, 2, next_pe()); }

__global__ void compare(int *answers, int *word) {
    const int value = *word + int(threadIdx.x % 3) - 1;
    answers[threadIdx.x] = nvshmem_int_test(word, int(threadIdx.x / 3), value);
}

__global__ void scatter(int *to, const int *from) {
    nvshmemx_int_sum_reducescatter_block(NVSHMEM_TEAM_WORLD, to, from, COUNT);
}

void launch_together(const void *kernel, unsigned threads) {
    void *arguments[] = {&dest, &source, &arrived};
    require(!nvshmemx_collective_launch(kernel, 1, threads, arguments, 0, stream), "a launch");
}

int from_left(int index) { return element(left, index); }

void in_kernels() {
    const auto put = [] { launch_together(reinterpret_cast<const void *>(shift), 96); };
    run("put_signal_block", put, COUNT, from_left);
    for (const unsigned threads : {32, 20}) {
        const auto get = [=] { pull<<<1, threads, 0, stream>>>(dest, source); };
        run("get_warp", get, COUNT, [](int i) { return element((me + 1) % npes, i); });
    }
    const auto add = [] {
        tally<<<4, 64, 0, stream>>>(dest);
        nvshmemx_barrier_all_on_stream(stream);
    };
    run("atomic_add", add, 1, [](int) { return 512; });
    const auto test = [] { compare<<<1, 18, 0, stream>>>(dest, source); };
    // EQ, NE, GT, LE, LT and GE, each with a smaller, an equal and a larger value.
    run("test", test, 18, [](int i) { return "010101100011001110"[i] - '0'; });
    const auto reduce = [] { launch_together(reinterpret_cast<const void *>(scatter), 128); };
    run("reducescatter_block", reduce, COUNT, [](int i) { return summed(me * COUNT + i); });
}

void put_by_graph() {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    require(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "a capture");
    nvshmemx_int_put_on_stream(dest, source, COUNT, (me + 1) % npes, stream);
    nvshmemx_barrier_all_on_stream(stream);
    require(!cudaStreamEndCapture(stream, &graph) && !cudaGraphInstantiate(&executable, graph, 0) &&
                !cudaGraphLaunch(executable, stream) && !cudaStreamSynchronize(stream),
            "a graph");
    require(!cudaGraphExecDestroy(executable) && !cudaGraphDestroy(graph), "destroying a graph");
}

void from_the_host() {
    const auto put = [] {
        nvshmem_int_put(dest, source, COUNT, (me + 1) % npes);
        nvshmem_barrier_all();
    };
    run("put", put, COUNT, from_left);
    const auto sum = [] { nvshmem_int_sum_reduce(NVSHMEM_TEAM_WORLD, dest, source, COUNT); };
    run("sum_reduce", sum, COUNT, summed);
    const auto alltoall = [] {
        nvshmemx_int_alltoall_on_stream(NVSHMEM_TEAM_WORLD, dest, source, COUNT, stream);
    };
    run("alltoall_on_stream", alltoall, COUNT * npes,
        [](int i) { return element(i / COUNT, me * COUNT + i % COUNT); });
    run("graph", put_by_graph, COUNT, from_left);
}

}  // namespace

void newer_calls();

int main() {
    nvshmem_init();
    me = nvshmem_my_pe(), npes = nvshmem_n_pes(), left = (me + npes - 1) % npes;
    int gpus = 0;
    require(!cudaGetDeviceCount(&gpus) && !cudaSetDevice(me % gpus), "choosing a GPU");
    require(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
    source = static_cast<int *>(nvshmem_malloc(COUNT * npes * sizeof(int)));
    dest = static_cast<int *>(nvshmem_calloc(COUNT * npes, sizeof(int)));
    arrived = static_cast<uint64_t *>(nvshmem_calloc(1, sizeof *arrived));
    require(source && dest && arrived, "an allocation");
    std::vector<int> values(COUNT * npes);
    for (int i = 0; i < COUNT * npes; ++i) values[i] = element(me, i);
    require(!cudaMemcpy(source, values.data(), values.size() * sizeof(int), cudaMemcpyDefault) &&
                !cudaDeviceSynchronize(),
            "a copy");
    nvshmem_barrier_all();

    in_kernels();
    from_the_host();
    // These look at symheap's rings, and an installed NVSHMEM may be too old for them.
#ifdef SYMHEAP_NVSHMEM_H
    if (case_begins("newer_calls", me)) newer_calls();
#endif

    nvshmem_free(arrived), nvshmem_free(dest), nvshmem_free(source);
    nvshmem_finalize();
    if (me == 0) std::puts("passed");
}
