// Every collective, at every scope, on several teams, against plain models.
#pragma once

#include <algorithm>
#include <cstring>

#include "../suite.hpp"

namespace {

enum Which { BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS, SUM, INSCAN, EXSCAN, COLLECTIVES };

// Either side of what an exchange carries, a piece for one member or for each, and many cells.
constexpr size_t COUNTS[] = {0, 1, 7, 64, 65, 1001, 40003};
// A member's piece of this many takes more than one filling of its scratch.
constexpr size_t LONGEST = 300007;
constexpr int UNTOUCHED = -7;

using symheap::detail::Tuning;

// What a case proves of the algorithm that ran.
enum Proof { NOTHING, EAGER, ONE_EXCHANGE, TWO_EXCHANGES };

struct AskTuning {
    shmem_team_t team;
    Tuning *answer;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        *answer = symheap::detail::Call(symheap::detail::Routine::Sync).team(team).tuning;
    }
};

struct Collective {
    Verdict verdict;
    shmem_team_t team;
    Which kind;
    int *dest, *source;
    size_t count;
    int root;
    // Gets the first `kept` of `dest` at once, and the source is then spoilt.
    int *copy;
    size_t kept, offered;
    Proof proof;

    // Returns how many exchanges the team has made. If the call is to be eager, the last rank first
    // waits for another's data, which no other algorithm sends to a member that has not arrived.
    SYMHEAP_OUTLINED SYMHEAP_DEVICE uint64_t count_exchanges(bool is_before) const {
        namespace detail = symheap::detail;
        const detail::Call call(detail::Routine::Sync);
        const detail::Collective own(call, team, call.routine);
        const uint64_t made = own.own_area().exchanges;
        const unsigned rank = own.team.rank, sender = kind == BROADCAST ? root : 0;
        if (is_before && proof == EAGER && rank == own.team.size - 1 && rank != sender) {
            const char *word = detail::notice_of(own, rank, sender, made + 1).mapped;
            detail::await_member(own, reinterpret_cast<const uint64_t *>(word), sender,
                                 [=](uint64_t seen) { return seen == made + 1; });
        }
        return made;
    }

    template <class... Group>
    SYMHEAP_DEVICE int call(Group... group) const {
        switch (kind) {
            case BROADCAST: return symheap::broadcast(team, dest, source, count, root, group...);
            case COLLECT: return symheap::collect(team, dest, source, count, group...);
            case FCOLLECT: return symheap::fcollect(team, dest, source, count, group...);
            case ALLTOALL: return symheap::alltoall(team, dest, source, count, group...);
            case ALLTOALLS: return symheap::alltoalls(team, dest, source, 2, 3, count, group...);
            case SUM: return symheap::sum_reduce(team, dest, source, count, group...);
            case INSCAN: return symheap::sum_inscan(team, dest, source, count, group...);
            default: return symheap::sum_exscan(team, dest, source, count, group...);
        }
    }

    template <class Members, class... Group>
    SYMHEAP_DEVICE void run(Members members, Group... group) const {
        const bool proves = proof != NOTHING && members.rank() == 0;
        const uint64_t before = proves ? count_exchanges(true) : 0;
        KERNEL_CHECK(call(group...) == 0);
        KERNEL_CHECK(!proves || count_exchanges(false) - before == 1u + (proof == TWO_EXCHANGES));
        for (size_t i = members.rank(); i < kept; i += members.size()) {
            copy[kept - 1 - i] = dest[kept - 1 - i];
        }
        members.sync();
        for (size_t i = members.rank(); i < offered; i += members.size()) source[i] = 0;
        KERNEL_CHECK(symheap::sync(team, group...) == 0);
    }
};

int offer(int rank, size_t i) { return (rank + 1) * 100003 - int(i * 7); }

// In a collect the members bring different amounts, and some bring nothing.
size_t count_of(Which kind, size_t count, int rank) {
    return kind == COLLECT ? count * ((rank + 1) % 3) / 2 : count;
}

std::vector<int> model(Which kind, size_t count, int root, int rank, int size) {
    std::vector<int> result(kind >= SUM ? count : 0);
    for (int other = 0; other < size; ++other) {
        const bool adds = kind == SUM || other < rank + (kind == INSCAN);
        for (size_t i = 0; i < count_of(kind, count, other); ++i) {
            if (kind >= SUM) {
                result[i] += adds ? offer(other, i) : 0;
            } else if (kind == ALLTOALL) {
                result.push_back(offer(other, rank * count + i));
            } else if (kind == ALLTOALLS) {
                result.insert(result.end(), {offer(other, 3 * (rank * count + i)), UNTOUCHED});
            } else if (kind != BROADCAST || other == root) {
                result.push_back(offer(other, i));
            }
        }
    }
    return result;
}

struct Arrays {
    int *dest, *source, *copy;
};

void test_one(Suite &suite, const Arrays &buffers, shmem_team_t team, Width width, Which kind,
              size_t count, bool in_place, unsigned seed, Proof proof = NOTHING) {
    const int rank = shmem_team_my_pe(team), size = shmem_team_n_pes(team);
    suite.context = "collective " + std::to_string(kind) + " at width " + std::to_string(width) +
                    " of " + std::to_string(count) + (in_place ? " in place" : "") + " among " +
                    std::to_string(size);
    const int root = int(seed % size);
    const size_t own = count_of(kind, count, rank);
    std::vector<int> offered(kind == ALLTOALL ? own * size : kind == ALLTOALLS ? 3 * own * size : own);
    for (size_t i = 0; i < offered.size(); ++i) offered[i] = offer(rank, i);
    std::vector<int> expected = model(kind, count, root, rank, size);
    expected.resize(expected.size() + 4, UNTOUCHED);
    // Sometimes the two arrays do not line up for wide accesses.
    int *dest = buffers.dest + (seed % 5 == 0), *source = in_place ? dest : buffers.source;
    suite.write(dest, std::vector<int>(expected.size(), UNTOUCHED));
    suite.write(source, offered);
    // No barrier comes first: a member must not touch another's arrays before that one has entered.
    suite.run(width, Collective{suite.verdict, team, kind, dest, source, own, root, buffers.copy,
                                expected.size(), offered.size(), proof});
    CHECK(*suite.verdict.line == 0 && std::equal(expected.begin(), expected.end(), buffers.copy));
}

// `step` thins the cases out.
void test_team(Suite &suite, const Arrays &buffers, shmem_team_t team, unsigned step) {
    if (team == SHMEM_TEAM_INVALID) return;
    unsigned seed = 0;
    for (int kind = 0; kind < COLLECTIVES; ++kind) {
        for (const size_t count : COUNTS) {
            if (kind == ALLTOALLS && count > 2000) continue;
            for (const Width width : {THREAD, WARP, BLOCK}) {
                if (++seed % step != 0) continue;
                const bool in_place = (kind == BROADCAST || kind >= SUM) && seed / step % 2;
                test_one(suite, buffers, team, width, Which(kind), count, in_place, seed);
            }
        }
    }
}

Tuning tuning_of(Suite &suite, const Arrays &buffers, shmem_team_t team) {
    Tuning *const answer = reinterpret_cast<Tuning *>(buffers.copy);
    suite.device.run(1, 1, AskTuning{team, answer});
    return *answer;
}

// Either side of each size at which a team that has a scratch changes its ways.
void test_crossovers(Suite &suite, const Arrays &buffers, shmem_team_t team) {
    const Tuning tuning = tuning_of(suite, buffers, team);
    const bool is_spread = !suite.is_near(0) || !suite.is_near(suite.pes - 1);
    constexpr size_t COPIED = symheap::detail::COPIED_PUT_BYTES / sizeof(int);
    const Proof large = tuning.ends_with_notices ? ONE_EXCHANGE : TWO_EXCHANGES;
    unsigned seed = 0;
    for (const Which kind : {BROADCAST, FCOLLECT, ALLTOALL, SUM, INSCAN, EXSCAN}) {
        const size_t most = (kind == BROADCAST ? tuning.eager_broadcast
                             : kind >= SUM     ? tuning.eager_reduce
                                               : tuning.eager_each) / sizeof(int);
        suite.context = "only teams of several nodes are eager";
        CHECK((most != 0) == is_spread);
        if (!is_spread) continue;
        for (const size_t count : {size_t{65}, COPIED, COPIED + 1, most, most + 1}) {
            const bool in_place = ++seed % 2 && (kind == BROADCAST || kind >= SUM);
            test_one(suite, buffers, team, Width(seed % 3), kind, count, in_place, seed,
                     count <= most ? EAGER : large);
        }
    }
    test_one(suite, buffers, team, THREAD, SUM, LONGEST, true, 5);
    test_one(suite, buffers, team, BLOCK, SUM, LONGEST, false, 1);
}

// Only the first few teams get a scratch.
void test_without_scratch(Suite &suite, const Arrays &buffers) {
    std::vector<shmem_team_t> teams(symheap::detail::SCRATCH_COUNT);
    for (shmem_team_t &team : teams) {
        shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, suite.pes, nullptr, 0, &team);
    }
    unsigned seed = 0;
    for (int kind = 0; kind < COLLECTIVES; ++kind) {
        for (const size_t count : {size_t{65}, kind == ALLTOALLS ? 1001 : COUNTS[6]}) {
            const bool in_place = ++seed % 3 == 0 && (kind == BROADCAST || kind >= SUM);
            test_one(suite, buffers, teams.back(), Width(seed % 3), Which(kind), count, in_place,
                     seed, TWO_EXCHANGES);
        }
    }
    for (; !teams.empty(); teams.pop_back()) shmem_team_destroy(teams.back());
}

enum Reduction { AND, OR, XOR, MAX, MIN, ADD, PROD, REDUCTIONS };

template <class T>
SYMHEAP_DEVICE void reduce(Reduction reduction, void *array, size_t count) {
    T *data = static_cast<T *>(array);
    const shmem_team_t team = SHMEM_TEAM_WORLD;
    if constexpr (std::is_integral_v<T>) {
        if (reduction == AND) symheap::and_reduce(team, data, data, count);
        if (reduction == OR) symheap::or_reduce(team, data, data, count);
        if (reduction == XOR) symheap::xor_reduce(team, data, data, count);
    }
    if (reduction == MAX) symheap::max_reduce(team, data, data, count);
    if (reduction == MIN) symheap::min_reduce(team, data, data, count);
    if (reduction == ADD) symheap::sum_reduce(team, data, data, count);
    if (reduction == PROD) symheap::prod_reduce(team, data, data, count);
}

template <class... Types>
struct Reduce {
    // An index into the types.
    int type;
    Reduction reduction;
    void *array;
    size_t count;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        int index = 0;
        ((index++ == type ? reduce<Types>(reduction, array, count) : void()), ...);
    }
};

// Integers of both signs that overflow. Reals whose sums and products are exact in any order.
template <class T>
T operand(int pe, size_t i) {
    const uint64_t bits = (uint64_t(pe) * 1009 + i + 1) * 0x9e3779b97f4a7c15;
    if constexpr (std::is_integral_v<T>) {
        return T(bits ^ bits >> 40);
    } else {
        return T(float(1 << (bits >> 62)) * (bits >> 61 & 1 ? -0.5f : 0.5f));
    }
}

template <class T>
T apply(Reduction reduction, T a, T b) {
    if constexpr (std::is_integral_v<T>) {
        const T results[] = {T(a & b),       T(a | b),           T(a ^ b),          std::max(a, b),
                             std::min(a, b), T(uint64_t(a) + b), T(uint64_t(a) * b)};
        return results[reduction];
    } else {
        const float x = float(a), y = float(b);
        const float results[] = {std::max(x, y), std::min(x, y), x + y, x * y};
        return T(results[reduction - MAX]);
    }
}

template <class T, class Kernel>
void test_type(Suite &suite, void *array, int type) {
    for (int reduction = std::is_integral_v<T> ? AND : MAX; reduction < REDUCTIONS; ++reduction) {
        for (const size_t count : {19, 1203}) {
            suite.context = "reduction " + std::to_string(reduction) + " of " +
                            std::to_string(count) + " of type " + std::to_string(type);
            std::vector<T> offered(count), expected(count);
            for (size_t i = 0; i < count; ++i) {
                offered[i] = operand<T>(suite.me, i);
                expected[i] = operand<T>(0, i);
                for (int pe = 1; pe < suite.pes; ++pe) {
                    expected[i] = apply(Reduction(reduction), expected[i], operand<T>(pe, i));
                }
            }
            suite.write(static_cast<T *>(array), offered);
            suite.device.run(1, 1, Kernel{type, Reduction(reduction), array, count});
            const std::vector<T> seen = suite.read(static_cast<T *>(array), count);
            CHECK(std::memcmp(seen.data(), expected.data(), count * sizeof(T)) == 0);
        }
    }
}

// Sums that round differently in every order.
template <class Kernel>
void test_same_bits(Suite &suite, float *array) {
    suite.context = "the same bits on every PE";
    for (const size_t count : {50, 5000}) {
        std::vector<float> offered(count), first(count);
        for (size_t i = 0; i < count; ++i) offered[i] = 1.0f / float(operand<short>(suite.me, i) | 1);
        suite.write(array, offered);
        suite.expect_any([&] { suite.device.run(1, 1, Kernel{0, ADD, array, count}); });
        shmem_getmem(first.data(), array, count * sizeof(float), 0);
        CHECK(suite.read(array, count) == first);
        shmem_barrier_all();
    }
}

template <class... Types>
void test_types(Suite &suite, void *array) {
    using Kernel = Reduce<float, Types...>;
    int type = 0;
    test_type<float, Kernel>(suite, array, type++);
    (test_type<Types, Kernel>(suite, array, type++), ...);
    test_same_bits<Kernel>(suite, static_cast<float *>(array));
}

// Enough for a stamp's number to wrap.
constexpr int BACK_TO_BACK = 140;

// More than an exchange carries.
constexpr int MIDDLE = 70;

// Each block has a team of its own, and runs its collectives back to back.
struct SideBySide {
    Verdict verdict;
    shmem_team_t teams[2];
    int *words;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        const shmem_team_t team = teams[item.block];
        const int size = symheap::team_n_pes(team), rank = symheap::team_my_pe(team);
        int *word = &words[item.block];
        for (int round = 0; round < BACK_TO_BACK; ++round) {
            if (item.thread == 0) *word = round + rank;
            symheap::sum_reduce(team, word, word, 1, item.group());
            KERNEL_CHECK(*word == round * size + size * (size - 1) / 2);
            symheap::barrier(team, item.group());
        }
        // With no barrier, a member sends its next data while others still read the last.
        int *array = &words[2 + item.block * MIDDLE];
        for (int round = 0; round < BACK_TO_BACK / 4; ++round) {
            for (int i = 0; i < MIDDLE && item.thread == 0; ++i) array[i] = round + rank + i;
            symheap::sum_reduce(team, array, array, MIDDLE, item.group());
            for (int i = 0; i < MIDDLE && item.thread == 0; ++i) {
                KERNEL_CHECK(array[i] == (round + i) * size + size * (size - 1) / 2);
            }
        }
    }
};

}  // namespace

void test_collectives(Suite &suite) {
    const size_t most = std::max(LONGEST, COUNTS[std::size(COUNTS) - 1] * suite.pes) + 8;
    const Arrays buffers{suite.zeroed<int>(most), suite.zeroed<int>(most),
                          static_cast<int *>(suite.device.allocate(most * sizeof(int)))};
    // PE 0 is not in `rest`, so members' areas differ for the teams that follow.
    shmem_team_t rest = SHMEM_TEAM_INVALID, reversed;
    const int last = suite.pes - 1;
    if (last > 0) shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, last, nullptr, 0, &rest);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, last, -1, suite.pes, nullptr, 0, &reversed);

    suite.expect_any([&] {
        test_team(suite, buffers, reversed, 1);
        test_team(suite, buffers, rest, 5);
        test_team(suite, buffers, SHMEM_TEAM_SHARED, 7);
        test_crossovers(suite, buffers, reversed);
        test_without_scratch(suite, buffers);
    });
    test_types<double, symheap::half, symheap::bfloat16, int8_t, uint16_t, int, uint64_t>(
        suite, buffers.dest);

    suite.context = "two teams at once, one of them in a used area";
    shmem_team_destroy(reversed);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, suite.pes, nullptr, 0, &reversed);
    const SideBySide kernel{suite.verdict, {SHMEM_TEAM_WORLD, reversed}, buffers.dest};
    suite.expect_any([&] { suite.device.run(2, GROUP_THREADS, kernel); });

    shmem_team_destroy(reversed);
    shmem_team_destroy(rest);
    suite.device.release(buffers.copy);
    shmem_free(buffers.source);
    shmem_free(buffers.dest);
}
