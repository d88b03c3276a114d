// Whether the watchdog can tell a GPU that has nothing to do from one that may still end a wait.
// The argument names a case. In each, every host thread comes to wait.
#include <unistd.h>

#include <string>

#include "cuda_support.hpp"

namespace {

// Longer than it takes to find a deadlock.
constexpr unsigned SLOW_SECONDS = 3;

void set(void *flag) { __atomic_store_n(static_cast<long *>(flag), 1, __ATOMIC_RELEASE); }

void choose_gpu(CUdevice device) {
    CUcontext context;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, device) && !cuCtxSetCurrent(context));
}

template <class Work>
CUgraph captured(CUstream stream, Work work) {
    CUgraph graph;
    CHECK(!cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    work();
    CHECK(!cuStreamEndCapture(stream, &graph));
    return graph;
}

}  // namespace

int main(int, char **argv) {
    const std::string how = argv[1];
    // As most programs do, this starts the driver and its threads before the library.
    if (how == "other-gpu") choose_gpu(1);
    choose_gpu(0);
    start();
    long *const on_gpu = how == "unattached" ? nullptr : allocate();
    long *const flag = how == "gpu-word" ? on_gpu : static_cast<long *>(shmem_malloc(sizeof *flag));
    shmem_long_p(flag, 0, me);
    shmem_barrier_all();
    CUstream stream, blocking;
    CHECK(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(!cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    const auto delay = [=] { test_cuda_delay(stream, SLOW_SECONDS); };
    const auto launch = [=] { delay(), test_cuda_launch(stream, set, flag); };
    const auto wait = [=] { shmem_long_wait_until(flag, SHMEM_CMP_EQ, 1); };

    if (how == "capture") {
        // Another PE's host is at work, so nothing may ask this GPU.
        if (me == 0) CHECK(!cuGraphDestroy(captured(stream, shmem_barrier_all)));
        if (me != 0) sleep(1), shmem_barrier_all();
    } else if (me == 0 && how == "blocking-capture") {
        launch();
        CHECK(!cuGraphDestroy(captured(blocking, wait)));
    } else if (me == 0 && how == "graph") {
        CUgraphExec executable;
        const CUgraph graph = captured(stream, launch);
        CHECK(!cuGraphInstantiate(&executable, graph, 0) && !cuGraphLaunch(executable, stream));
        wait();
        CHECK(!cuGraphExecDestroy(executable) && !cuGraphDestroy(graph));
    } else if (me == 0) {
        if (how == "kernel" || how == "unattached") launch();
        if (how == "callback") delay(), CHECK(!cuLaunchHostFunc(stream, set, flag));
        if (how == "in-vain") delay();
        wait();
    }
    shmem_barrier_all();
    CHECK(!cuStreamDestroy(stream) && !cuStreamDestroy(blocking));
    return finish();
}
