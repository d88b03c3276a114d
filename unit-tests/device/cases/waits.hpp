// The wait_until and test families, and the table in which lasting waits show themselves.
#pragma once

#include <algorithm>
#include <thread>

#include "../suite.hpp"

namespace {

// A wait for `cmp` with -1 must outlast `before` and end at `after`. The signs matter.
struct Comparison {
    int cmp, before, after;
};

constexpr Comparison COMPARISONS[] = {{SHMEM_CMP_EQ, 0, -1},  {SHMEM_CMP_NE, -1, 0},
                                      {SHMEM_CMP_GT, -1, 1},  {SHMEM_CMP_GE, -2, -1},
                                      {SHMEM_CMP_LT, -1, -2}, {SHMEM_CMP_LE, 1, -1}};

// A relay: each PE passes the value on only when its own wait is over, and PE 0 starts.
template <class T>
struct Relay {
    Verdict verdict;
    T *word;
    Comparison comparison;
    int pe;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        const bool first = symheap::my_pe() == 0;
        if (first) {
            KERNEL_CHECK(!symheap::test(word, comparison.cmp, T(-1)));
            symheap::p(word, T(comparison.after), pe);
        }
        symheap::wait_until(word, comparison.cmp, T(-1));
        KERNEL_CHECK(*word == comparison.after && symheap::test(word, comparison.cmp, T(-1)));
        if (!first) symheap::p(word, T(comparison.after), pe);
    }
};

template <class T>
void test_comparisons(Suite &suite) {
    T *word = suite.zeroed<T>(1);
    for (const Comparison &comparison : COMPARISONS) {
        suite.context = "comparison " + std::to_string(comparison.cmp);
        suite.write_one(word, T(comparison.before));
        suite.expect(suite.transfers(suite.right, 1, 1), [&] {
            suite.device.run(1, 1, Relay<T>{suite.verdict, word, comparison, suite.right});
        });
    }
    shmem_free(word);
}

enum Family { ALL, ANY, SOME };
constexpr size_t WORDS = 40;
// Above every signed int, so that a signed comparison would fail.
constexpr unsigned HIGH = 0x80000000;

struct Arguments {
    int status[WORDS];
    unsigned values[WORDS];
    size_t indices[WORDS], result;
};

// Word `i` holds when it is above 5, or above `i` in the vector forms. As in a relay, PE 0 starts,
// and sets the words of the next PE whose bits are in `sent`.
struct Search {
    Verdict verdict;
    unsigned *words;
    Arguments *arguments;
    Family family;
    bool waits, vector, masked;
    size_t count;
    uint64_t sent;

    template <class... Group>
    SYMHEAP_DEVICE size_t call(Group... group) const {
        using namespace symheap;
        const int *status = masked ? arguments->status : nullptr;
        const unsigned *values = arguments->values;
        size_t *at = arguments->indices;
        const int cmp = SHMEM_CMP_GT;
        switch (family * 4 + waits * 2 + vector) {
            case 0: return test_all(words, count, status, cmp, 5, group...);
            case 1: return test_all_vector(words, count, status, cmp, values, group...);
            case 2: return wait_until_all(words, count, status, cmp, 5, group...), 1;
            case 3: return wait_until_all_vector(words, count, status, cmp, values, group...), 1;
            case 4: return test_any(words, count, status, cmp, 5, group...);
            case 5: return test_any_vector(words, count, status, cmp, values, group...);
            case 6: return wait_until_any(words, count, status, cmp, 5, group...);
            case 7: return wait_until_any_vector(words, count, status, cmp, values, group...);
            case 8: return test_some(words, count, at, status, cmp, 5, group...);
            case 9: return test_some_vector(words, count, at, status, cmp, values, group...);
            case 10: return wait_until_some(words, count, at, status, cmp, 5, group...);
            default: return wait_until_some_vector(words, count, at, status, cmp, values, group...);
        }
    }

    SYMHEAP_DEVICE void send() const {
        for (size_t i = 0; i < WORDS; ++i) {
            const int right = (symheap::my_pe() + 1) % symheap::n_pes();
            if (sent >> i & 1) symheap::p(&words[i], HIGH, right);
        }
    }

    template <class Members, class... Group>
    SYMHEAP_DEVICE void run(Members members, Group... group) const {
        const bool leader = members.rank() == 0, first = symheap::my_pe() == 0;
        if (leader && first) send();
        const size_t result = call(group...);
        KERNEL_CHECK(result == members.broadcast(result));
        for (size_t i = 0; leader && family == ALL && waits && i < count; ++i) {
            KERNEL_CHECK((masked && arguments->status[i]) || words[i] == HIGH);
        }
        if (leader) arguments->result = result;
        if (leader && !first) send();
    }
};

constexpr uint64_t EVERY = (uint64_t{1} << WORDS) - 1;

// Words in `held` hold from the start. The others are just short of it.
void test_search(Suite &suite, Width width, Search search, uint64_t held, uint64_t left_out) {
    suite.context = "search " + std::to_string(search.family * 4 + search.waits * 2) +
                    (search.vector ? " by vector" : "") + " at width " + std::to_string(width);
    Arguments &arguments = *search.arguments;
    std::vector<unsigned> words(WORDS);
    std::vector<size_t> holding;
    size_t watched = 0;
    for (unsigned i = 0; i < WORDS; ++i) {
        arguments.status[i] = -int(left_out >> i & 1);
        arguments.values[i] = i;
        words[i] = held >> i & 1 ? HIGH : search.vector ? i : 5;
        if (i >= search.count || arguments.status[i]) continue;
        ++watched;
        if ((held | search.sent) >> i & 1) holding.push_back(i);
    }
    search.masked = left_out != 0;
    suite.write(search.words, words);
    const uint64_t sent = __builtin_popcountll(search.sent);
    suite.expect(suite.transfers(suite.right, sent, sent), [&] { suite.run(width, search); });

    const size_t result = arguments.result;
    if (search.family == ALL) {
        CHECK(result == (holding.size() == watched));
    } else if (search.family == SOME) {
        CHECK(result <= WORDS);
        CHECK(std::vector<size_t>(arguments.indices, arguments.indices + result) == holding);
    } else {
        CHECK(holding.empty() ? result == SIZE_MAX
                              : std::count(holding.begin(), holding.end(), result) == 1);
    }
}

void test_searches(Suite &suite) {
    unsigned *words = suite.zeroed<unsigned>(WORDS);
    auto *arguments = static_cast<Arguments *>(suite.device.allocate(sizeof(Arguments)));
    for (int form = 0; form < 3 * 12; ++form) {
        const auto width = Width(form / 12);
        Search search{suite.verdict, words, arguments, Family(form % 12 / 4), bool(form & 2),
                      bool(form & 1), false, WORDS, 0};
        test_search(suite, width, search, EVERY, 0);
        test_search(suite, width, search, 0x30, EVERY);
        if (!search.waits) {
            test_search(suite, width, search, 0x11, 0x11);
            test_search(suite, width, search, 0x8100000406, 0x4);
            test_search(suite, width, search, EVERY - 0x40, 0x40);
        } else {
            // Only a word that is left out holds, until a peer writes.
            search.sent = search.family == ALL ? EVERY - 0x6 : uint64_t{1} << 37;
            test_search(suite, width, search, 0x2, 0x6);
        }
        search.count = search.sent = 0;
        test_search(suite, width, search, 0, 0);
    }

    suite.context = "any finds every word in the end";
    const Search any{suite.verdict, words, arguments, ANY, false, false, false, 3, 0};
    suite.write(words, std::vector<unsigned>(3, HIGH));
    unsigned found = 0;
    for (int i = 0; i < 64 && found != 7; ++i) {
        suite.run(THREAD, any);
        found |= 1 << arguments->result;
    }
    CHECK(found == 7);
    suite.device.release(arguments);
    shmem_free(words);
}

struct Linger {
    int *word;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        if (symheap::my_pe() == 0) {
            while (!symheap::test(word, SHMEM_CMP_GT, 5)) continue;
            while (symheap::g(word, 0) == 6) continue;
            symheap::wait_until(word, SHMEM_CMP_LT, -3);
        }
        symheap::sync_all();
    }
};

// PE 0's host lets each of its kernel's waits and polls end only once it has seen its record.
void test_wait_records(Suite &suite) {
    using namespace symheap::detail;
    suite.context = "recorded waits";
    int *word = suite.zeroed<int>(1);
    const auto is_active = [](const Wait &wait) {
        return __atomic_load_n(&wait.sequence, __ATOMIC_ACQUIRE) % 2 != 0;
    };
    const auto await_record = [&](Routine routine) {
        for (size_t i = 0;; i = (i + 1) % WAIT_COUNT) {
            const Wait &wait = suite.waits[i];
            if (is_active(wait) && wait.routine == uint8_t(routine)) return wait;
            if (i == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
    };
    // A loop's samples are all alike, so it does not matter if one is overwritten meanwhile.
    const auto await_sample = [&](Routine routine) {
        for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
            const uint32_t written = __atomic_load_n(&suite.polls->written, __ATOMIC_ACQUIRE);
            const Poll poll = suite.polls->polls[(written - 1) % POLL_COUNT];
            if (poll.routine == uint8_t(routine) && poll.address == uintptr_t(word)) return poll;
        }
    };
    const auto watch = [&] {
        Poll poll = await_sample(Routine::Test);
        CHECK(poll.compare == SHMEM_CMP_GT && poll.value == 5 && poll.width == 4 && poll.seen == 0);
        suite.write_one(word, 6);
        poll = await_sample(Routine::G);
        CHECK(poll.compare == 0 && poll.pe == 0 && poll.width == 4 && poll.seen == 6);
        suite.write_one(word, 7);
        Wait wait = await_record(Routine::WaitUntil);
        CHECK(wait.address == uintptr_t(word) && int(wait.value) == -3 && wait.count == 1);
        CHECK(wait.compare == SHMEM_CMP_LT && wait.width == 4 && wait.is_signed);
        suite.write_one(word, -4);
        if (suite.pes > 1) {
            wait = await_record(Routine::SyncAll);
            CHECK(wait.compare == 0 && wait.value == uintptr_t(SHMEM_TEAM_WORLD));
            CHECK(wait.count == 1);
        }
        shmem_sync_all();
    };
    std::thread watcher;
    if (suite.me == 0) {
        watcher = std::thread(watch);
    } else {
        shmem_sync_all();
    }
    suite.device.run(1, 1, Linger{word});
    if (suite.me == 0) watcher.join();
    CHECK(std::none_of(suite.waits, suite.waits + WAIT_COUNT, is_active));
    shmem_free(word);
}

}  // namespace

void test_waits(Suite &suite) {
    test_comparisons<short>(suite);
    test_comparisons<long>(suite);
    test_searches(suite);
    test_wait_records(suite);
}
