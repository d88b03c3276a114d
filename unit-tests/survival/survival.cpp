// survival host|kernel [rows]: patterns that are merely awkward, and have each hung a real library.
// They run by the host's calls, or by a kernel's on host threads, which reach far PEs by ring. With
// `rows` only the last pattern runs.
#include <signal.h>

#include <cstdlib>
#include <cstring>
#include <ctime>
#include <symheap/device.hpp>
#include <thread>
#include <vector>

#include "../harness.h"

namespace {

bool by_kernel;

void put(char *dest, const char *source, size_t bytes, int pe) {
    by_kernel ? symheap::put(dest, source, bytes, pe) : shmem_putmem(dest, source, bytes, pe);
}

void get(char *dest, const char *source, size_t bytes, int pe) {
    by_kernel ? symheap::get(dest, source, bytes, pe) : shmem_getmem(dest, source, bytes, pe);
}

void put_and_count(char *dest, const char *source, size_t bytes, uint64_t *count, int pe) {
    by_kernel ? symheap::put_signal(dest, source, bytes, count, 1, SHMEM_SIGNAL_ADD, pe)
              : shmem_putmem_signal(dest, source, bytes, count, 1, SHMEM_SIGNAL_ADD, pe);
}

void wait_for(uint64_t *count, uint64_t least) {
    by_kernel ? symheap::signal_wait_until(count, SHMEM_CMP_GE, least)
              : shmem_signal_wait_until(count, SHMEM_CMP_GE, least);
}

void quiet() { by_kernel ? symheap::quiet() : shmem_quiet(); }

// Waits without the library. It acquires what the library released with its store.
void watch(const char *byte, char value) {
    while (__atomic_load_n(byte, __ATOMIC_ACQUIRE) != value) nap(200);
}

// Proves that the operations since `before` took the routes to these PEs, and no other.
void check_routes(shmemx_stats_t before, const std::vector<int> &targets) {
    bool near = false, far = false;
    for (int pe : targets) (is_near(pe) ? near : far) = true;
    quiet();
    const shmemx_stats_t now = stats();
    CHECK_EQ(now.direct > before.direct, near);
    CHECK_EQ(now.fabric > before.fabric, far);
    CHECK_EQ(now.ring > before.ring, far && by_kernel);
}

// Filled before init, so that nothing but init's own barrier precedes the gets.
char offered[64 * KIB];

void the_first_operation_of_each_pair_is_a_get() {
    const shmemx_stats_t before = stats();
    std::vector<int> targets;
    std::vector<std::thread> getters;
    for (int pe = 0; pe < npes; pe++) {
        targets.push_back(pe);
        getters.emplace_back([pe] {
            // Small enough to be packed, or large enough to need a key first.
            std::vector<char> got((me + pe) % 2 ? sizeof offered : 8);
            get(got.data(), offered, got.size(), pe);
            CHECK_FILLED(got.data(), got.size(), pe);
        });
    }
    for (std::thread &getter : getters) getter.join();
    check_routes(before, targets);
}

// PEs form a periodic grid. For each of six faces one thread sends, and another receives.
void a_dozen_threads_exchange_faces() {
    constexpr int FACES = 6, STEPS = 10;
    constexpr size_t BYTES[3] = {200, 6 * KIB, 40 * KIB};
    struct Face {
        uint64_t arrived, taken;
        char halo[40 * KIB], receipt;
    };
    int extent[3] = {1, 1, 1};
    for (int rest = npes, factor = 2, axis = 0; rest > 1; factor++)
        for (; rest % factor == 0; rest /= factor) extent[axis++ % 3] *= factor;
    std::vector<int> beyond;
    for (int face = 0, stride = 1; face < FACES; face++) {
        const int size = extent[face / 2], at = me / stride % size;
        beyond.push_back(me + ((at + (face % 2 ? 1 : size - 1)) % size - at) * stride);
        if (face % 2) stride *= size;
    }

    Face *faces = static_cast<Face *>(symmetric(FACES * sizeof *faces));
    const shmemx_stats_t before = stats();
    const auto seed = [](int pe, int face, int step) { return (pe * FACES + face) * STEPS + step; };
    std::vector<std::thread> threads;
    for (int face = 0; face < FACES; face++) {
        Face *ours = &faces[face], *theirs = &faces[face ^ 1];
        const int pe = beyond[face];
        const size_t bytes = BYTES[face / 2];
        threads.emplace_back([=] {
            std::vector<char> edge(bytes);
            for (int step = 0; step < STEPS; step++) {
                fill(edge.data(), bytes, seed(me, face, step));
                wait_for(&ours->taken, step);
                put_and_count(theirs->halo, edge.data(), bytes, &theirs->arrived, pe);
            }
        });
        threads.emplace_back([=] {
            for (int step = 0; step < STEPS; step++) {
                wait_for(&ours->arrived, step + 1);
                CHECK_FILLED(ours->halo, bytes, seed(pe, face ^ 1, step));
                put_and_count(&theirs->receipt, "", 1, &theirs->taken, pe);
            }
        });
    }
    for (std::thread &thread : threads) thread.join();
    check_routes(before, beyond);
    shmem_free(faces);
}

// Only PE 0 calls the library, until it has released each of the others.
void targets_never_enter_the_library() {
    static char block[sizeof offered], released;
    if (me != 0) return watch(&released, 1);
    nap(50000);  // Their proxies fall asleep.
    for (int pe = 0; pe < npes; pe++) {
        const shmemx_stats_t before = stats();
        std::vector<char> got(sizeof block);
        put(block, offered, sizeof block, pe);
        quiet();
        get(got.data(), block, sizeof block, pe);
        CHECK_FILLED(got.data(), got.size(), 0);
        put(&released, "\1", 1, pe);
        check_routes(before, {pe});
    }
}

// A token goes round. Between its one put and the token's return, a PE makes no call.
void a_lone_put_arrives_unaided() {
    static char token;
    const shmemx_stats_t before = stats();
    for (char lap = 1; lap <= 3; lap++) {
        watch(&token, me == 0 ? lap - 1 : lap);
        if (lap == 1) nap(20000);  // From a sleeping proxy, and later a busy one.
        put(&token, &lap, 1, right);
    }
    watch(&token, 3);
    check_routes(before, {right});
}

// Not even the library's threads run.
void stop_for_a_while() {
    sigevent event = {};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGCONT;
    // It repeats, in case it first comes too early.
    const itimerspec period = {{0, 300000000}, {0, 300000000}};
    timer_t timer;
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &period, NULL));
    raise(SIGSTOP);
    CHECK(!timer_delete(timer));
}

// The senders go from here straight to finalize, with no quiet.
void all_send_rows_to_a_slow_pe() {
    constexpr int ROWS = 200;
    char row[1000];
    auto *rows = static_cast<char(*)[sizeof row]>(shmem_malloc(npes * ROWS * sizeof row));
    auto *arrived = static_cast<uint64_t *>(symmetric(sizeof(uint64_t)));
    CHECK(rows);
    if (me == 0) stop_for_a_while();
    const shmemx_stats_t before = stats();
    for (int i = me * ROWS; i < (me + 1) * ROWS; i++) {
        fill(row, sizeof row, i);
        put_and_count(rows[i], row, sizeof row, arrived, 0);
    }
    // Counting the far routes would take a quiet.
    CHECK_EQ(stats().direct > before.direct, is_near(0));
    if (me != 0) return;
    wait_for(arrived, npes * ROWS);
    for (int i = 0; i < npes * ROWS; i++) CHECK_FILLED(rows[i], sizeof row, i);
}

}  // namespace

int main(int argc, char **argv) {
    CHECK(argc > 1);
    by_kernel = std::strcmp(argv[1], "kernel") == 0;
    const char *rank = std::getenv("PMI_RANK");
    const int pe = rank ? std::atoi(rank) : 0;
    fill(offered, sizeof offered, pe);
    if (pe == 0) nap(200000);
    int provided;
    CHECK_EQ(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided), 0);
    start();
    if (argc == 2) {
        the_first_operation_of_each_pair_is_a_get();
        RUN(a_dozen_threads_exchange_faces);
        RUN(targets_never_enter_the_library);
        RUN(a_lone_put_arrives_unaided);
    }
    shmem_finalize();  // It matches the first of the two inits.
    all_send_rows_to_a_slow_pe();
    return finish();
}
