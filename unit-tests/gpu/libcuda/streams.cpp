// Streams, each with a thread that does its work late, and graphs captured from them.
//
// Streams feed a few hardware queues. A queue starts its work in order, and only once that work's
// own stream is ready for it, so a stream that is held up holds up the others behind it. A queue is
// finite, and a call that finds it full waits with the context's lock held.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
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

struct HardwareQueue {
    size_t streams = 0;
    // The stream of each piece of work that has not started.
    std::deque<CUstream> pending;
};

size_t connections() {
    const char *const setting = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    return setting ? std::atoi(setting) : 8;
}

// What a context has of the GPU. Contexts take turns on the whole chip, so none holds up another.
struct Chip {
    std::vector<HardwareQueue> queues{connections()};
    std::condition_variable finished;
    size_t unfinished = 0, program_kernels = 0;
    // While it is not 0, some thread holds the context's lock and waits for the GPU.
    size_t lock_holders = 0;
};

// The program's context, and a second one.
Chip *const chips = new Chip[2];
std::mutex &mutex = *new std::mutex;
std::set<CUstream> &streams = *new std::set<CUstream>;
// In a stream's thread.
thread_local Chip *own_chip;

std::atomic<int> captures;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

Chip &current_chip() { return chips[is_in_second_context()]; }

template <class Condition>
void wait_holding_context(Lock &lock, Chip &chip, Condition condition) {
    if (condition()) return;
    ++chip.lock_holders;
    count(&test_cuda_counters_t::locked, 1);
    chip.finished.wait(lock, condition);
    --chip.lock_holders;
    chip.finished.notify_all();
}

}  // namespace

struct CUgraph_st {
    std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    Chip &chip = current_chip();
    HardwareQueue *hardware;
    // The front stays until it has finished.
    std::deque<std::pair<Clock::time_point, std::function<void()>>> queue;
    std::condition_variable may_start;
    // Other streams' work must not wake a host that waits for this one: it would seem to be alive.
    std::condition_variable advanced;
    CUgraph capture = nullptr;
    bool is_blocking = false, closing = false;
    pthread_t worker;

    CUstream_st() {
        const Lock lock(mutex);
        streams.insert(this);
        const auto is_freer = [](auto &one, auto &other) { return one.streams < other.streams; };
        hardware = &*std::min_element(chip.queues.begin(), chip.queues.end(), is_freer);
        ++hardware->streams;
        worker = start_thread([this] { work(); });
    }

    ~CUstream_st() {
        Lock lock(mutex);
        streams.erase(this);
        closing = true;
        lock.unlock();
        may_start.notify_one();
        pthread_join(worker, nullptr);
        lock.lock();
        --hardware->streams;
    }

    void work() {
        own_chip = &chip;
        auto &pending = hardware->pending;
        const auto is_next = [&] { return queue.empty() ? closing : pending.front() == this; };
        Lock lock(mutex);
        while (may_start.wait(lock, is_next), !queue.empty()) {
            pending.pop_front();
            if (!pending.empty()) pending.front()->may_start.notify_one();
            const auto &[due, job] = queue.front();
            lock.unlock();
            std::this_thread::sleep_until(due);
            job();
            lock.lock();
            queue.pop_front();
            advanced.notify_all();
            --chip.unfinished;
            chip.finished.notify_all();
        }
    }
};

namespace {

// The caller holds the lock.
CUstream_st &known(CUstream stream) {
    if (!streams.count(stream)) misuse("a stream", "it is the null stream, or not live");
    return *stream;
}

}  // namespace

void test_cuda::enqueue(CUstream stream, std::function<void()> work) {
    Lock lock(mutex);
    if (known(stream).capture) return stream->capture->nodes.push_back(std::move(work));
    auto &pending = stream->hardware->pending;
    wait_holding_context(lock, stream->chip, [&] { return pending.size() < TEST_CUDA_QUEUE_DEPTH; });
    pending.push_back(stream);
    stream->queue.emplace_back(Clock::now() + LATENCY, std::move(work));
    ++stream->chip.unfinished;
    stream->may_start.notify_one();
}

void test_cuda::await_context_lock() {
    Lock lock(mutex);
    Chip &chip = current_chip();
    chip.finished.wait(lock, [&] { return chip.lock_holders == 0; });
}

void test_cuda::wait_for_all_streams() {
    Lock lock(mutex);
    Chip &chip = current_chip();
    chip.finished.wait(lock, [&] { return chip.unfinished == 0; });
}

void test_cuda_load_lazily() {
    Lock lock(mutex);
    Chip &chip = current_chip();
    wait_holding_context(lock, chip, [&] { return chip.unfinished == 0; });
}

void test_cuda::await_room() {
    Lock lock(mutex);
    if (!is_on("full-chip") || own_chip->program_kernels == 0) return;
    count(&test_cuda_counters_t::held_back, 1);
    own_chip->finished.wait(lock, [] { return own_chip->program_kernels == 0; });
}

void test_cuda::require_no_capture(const char *call) {
    if (captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        misuse(call, "it would invalidate a graph's capture");
    }
}

void test_cuda_launch(void *stream, void (*kernel)(void *), void *argument) {
    enqueue(static_cast<CUstream>(stream), [=] {
        Lock lock(mutex);
        ++own_chip->program_kernels;
        lock.unlock();
        DeviceAccess(), kernel(argument);
        lock.lock();
        --own_chip->program_kernels;
    });
}

void test_cuda_delay(void *stream, unsigned seconds) {
    enqueue(static_cast<CUstream>(stream),
            [=] { std::this_thread::sleep_for(std::chrono::seconds(seconds)); });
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
    *stream = new CUstream_st;
    (*stream)->is_blocking = flags == CU_STREAM_DEFAULT;
    ++live[STREAMS];
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
    // Only the library asks for a priority, and its streams must not wait for the null stream.
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
    MAY_WAIT;
    Lock lock(mutex);
    known(stream);
    lock.unlock();
    delete stream;
    --live[STREAMS];
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    IN_CONTEXT;
    require_no_capture(__func__);
    Lock lock(mutex);
    REQUIRE(!known(stream).capture);
    if (stream->queue.empty()) return CUDA_SUCCESS;
    lock.unlock();
    // Unlike a GPU, the stream's thread needs the poller's core.
    std::this_thread::yield();
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    MAY_WAIT;
    if (!stream) return finish_memsets(), CUDA_SUCCESS;
    Lock lock(mutex);
    REQUIRE(!known(stream).capture);
    stream->advanced.wait(lock, [&] { return stream->queue.empty(); });
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    // No mode of the calling thread's excuses this, unlike a wait for one stream.
    if (captures) misuse(__func__, "it would invalidate a graph's capture");
    finish_memsets();
    wait_for_all_streams();
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    IN_CONTEXT;
    enqueue(stream, [=] { function(argument); });
    return CUDA_SUCCESS;
}

// The null stream shows a capture on any blocking stream, and leaves it valid.
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    IN_CONTEXT;
    REQUIRE(stream == CU_STREAM_LEGACY);
    const Lock lock(mutex);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    const auto shows = [](CUstream other) { return other->is_blocking && other->capture; };
    return std::any_of(streams.begin(), streams.end(), shows) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
                                                              : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    std::swap(*mode, capture_mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    const Lock lock(mutex);
    REQUIRE(!known(stream).capture && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    stream->capture = new CUgraph_st;
    ++captures;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    const Lock lock(mutex);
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
