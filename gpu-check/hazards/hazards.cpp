// What ordinary programs do that can keep data from a kernel that waits for it. It uses only the
// public API, and docs/gpu-check.md describes each hazard.
//
//   oshrun -np 1 hazards HAZARD
#include <map>
#include <string>

#include "../../unit-tests/resume.h"
#include "exchange.hpp"

namespace {

const Arrival ARRIVALS[] = {
    {"small_put_and_set", Operation::signal_set, SMALL},
    {"large_put_and_add", Operation::signal_add, LARGE},
    {"put_and_atomic", Operation::atomic, SMALL},
    {"large_get", Operation::get, LARGE},
    {"put_between_device_buffers", Operation::device_put, LARGE},
    {"small_put_and_add", Operation::signal_add, SMALL},
    {"large_put_and_set", Operation::signal_set, LARGE},
    {"small_get", Operation::get, SMALL},
};

void every_arrival(Gpu &gpu, bool polls) {
    Exchange exchange(gpu);
    const bool is_far = exchange.sender_is_far();
    for (const Arrival &arrival : ARRIVALS) {
        // A near get is only loads, and a kernel that gets waits in the library.
        if (arrival.operation == Operation::get && (polls || !is_far)) continue;
        if (case_begins(arrival.name, exchange.me)) exchange.run(arrival, polls);
    }
}

void in_the_library(Gpu &gpu) { every_arrival(gpu, false); }

void on_plain_memory(Gpu &gpu) { every_arrival(gpu, true); }

// Checks a symmetric word that every PE has, by a put to the next.
void check_usable(uint64_t *word) {
    const int me = shmem_my_pe(), pes = shmem_n_pes();
    shmem_uint64_p(word, pattern(1, me), (me + 1) % pes);
    shmem_barrier_all();
    expect(shmem_uint64_g(word, me) == pattern(1, (me + pes - 1) % pes), "a new block is wrong");
}

void allocation(Gpu &gpu) {
    // Enough that each heap must grow.
    constexpr size_t WORDS = (80 << 20) / 8;
    Exchange exchange(gpu);
    const auto run = [&](const char *name, const std::function<void()> &meanwhile) {
        if (case_begins(name, exchange.me)) exchange.run(ARRIVALS[0], false, meanwhile);
    };
    const auto use = [](void *block) {
        expect(block, "an allocation failed");
        check_usable(static_cast<uint64_t *>(block) + WORDS - 1);
        return block;
    };
    run("host_heap", [&] { shmem_free(use(shmem_malloc(WORDS * 8))); });
    run("gpu_heap",
        [&] { shmem_free(use(shmem_malloc_with_hints(WORDS * 8, SHMEMX_MALLOC_DEVICE))); });
    run("team", [] {
        shmem_team_t team;
        expect(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, shmem_n_pes(), nullptr, 0, &team),
                "no team");
        static int count;
        count = 1;
        shmem_int_sum_reduce(team, &count, &count, 1);
        expect(count == shmem_n_pes(), "the new team's sum is wrong");
        shmem_team_destroy(team);
    });
    for (const int kind : {SHMEMX_SPACE_HOST, SHMEMX_SPACE_DEVICE}) {
        const std::string name = kind == SHMEMX_SPACE_HOST ? "host_space" : "gpu_space";
        shmemx_space_t space = SHMEMX_SPACE_INVALID;
        const auto create = [&] {
            expect(!shmemx_space_create(SHMEM_TEAM_WORLD, WORDS * 16, kind, &space), "no space");
            use(shmemx_space_malloc(space, WORDS * 8));
        };
        run((name + "_created").c_str(), create);
        if (!case_begins((name + "_destroyed").c_str(), exchange.me)) continue;
        if (space == SHMEMX_SPACE_INVALID) create();
        exchange.run(ARRIVALS[0], false, [&] { shmemx_space_destroy(space); });
    }
}

// Nothing synchronises with the GPU between the cudaMemset and the put.
void memset_then_put(Gpu &gpu) {
    const int me = shmem_my_pe(), sender = shmem_n_pes() - 1;
    uint64_t *const dest = allocate_for_kernels<uint64_t>(LARGE);
    for (const size_t words : {SMALL, LARGE}) {
        if (!case_begins(words == SMALL ? "small_put" : "large_put", me)) continue;
        std::vector<uint64_t> sent(words), seen(words);
        for (size_t i = 0; i < words; ++i) sent[i] = pattern(words, i);
        if (me == 0) gpu.clear_late(dest, LARGE * 8);
        shmem_barrier_all();
        if (me == sender) shmem_uint64_put(dest, sent.data(), words, 0);
        shmem_barrier_all();
        gpu.finish();
        shmem_uint64_get(seen.data(), dest, words, 0);
        expect(seen == sent, "the cudaMemset overwrote a put that came after the barrier");
        shmem_barrier_all();
    }
}

// Each thread takes a number from every PE's counter, and adds it to that PE's total.
struct TakeNumbers {
    uint64_t *counter, *total;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        for (int pe = 0; pe < symheap::n_pes(); ++pe) {
            symheap::atomic_add(total, symheap::atomic_fetch_add(counter, 1, pe), pe);
        }
        symheap::quiet();
    }
};

void neighbour_atomics(Gpu &gpu) {
    constexpr unsigned BLOCKS = 4, BY_HOST = 20;
    const int me = shmem_my_pe(), pes = shmem_n_pes();
    for (const bool host_too : {false, true}) {
        if (!case_begins(host_too ? "kernels_and_hosts" : "kernels", me)) continue;
        uint64_t *const counter = allocate_for_kernels<uint64_t>(2), *const total = counter + 1;
        const Cost cost = cost_of([&] {
            std::thread grid([&] {
                gpu.adopt_thread();
                gpu.run(BLOCKS, launch::THREADS, TakeNumbers{counter, total});
            });
            for (unsigned i = 0; host_too && i < BY_HOST; ++i) {
                const int next = (me + 1) % pes;
                shmem_uint64_atomic_add(total, shmem_uint64_atomic_fetch_inc(counter, next), next);
            }
            grid.join();
        });
        if (me == 0) cost.print("run", 1);
        const uint64_t taken = BLOCKS * launch::THREADS * pes + (host_too ? BY_HOST : 0);
        expect(shmem_uint64_g(counter, me) == taken, "an atomic was lost");
        expect(shmem_uint64_g(total, me) == taken * (taken - 1) / 2, "a number was given twice");
        shmem_free(counter);
    }
}

struct Scene {
    Hazard hazard;
    void (*play)(Gpu &);
};

const std::map<std::string, Scene> SCENES = {
    {"none", {Hazard::none, in_the_library}},
    {"lazy-kernel", {Hazard::lazy_kernel, in_the_library}},
    {"new-module", {Hazard::new_module, in_the_library}},
    {"many-streams", {Hazard::many_streams, in_the_library}},
    {"full-queue", {Hazard::full_queue, in_the_library}},
    {"full-chip", {Hazard::full_chip, in_the_library}},
    {"polling", {Hazard::none, on_plain_memory}},
    {"full-chip-polling", {Hazard::full_chip, on_plain_memory}},
    {"allocation", {Hazard::none, allocation}},
    {"memset", {Hazard::none, memset_then_put}},
    {"neighbour-atomics", {Hazard::none, neighbour_atomics}},
};

}  // namespace

int main(int argc, char **argv) {
    const auto scene = SCENES.find(argc == 2 ? argv[1] : "");
    if (scene == SCENES.end()) {
        std::fprintf(stderr, "hazards: name one of these:");
        for (const auto &known : SCENES) std::fprintf(stderr, " %s", known.first.c_str());
        std::fprintf(stderr, "\n");
        return 2;
    }
    shmem_init();
    const int me = shmem_my_pe();
    Gpu gpu(scene->second.hazard);
    scene->second.play(gpu);
    shmem_finalize();
    if (me == 0) std::puts("passed");
}
