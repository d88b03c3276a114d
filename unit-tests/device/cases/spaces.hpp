// The other cases' kernels on created spaces, and kernels that set triggers off.
#pragma once

#include "collectives.hpp"
#include "transfers.hpp"
#include "words.hpp"

namespace {

// A space of the suite's kind that is one zeroed block.
template <class T>
class InSpace {
public:
    T *data;

    InSpace(Suite &suite, size_t count, shmem_team_t team = SHMEM_TEAM_WORLD) {
        const int kind = suite.gpu_heap ? SHMEMX_SPACE_DEVICE : SHMEMX_SPACE_HOST;
        CHECK(shmemx_space_create(team, count * sizeof(T), kind, &space) == 0);
        data = static_cast<T *>(shmemx_space_malloc(space, count * sizeof(T)));
        CHECK(data);
        suite.write(reinterpret_cast<char *>(data), std::vector<char>(count * sizeof(T)));
        shmem_team_sync(team);
    }

    InSpace(const InSpace &) = delete;
    ~InSpace() { shmemx_space_destroy(space); }

private:
    shmemx_space_t space;
};

// Each side of a transfer and its signal are in spaces of their own.
void test_transfers_between_spaces(Suite &suite) {
    const InSpace<char> remote(suite, CAPACITY), local(suite, CAPACITY);
    const InSpace<uint64_t> signal(suite, 1);
    const Buffers buffers{remote.data, local.data,
                          static_cast<char *>(suite.device.allocate(CAPACITY)), signal.data};
    unsigned seed = 0;
    for (int kind = 0; kind < KINDS; ++kind) {
        for (const size_t bytes : {33, 70001}) {
            ++seed;
            test_one(suite, buffers, Width(seed % 3), Kind(kind), bytes, seed % 4 != 1, seed);
        }
    }
    suite.device.release(buffers.own);
}

// Each new space takes the index of one that is gone, and perhaps its addresses.
void test_many_spaces(Suite &suite) {
    std::deque<InSpace<Words>> spaces;
    for (int i = 0; i < 4; ++i) spaces.emplace_back(suite, 1);
    for (int round = 0; round < 2; ++round) {
        spaces.pop_front();
        spaces.emplace_back(suite, 1);
        test_words_at(suite, spaces.front().data, suite.me, suite.me);
        test_words_at(suite, spaces.back().data, suite.right, suite.left);
    }
}

// Its members have other indices on their node than in the world.
void test_space_of_a_team(Suite &suite) {
    const int size = std::max(suite.pes - 1, 1);
    shmem_team_t team;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, suite.pes - 1, -1, size, nullptr, 0, &team);
    if (team == SHMEM_TEAM_INVALID) return;
    const size_t count = 1001, most = count * size + 8;
    const InSpace<int> space(suite, 2 * most, team);
    const Arrays arrays{space.data, space.data + most,
                        static_cast<int *>(suite.device.allocate(most * sizeof(int)))};
    for (const Which which : {BROADCAST, ALLTOALL, SUM}) {
        test_one(suite, arrays, team, BLOCK, which, count, false, 1);
    }
    suite.device.release(arrays.copy);
    shmem_team_destroy(team);
}

constexpr size_t RELAYED = 5000;

struct Relayed {
    uint64_t written, fetched, arrived[2];
    char source[RELAYED], first[RELAYED], copy[RELAYED], second[RELAYED];
};

// The host has armed two triggers, and only waits. The kernel's threads count the first up once
// they have written its source. The signal of a get sets off the second, which forwards the data.
struct SetOff {
    Verdict verdict;
    Relayed *relayed;
    int left;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        const int me = symheap::my_pe();
        for (size_t i = item.thread; i < RELAYED; i += item.threads) {
            relayed->source[i] = pattern(me, 0, i);
        }
        symheap::signal_add(&relayed->written, 1, me);
        symheap::signal_wait_until(&relayed->arrived[0], SHMEM_CMP_EQ, 1, item.group());
        symheap::get_signal_nbi(relayed->copy, relayed->source, RELAYED, &relayed->fetched, 1,
                                SHMEM_SIGNAL_ADD, left, item.group());
        symheap::signal_wait_until(&relayed->arrived[1], SHMEM_CMP_EQ, 1, item.group());
        for (size_t i = item.thread; i < RELAYED; i += item.threads) {
            KERNEL_CHECK(relayed->first[i] == pattern(left, 0, i));
            KERNEL_CHECK(relayed->second[i] == pattern(me, 0, i));
        }
    }
};

void test_triggers(Suite &suite) {
    suite.context = "triggers that a kernel sets off";
    const InSpace<Relayed> space(suite, 1);
    Relayed *at = space.data;
    CHECK(shmemx_putmem_signal_when(&at->written, GROUP_THREADS, at->first, at->source, RELAYED,
                                    &at->arrived[0], 1, SHMEM_SIGNAL_ADD, suite.right) == 0);
    CHECK(shmemx_putmem_signal_when(&at->fetched, 1, at->second, at->copy, RELAYED, &at->arrived[1],
                                    1, SHMEM_SIGNAL_ADD, suite.left) == 0);
    const SetOff kernel{suite.verdict, at, suite.left};
    suite.expect_any([&] { suite.device.run(1, GROUP_THREADS, kernel); });
    CHECK(suite.read_one(&at->arrived[0]) == 1 && suite.read_one(&at->arrived[1]) == 1);
}

}  // namespace

void test_spaces(Suite &suite) {
    test_transfers_between_spaces(suite);
    test_many_spaces(suite);
    test_space_of_a_team(suite);
    test_triggers(suite);
}
