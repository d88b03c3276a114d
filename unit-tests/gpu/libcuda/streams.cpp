// Streams, each with a thread that does its work late, and graphs captured from them.
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "driver.hpp"

using namespace test_cuda;
using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

namespace {

// Long enough for a caller that does not wait to be found out.
constexpr std::chrono::microseconds LATENCY{30};

struct Chip {
    std::mutex mutex;
    std::condition_variable finished;
    std::set<CUstream> streams;
    size_t unfinished = 0, program_kernels = 0;
} &chip = *new Chip;

std::atomic<int> captures;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

}  // namespace

struct CUgraph_st {
    std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    // The front stays until it has finished.
    std::deque<std::pair<Clock::time_point, std::function<void()>>> queue;
    std::condition_variable queued;
    CUgraph capture = nullptr;
    bool closing = false;
    std::thread worker{[this] { work(); }};

    CUstream_st() {
        const Lock lock(chip.mutex);
        chip.streams.insert(this);
    }

    ~CUstream_st() {
        Lock lock(chip.mutex);
        chip.streams.erase(this);
        closing = true;
        lock.unlock();
        queued.notify_one();
        worker.join();
    }

    void work() {
        Lock lock(chip.mutex);
        while (queued.wait(lock, [&] { return closing || !queue.empty(); }), !queue.empty()) {
            const auto &[due, job] = queue.front();
            lock.unlock();
            std::this_thread::sleep_until(due);
            job();
            lock.lock();
            queue.pop_front();
            --chip.unfinished;
            chip.finished.notify_all();
        }
    }
};

namespace {

// The caller holds the lock.
CUstream_st &known(CUstream stream) {
    if (!chip.streams.count(stream)) misuse("a stream", "it is the null stream, or not live");
    return *stream;
}

}  // namespace

void test_cuda::enqueue(CUstream stream, std::function<void()> work) {
    const Lock lock(chip.mutex);
    if (known(stream).capture) return stream->capture->nodes.push_back(std::move(work));
    stream->queue.emplace_back(Clock::now() + LATENCY, std::move(work));
    ++chip.unfinished;
    stream->queued.notify_one();
}

void test_cuda::wait_for_all_streams() {
    Lock lock(chip.mutex);
    chip.finished.wait(lock, [] { return chip.unfinished == 0; });
}

void test_cuda::await_room() {
    Lock lock(chip.mutex);
    if (!is_on("full-chip") || chip.program_kernels == 0) return;
    count(&test_cuda_counters_t::held_back, 1);
    chip.finished.wait(lock, [] { return chip.program_kernels == 0; });
}

void test_cuda::require_no_capture(const char *call) {
    if (captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        misuse(call, "it would invalidate a graph's capture");
    }
}

void test_cuda_launch(void *stream, void (*kernel)(void *), void *argument) {
    enqueue(static_cast<CUstream>(stream), [=] {
        Lock lock(chip.mutex);
        ++chip.program_kernels;
        lock.unlock();
        DeviceAccess(), kernel(argument);
        lock.lock();
        --chip.program_kernels;
    });
}

void test_cuda_run(void (*kernel)(void *), void *argument) {
    CUstream_st stream;
    test_cuda_launch(&stream, kernel, argument);
}

CUresult cuCtxGetStreamPriorityRange(int *lowest, int *highest) {
    IN_CONTEXT;
    *lowest = 0, *highest = -5;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    MAY_WAIT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = new CUstream_st;
    ++live[STREAMS];
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
    MAY_WAIT;
    Lock lock(chip.mutex);
    known(stream);
    lock.unlock();
    delete stream;
    --live[STREAMS];
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    IN_CONTEXT;
    require_no_capture(__func__);
    Lock lock(chip.mutex);
    REQUIRE(!known(stream).capture);
    if (stream->queue.empty()) return CUDA_SUCCESS;
    lock.unlock();
    // Unlike a GPU, the stream's thread needs the poller's core.
    std::this_thread::yield();
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    MAY_WAIT;
    // Only cuMemcpy uses the null stream, and it has finished.
    if (!stream) return CUDA_SUCCESS;
    Lock lock(chip.mutex);
    REQUIRE(!known(stream).capture);
    chip.finished.wait(lock, [&] { return stream->queue.empty(); });
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    MAY_WAIT;
    wait_for_all_streams();
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    std::swap(*mode, capture_mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    const Lock lock(chip.mutex);
    REQUIRE(!known(stream).capture && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    stream->capture = new CUgraph_st;
    ++captures;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    const Lock lock(chip.mutex);
    REQUIRE(known(stream).capture);
    *graph = std::exchange(stream->capture, nullptr);
    --captures;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    *executable = new CUgraphExec_st{*graph};
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    for (const auto &node : executable->nodes) enqueue(stream, node);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    delete executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    delete graph;
    return CUDA_SUCCESS;
}
