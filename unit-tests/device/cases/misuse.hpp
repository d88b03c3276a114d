// Bad input in a kernel. CMakeLists.txt has the message that each case must end the job with.
#pragma once

#include <algorithm>

#include "../suite.hpp"

namespace {

#define CASES(X)                                                                                   \
    X(pe) X(negative_pe) X(address) X(range) X(overflow) X(misaligned) X(comparison) X(signal_op) \
    X(signal) X(null_array) X(stride) X(dead_team) X(invalid_team) X(dead_context) X(context_pe)  \
    X(root) X(mismatch) X(other_collective) X(unreachable_wait) X(dead_space) X(outsider)      \
    X(past_space) X(local_signal) X(other_algorithm) X(other_dest)

#define AS_ENUMERATOR(name) name,
#define AS_TEXT(name) #name,
enum class Case { CASES(AS_ENUMERATOR) };
const char *const NAMES[] = {CASES(AS_TEXT)};

constexpr size_t HEAP_WORDS = 40000;

struct Misuse {
    Case which;
    uint64_t *heap, *own;
    // Null, so that a transfer that began before its checks would crash instead of reporting.
    uint64_t *unreadable;
    shmem_team_t dead_team;
    shmem_ctx_t dead_context, lonely;
    // In a space of this PE alone.
    uint64_t *apart;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        auto *odd = reinterpret_cast<int *>(reinterpret_cast<char *>(heap) + 2);
        switch (which) {
            case Case::pe: symheap::p(heap, 1, symheap::n_pes()); break;
            case Case::negative_pe: symheap::g(heap, -1); break;
            case Case::address: symheap::get(unreadable, own, 1, 0); break;
            case Case::range:
                symheap::put(heap, unreadable, size_t{1} << 40, 0, item.group());
                break;
            case Case::overflow: symheap::put_nbi(heap, unreadable, SIZE_MAX / 8 + 2, 0); break;
            case Case::misaligned: symheap::atomic_fetch_add(odd, 1, 0); break;
            case Case::comparison: symheap::wait_until(heap, 77, 0); break;
            case Case::signal_op: symheap::put_signal(heap, unreadable, 1, heap, 1, 55, 0); break;
            case Case::signal:
                symheap::put_signal_nbi(heap, unreadable, 1, own, 1, SHMEM_SIGNAL_SET, 0);
                break;
            case Case::null_array: symheap::put(heap, unreadable, 1, 0); break;
            case Case::stride: symheap::iput(heap, own, ptrdiff_t{1} << 40, 0, 2, 0); break;
            case Case::dead_team: symheap::team_n_pes(dead_team); break;
            case Case::invalid_team: symheap::sync(SHMEM_TEAM_INVALID); break;
            case Case::dead_context: symheap::p(dead_context, heap, 1, 0); break;
            case Case::context_pe: symheap::atomic_inc(lonely, heap, 1); break;
            case Case::root: symheap::broadcast(SHMEM_TEAM_WORLD, heap, heap, 1, 2); break;
            case Case::other_collective:
                if (symheap::my_pe() == 0) return symheap::barrier_all();
                [[fallthrough]];
            case Case::mismatch:
                // The two sizes would choose different algorithms.
                symheap::sum_reduce(SHMEM_TEAM_WORLD, heap, heap, symheap::my_pe() ? 1000 : 1);
                break;
            case Case::other_algorithm:
            case Case::other_dest: {
                // Between nodes PE 1 sends its data eagerly, before the calls are compared.
                const bool is_odd = symheap::my_pe() == 0, moves = which == Case::other_dest;
                symheap::sum_reduce(SHMEM_TEAM_WORLD, heap + (is_odd && moves ? 1000 : 0), heap,
                                    is_odd && !moves ? HEAP_WORDS : 1000);
                break;
            }
            case Case::unreachable_wait: symheap::wait_until(heap, SHMEM_CMP_EQ, 0); break;
            case Case::dead_space: symheap::p(apart, 1, 1); break;
            case Case::outsider: symheap::p(apart, 1, 0); break;
            case Case::past_space: symheap::get(unreadable, apart, size_t{1} << 20, 1); break;
            case Case::local_signal:
                symheap::get_signal_nbi(unreadable, heap, 1, own, 1, SHMEM_SIGNAL_SET, 0);
                break;
        }
    }
};

struct AskPe {
    int *answer;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const { *answer = symheap::my_pe(); }
};

}  // namespace

// Every thread of two blocks on PE 1 makes the same mistake, while the others wait. A mismatch
// takes one thread on each PE.
void misuse_in_kernel(Suite &suite, const std::string &name) {
    const auto *found = std::find(std::begin(NAMES), std::end(NAMES), name);
    suite.context = name;
    CHECK(found != std::end(NAMES));
    shmem_team_t dead_team, column, alone;
    shmem_ctx_t dead_context, lonely;
    shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, nullptr, 0, &alone, nullptr, 0, &column);
    shmem_team_create_ctx(alone, 0, &lonely);
    // Each dead handle's place is taken again.
    shmem_team_destroy(dead_team = column);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, suite.pes, nullptr, 0, &column);
    shmem_ctx_create(0, &dead_context);
    shmem_ctx_destroy(dead_context);
    shmem_ctx_t successor;
    shmem_ctx_create(0, &successor);
    shmemx_space_t space;
    const int kind = suite.gpu_heap ? SHMEMX_SPACE_DEVICE : SHMEMX_SPACE_HOST;
    CHECK(shmemx_space_create(alone, 8, kind, &space) == 0);
    auto *apart = static_cast<uint64_t *>(shmemx_space_malloc(space, 8));
    if (name == "dead_space") shmemx_space_destroy(space);

    const Misuse kernel{Case(found - NAMES), suite.zeroed<uint64_t>(HEAP_WORDS),
                        static_cast<uint64_t *>(suite.device.allocate(8)), nullptr, dead_team,
                        dead_context, lonely, apart};
    if (name == "mismatch" || name.rfind("other_", 0) == 0) {
        suite.device.run(1, 1, kernel);
    } else if (suite.me == 1) {
        suite.device.run(2, GROUP_THREADS, kernel);
    }
    shmem_barrier_all();
}

void call_detached() {
    launch::Grid unattached;
    unattached.run(1, 1, AskPe{static_cast<int *>(unattached.allocate(sizeof(int)))});
}
