// Several threads of each PE in the library at once. Also shows that the headers are good C++.
#include <thread>
#include <vector>

#include "harness.h"

namespace {

constexpr int threads = 4;

template <typename Body>
void on_each_thread(Body body) {
    std::vector<std::thread> running;
    for (int thread = 0; thread < threads; thread++) running.emplace_back(body, thread);
    for (auto &thread : running) thread.join();
}

template <typename T>
T *symmetric_array(size_t count) {
    return static_cast<T *>(symmetric(count * sizeof(T)));
}

// Each thread's quiet must cover its own put, and each reply must find the thread that asked.
void puts_quiets_and_gets() {
    constexpr size_t rounds = 100, largest = 64 * KIB;
    char *inboxes = symmetric_array<char>(threads * largest);
    auto before = stats();
    on_each_thread([=](int thread) {
        char *inbox = inboxes + thread * largest;
        for (size_t round = 0; round < rounds; round++) {
            size_t size = (round + thread) % 4 ? 1 + round : largest;
            std::vector<char> sent(size), fetched(size);
            fill(sent.data(), size, round * threads + thread);
            shmem_putmem_nbi(inbox, sent.data(), size, right);
            shmem_quiet();
            shmem_getmem(fetched.data(), inbox, size, right);
            CHECK(fetched == sent);
        }
    });
    CHECK_ROUTE(before, right, 2 * rounds * threads);
    shmem_free(inboxes);
}

void fetch_adds_to_every_pe() {
    constexpr long rounds = 100;
    long *counter = symmetric_array<long>(1);
    auto before = stats();
    on_each_thread([=](int) {
        for (long round = 0; round < rounds; round++)
            for (int pe = 0; pe < npes; pe++) shmem_long_atomic_fetch_add(counter, 1, pe);
    });
    CHECK_ROUTE(before, EVERY_PE, rounds * threads);
    shmem_barrier_all();
    CHECK_EQ(*counter, rounds * threads * npes);
    shmem_free(counter);
}

// The threads have ended by the barrier, which must still deliver what they left packed.
void bursts_of_small_puts() {
    constexpr int each = 20000;
    int *cells = symmetric_array<int>(threads * each);
    auto before = stats();
    on_each_thread([=](int thread) {
        for (int i = thread; i < threads * each; i += threads)
            shmem_int_p(&cells[i], i + me, right);
    });
    CHECK_ROUTE(before, right, threads * each);
    shmem_barrier_all();
    for (int i = 0; i < threads * each; i++) CHECK_EQ(cells[i], i + left);
    shmem_free(cells);
}

// Each thread passes a token of its own round the ring, while its siblings wait for theirs.
void a_waiting_thread_blocks_no_other() {
    constexpr uint64_t laps = 50;
    auto *signals = symmetric_array<uint64_t>(threads),
         *tokens = symmetric_array<uint64_t>(threads);
    on_each_thread([=](int thread) {
        bool starts = me == thread % npes;
        for (uint64_t lap = 1; lap <= laps; lap++) {
            auto pass = [&] {
                shmem_uint64_put_signal(&tokens[thread], &lap, 1, &signals[thread], 1,
                                        SHMEM_SIGNAL_ADD, right);
            };
            if (starts) pass();
            shmem_signal_wait_until(&signals[thread], SHMEM_CMP_EQ, lap);
            CHECK_EQ(tokens[thread], lap);
            if (!starts) pass();
        }
    });
    shmem_free(tokens);
    shmem_free(signals);
}

// PE 0 joins the barrier only when every other PE's second thread has been heard from.
void a_barrier_blocks_only_its_thread() {
    int *heard = symmetric_array<int>(1);
    std::thread sibling([=] {
        nap(10000);
        shmem_int_atomic_fetch_add(heard, 1, 0);
    });
    if (me == 0) shmem_int_wait_until(heard, SHMEM_CMP_EQ, npes);
    shmem_barrier_all();
    sibling.join();
    CHECK_EQ(shmem_int_g(heard, 0), npes);
    shmem_free(heard);
}

}  // namespace

int main() {
    start();
    RUN(puts_quiets_and_gets);
    RUN(fetch_adds_to_every_pe);
    RUN(bursts_of_small_puts);
    RUN(a_waiting_thread_blocks_no_other);
    RUN(a_barrier_blocks_only_its_thread);
    return finish();
}
