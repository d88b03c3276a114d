// Calls on streams, and collective launch. One source for every platform. With no argument it runs
// the cases that pass; the argument names a misuse.
#include <string>
#include <thread>

#include "grids.hpp"

namespace {

// Several blocks share this much, unevenly, and a put-with-signal of it takes two launches.
constexpr size_t LARGE = 83'021;

void transfers(Fixture &f) {
    struct Buffers {
        size_t bytes;
        char *source, *dest[6], *seen[2];
        uint64_t *signal;
    };
    std::vector<Buffers> all;
    for (const size_t bytes : {size_t{0}, size_t{3}, size_t{1000}, LARGE}) {
        Buffers b{bytes, f.take<char>(bytes), {}, {}, f.take_signal()};
        for (size_t i = 0; i < 6; ++i) b.dest[i] = f.take<char>(bytes + 8) + i % 3 * 2;
        for (char *&seen : b.seen) seen = f.take<char>(bytes);
        all.push_back(b);
    }
    f.behind_a_wait([&] {
        for (const auto &[bytes, source, dest, seen, signal] : all) {
            f.on().put(dest[0], source, bytes, f.right);
            f.on().put_nbi(dest[1], source, bytes, f.right);
            f.on().get(dest[2], source, bytes, f.left);
            f.on().get_nbi(dest[3], source, bytes, f.left);
            // What is copied on after a signal shows that the data came before it.
            f.on().put_signal(dest[4], source, bytes, signal, 5, SHMEM_SIGNAL_SET, f.right);
            f.on().signal_wait_until(signal, SHMEM_CMP_GE, 5);
            f.on().get(seen[0], dest[4], bytes, f.me);
            f.on().fence();
            f.on().put_signal_nbi(dest[5], source, bytes, signal, 2, SHMEM_SIGNAL_ADD, f.right);
            f.on().signal_wait_until(signal, SHMEM_CMP_EQ, 7);
            f.on().get(seen[1], dest[5], bytes, f.me);
            for (char *each : dest) f.expect_copy(each, source, bytes, f.left);
            for (char *each : seen) f.expect_copy(each, source, bytes, f.left);
            f.expect(signal, 7);
        }
        f.on().quiet();
    });
}

// Each call reads what the one before it wrote, through memory that is not symmetric too.
void order(Fixture &f) {
    constexpr size_t COUNT = LARGE / sizeof(long);
    long *const hops[] = {f.take<long>(COUNT), f.take<long>(COUNT), f.take<long>(COUNT),
                          f.take<long>(COUNT), f.take<long>(COUNT)};
    long *const plain = reinterpret_cast<long *>(f.plain);
    f.behind_a_wait([&] {
        f.on().get(plain, hops[0], COUNT, f.left);
        f.on().put(hops[1], plain, COUNT, f.right);
        f.on().barrier_all();
        f.on().get_nbi(hops[2], hops[1], COUNT, f.right);
        f.on().quiet();
        f.on().put_nbi(hops[3], hops[2], COUNT, f.left);
        f.on().quiet();
        f.on().sync_all();
        f.on().put(hops[4], hops[3], COUNT, f.me);
    });
    f.expect_copy(hops[1], hops[0], COUNT, (f.left + f.pes - 1) % f.pes);
    f.expect_copy(hops[2], hops[0], COUNT, f.left);
    f.expect_copy(hops[3], hops[0], COUNT, f.me);
    f.expect_copy(hops[4], hops[0], COUNT, f.me);
}

void routes(Fixture &f) {
    char *const source = f.take<char>(LARGE), *const dest = f.take<char>(LARGE);
    uint64_t *const signal = f.take_signal();
    shmemx_stats_t before, after;
    shmem_barrier_all();
    shmemx_stats(&before);
    f.on().put(dest, source, LARGE, f.right);
    f.on().put_signal(dest, source, LARGE, signal, 1, SHMEM_SIGNAL_SET, f.right);
    f.on().quiet();
    f.stream.wait();
    shmemx_stats(&after);
    // However many blocks there are, each put and the signal happen once.
    const uint64_t near = f.is_near(f.right) ? 3 : 0;
    CHECK(after.direct - before.direct == near && after.ring - before.ring == 3 - near);
    CHECK((after.fabric == before.fabric) == f.is_near(f.right));
    f.expect_copy(dest, source, LARGE, f.left);
    f.expect(signal, 1);
}

void strides_and_words(Fixture &f) {
    int *const source = f.take<int>(64), *const dest = f.take<int>(4 * 64);
    short *const narrow = f.take<short>(1);
    double *const real = f.take<double>(1);
    uint64_t *const signal = f.take_signal(), *const fetched = f.take<uint64_t>(2);
    f.behind_a_wait([&] {
        f.on().iput(dest, source, 3, 2, 9, f.right);
        f.on().iget(dest + 64, source + 63, 2, -3, 9, f.left);
        f.on().ibput(dest + 128, source, 7, 5, 3, 4, f.right);
        f.on().ibget(dest + 192, source, 5, 7, 4, 3, f.left);
        f.on().p(narrow, -2 - f.me, f.right);
        f.on().p(real, 0.5 + f.me, f.right);
        f.on().signal_add(signal, 9, f.right);
        f.on().fence();
        f.on().signal_set(signal, 40, f.right);
        f.on().fence();
        f.on().signal_add(signal, 2 + f.me, f.right);
        f.on().signal_wait_until(signal, SHMEM_CMP_GT, 40, fetched);
        f.on().signal_fetch(signal, fetched + 1);
    });
    for (int i = 0; i < 9; ++i) {
        f.expect_copy(dest + 3 * i, source + 2 * i, 1, f.left);
        f.expect_copy(dest + 64 + 2 * i, source + 63 - 3 * i, 1, f.left);
        if (i < 4) f.expect_copy(dest + 128 + 7 * i, source + 5 * i, 3, f.left);
        if (i < 3) f.expect_copy(dest + 192 + 5 * i, source + 7 * i, 4, f.left);
    }
    f.expect(narrow, -2 - f.left);
    f.expect(real, 0.5 + f.left);
    for (uint64_t *word : {signal, fetched, fetched + 1}) f.expect(word, 42 + f.left);
}

// All the waits are queued at once. A peer's host releases the first much later, and each of the
// others when it hears that the one before has ended. A copy after each shows what it had waited
// for.
void waits_released_later(Fixture &f) {
    constexpr int WAITS = 7, WORDS = 4;
    // Word 1 holds from the start, but is left out. As unsigned numbers, all would hold.
    int *const words = f.take<int>(WAITS * WORDS, [](size_t i) { return i % WORDS == 1 ? 9 : -9; });
    int *const seen = f.take<int>(WAITS * WORDS);
    const int *const status = f.take<int>(WORDS, [](size_t i) { return i == 1; });
    const int *const values = f.take<int>(WORDS, [](size_t i) { return i == 1 ? 9 : 20 + int(i); });
    size_t *const results = f.take<size_t>(4), *const indices = f.take<size_t>(2 * WORDS);
    uint64_t *const ended = f.take_signal();
    shmem_barrier_all();
    for (int k = 0; k < WAITS; ++k) {
        const int *const ivars = words + k * WORDS;
        const int GT = SHMEM_CMP_GT, EQ = SHMEM_CMP_EQ;
        const auto on = f.on();
        if (k == 0) on.wait_until(ivars + 2, GT, 0);
        if (k == 1) on.wait_until_all(ivars, WORDS, status, GT, 10);
        if (k == 2) on.wait_until_all_vector(ivars, WORDS, nullptr, EQ, values);
        if (k == 3) on.wait_until_any(ivars, WORDS, status, GT, 0, results);
        if (k == 4) on.wait_until_any_vector(ivars, WORDS, status, EQ, values, results + 1);
        if (k == 5) on.wait_until_some(ivars, WORDS, indices, status, GT, 0, results + 2);
        if (k == 6) {
            on.wait_until_some_vector(ivars, WORDS, indices + WORDS, status, EQ, values,
                                      results + 3);
        }
        on.get(seen + k * WORDS, ivars, WORDS, f.me);
        on.signal_set(ended, k + 1, f.left);
    }
    shmem_barrier_all();
    let_time_pass();
    for (int k = 0; k < WAITS; ++k) {
        CHECK(shmem_signal_wait_until(ended, SHMEM_CMP_GE, k) == uint64_t(k));
        for (int i = 0; i < WORDS; ++i) {
            const bool changes = k == 1 || k == 2 ? i != 1 : i == 2 + k % 2;
            const int value = changes ? 20 + i : i == 1 ? 9 : -9;
            if (changes) shmem_int_p(words + k * WORDS + i, value, f.right);
            f.expect(words + k * WORDS + i, value);
            f.expect(seen + k * WORDS + i, value);
        }
        shmem_quiet();
    }
    for (int i = 0; i < 4; ++i) f.expect(results + i, i < 2 ? 3 - i : 1);
    f.expect(indices, 3);
    f.expect(indices + WORDS, 2);
    f.expect(ended, WAITS);
}

// A team whose rank `r` is PE `pes - 1 - r`, and which leaves out PE 0 of three or more.
struct Backwards {
    shmem_team_t team;
    int size, rank, last;

    explicit Backwards(const Fixture &f)
        : size(f.pes < 3 ? f.pes : f.pes - 1), rank(f.pes - 1 - f.me), last(f.pes - 1) {
        CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, last, -1, size, nullptr, 0, &team));
    }

    ~Backwards() { shmem_team_destroy(team); }
    int pe(int member) const { return last - member; }
    bool has_me() const { return rank < size; }
};

template <size_t count>
void exchanges(Fixture &f) {
    const Backwards t(f);
    const size_t all = count * t.size, root = t.size - 1;
    int *const source = f.take<int>(2 * all), *dest[5];
    for (int *&each : dest) each = f.take<int>(3 * all + t.size * t.size);
    short *const words = f.take<short>(2);
    f.behind_a_wait([&] {
        if (!t.has_me()) return;
        f.on().broadcast(t.team, dest[0], source, count, int(root));
        f.on().fcollect(t.team, dest[1], source, count);
        f.on().collect(t.team, dest[2], source, count + t.rank);
        f.on().alltoall(t.team, dest[3], source, count);
        f.on().alltoalls(t.team, dest[4], source, 3, 2, count);
        f.on().p(words, f.me, t.pe((t.rank + 1) % t.size));
        f.on().barrier(t.team);
        f.on().get(words + 1, words, 1, f.me);
        f.on().sync(t.team);
    });
    if (!t.has_me()) return;
    f.expect_copy(dest[0], source, count, t.pe(int(root)));
    for (int r = 0; r < t.size; ++r) {
        f.expect_copy(dest[1] + r * count, source, count, t.pe(r));
        f.expect_copy(dest[2] + r * count + r * (r - 1) / 2, source, count + r, t.pe(r));
        f.expect_copy(dest[3] + r * count, source + t.rank * count, count, t.pe(r));
        for (size_t i = 0; i < count; ++i) {
            f.expect_copy(dest[4] + 3 * (r * count + i), source + 2 * (t.rank * count + i), 1,
                          t.pe(r));
        }
    }
    for (int i = 0; i < 2; ++i) f.expect(words + i, t.pe((t.rank + t.size - 1) % t.size));
}

template <size_t count>
void reductions(Fixture &f) {
    const auto value = [](int pe, size_t i) { return int((pe * 5 + i * 3) % 11) - 4; };
    const auto own = [&](size_t i) { return value(f.me, i); };
    const int *const ints = f.take<int>(count, own);
    const uint8_t *const bytes = f.take<uint8_t>(count, own);
    const float *const floats = f.take<float>(count, own);
    const double *const doubles = f.take<double>(count, own);
    // The bits of 2.0 as a half and as a bfloat16.
    uint16_t *const twos = f.take<uint16_t>(1, [](size_t) { return 0x4000; });
    int *const of_ints = f.take<int>(6 * count);
    uint8_t *const of_bytes = f.take<uint8_t>(count);
    float *const of_floats = f.take<float>(count);
    double *const of_doubles = f.take<double>(count);
    uint16_t *const powers = f.take<uint16_t>(2);
    const shmem_team_t world = SHMEM_TEAM_WORLD;
    f.behind_a_wait([&] {
        f.on().and_reduce(world, of_ints, ints, count);
        f.on().or_reduce(world, of_ints + count, ints, count);
        f.on().xor_reduce(world, of_ints + 2 * count, ints, count);
        f.on().min_reduce(world, of_ints + 3 * count, ints, count);
        f.on().sum_inscan(world, of_ints + 4 * count, ints, count);
        f.on().sum_exscan(world, of_ints + 5 * count, ints, count);
        f.on().max_reduce(world, of_bytes, bytes, count);
        f.on().sum_reduce(world, of_floats, floats, count);
        f.on().sum_reduce(world, of_doubles, doubles, count);
        using symheap::bfloat16;
        using symheap::half;
        f.on().prod_reduce(world, (half *)powers, (half *)twos, 1);
        f.on().prod_reduce(world, (bfloat16 *)powers + 1, (bfloat16 *)twos, 1);
    });
    for (size_t i = 0; i < count; ++i) {
        int results[6] = {-1, 0, 0, 99, 0, 0}, sum = 0, most = 0;
        for (int pe = 0; pe < f.pes; ++pe) {
            const int v = value(pe, i);
            results[0] &= v, results[1] |= v, results[2] ^= v, results[3] = std::min(results[3], v);
            results[4] += pe <= f.me ? v : 0, results[5] += pe < f.me ? v : 0;
            sum += v, most = std::max(most, v & 255);
        }
        for (int k = 0; k < 6; ++k) f.expect(of_ints + k * count + i, results[k]);
        f.expect(of_bytes + i, most);
        f.expect(of_floats + i, sum);
        f.expect(of_doubles + i, sum);
    }
    f.expect(powers, (15 + f.pes) << 10);
    f.expect(powers + 1, (127 + f.pes) << 7);
}

#ifndef DRIVER_API
// It ends only if all of its blocks run at once.
struct Meet {
    uint64_t *arrived;

    template <class Group>
    SYMHEAP_DEVICE void operator()(const Group &group, unsigned, unsigned blocks) const {
        const auto members = symheap::detail::members_of(group);
        symheap::signal_add(arrived, 1, symheap::my_pe());
        symheap::signal_wait_until(arrived, SHMEM_CMP_EQ, uint64_t{blocks} * members.size(), group);
    }
};

void launches(Fixture &f) {
    const Meet first{f.take_signal()}, second{f.take_signal()}, refused{f.take_signal()};
    uint64_t *const seen = f.take<uint64_t>(1);
    // This also loads the kernel, which CUDA may be unable to do behind a wait.
    const unsigned largest = f.stream.largest(first, THREADS);
    CHECK(largest >= 1 && f.stream.largest(first, 0) == 0 && f.stream.largest(first, 1 << 20) == 0);
    const unsigned blocks = f.me % 2 ? 1 : largest, cores = std::thread::hardware_concurrency();
#ifdef HAS_JOBS
    // On host threads a PE that is bound to a few cores may still ask for all of the machine's.
    const unsigned own_size = cores;
#else
    const unsigned own_size = largest;
#endif
    f.behind_a_wait([&] {
        CHECK(f.stream.launch(first, f.me % 2, THREADS));
        f.on().signal_fetch(first.arrived, seen);
        if (f.me != 0) return;
        // The other PEs take no part in these.
        CHECK(f.stream.launch(second, own_size, THREADS));
        CHECK(!f.stream.launch(refused, 2 * largest + cores, THREADS));
        CHECK(!f.stream.launch(refused, 0, 1 << 20));
    });
    f.expect(first.arrived, blocks * THREADS);
    f.expect(seen, blocks * THREADS);
    if (f.me == 0) f.expect(second.arrived, own_size * THREADS);
}

#ifndef SYCL_LANGUAGE_VERSION
// The wait is for the grid, so it cannot make room by ending.
void the_largest_grid_starts_beside_a_wait(Fixture &f) {
    const Meet meet{f.take_signal()};
    const unsigned all = f.stream.largest(meet, THREADS) * THREADS;
    Stream other;
    symheap::on(other.native).signal_wait_until(meet.arrived, SHMEM_CMP_EQ, all);
    let_time_pass();
    CHECK(f.stream.launch(meet, 0, THREADS));
    other.wait();
    f.expect(meet.arrived, all);
}
#endif
#endif

#ifdef SYCL_LANGUAGE_VERSION
// Only events order an out-of-order queue, or one queue after another.
void events(Fixture &f) {
    char *const source = f.take<char>(LARGE), *const dest = f.take<char>(LARGE);
    char *const seen = f.take<char>(LARGE);
    uint64_t *const gate = f.take_signal(), *const signal = f.take_signal();
    const Meet meet{f.take_signal()};
    sycl::queue loose;
    shmem_barrier_all();
    const sycl::event opened = f.on().signal_wait_until(gate, SHMEM_CMP_NE, 0);
    const sycl::event sent =
        symheap::on(loose, {opened})
            .put_signal(dest, source, LARGE, signal, 1, SHMEM_SIGNAL_SET, f.right);
    const sycl::event met =
        symheap::collective_launch(loose, Enter<Meet>{meet}, 1, THREADS, {sent});
    const sycl::event came = symheap::on(loose, {sent, met}).wait_until(signal, SHMEM_CMP_EQ, 1);
    sycl::event copied = symheap::on(loose, {came}).get(seen, dest, LARGE, f.me);
    let_time_pass();
    for (const sycl::event &event : {opened, sent, met, came, copied}) {
        CHECK(event.get_info<sycl::info::event::command_execution_status>() !=
              sycl::info::event_command_status::complete);
    }
    f.check_arena();
    shmem_barrier_all();
    shmem_signal_set(gate, 1, f.right);
    copied.wait();
    for (char *each : {dest, seen}) f.expect_copy(each, source, LARGE, f.left);
    for (uint64_t *word : {gate, signal}) f.expect(word, 1);
    f.expect(meet.arrived, THREADS);
    f.check_arena();
}
#endif

#ifdef HAS_GRAPHS
void graphs(Fixture &f) {
    char *const source = f.take<char>(LARGE), *const dest = f.take<char>(LARGE);
    uint64_t *const signal = f.take_signal(), *const total = f.take<uint64_t>(1);
    int *const sums = f.take<int>(WIDE, [](size_t i) { return i; });
    const auto replay = f.stream.capture([&] {
        f.on().put_signal(dest, source, LARGE, signal, 1, SHMEM_SIGNAL_ADD, f.right);
        f.on().barrier_all();
        f.on().sum_reduce(SHMEM_TEAM_WORLD, total, signal, 1);
        f.on().sum_reduce(SHMEM_TEAM_WORLD, sums, sums, WIDE);
        f.on().sync_all();
    });
    f.check_arena();
    shmem_barrier_all();
    replay(3);
    f.expect_copy(dest, source, LARGE, f.left);
    f.expect(signal, 3);
    f.expect(total, 3 * f.pes);
    for (size_t i = 0; i < WIDE; ++i) f.expect(sums + i, i * f.pes * f.pes * f.pes);
}
#endif

#ifdef HAS_JOBS
// Jobs take their turn among the calls, and one stream's wait does not hold up another's work.
void jobs(Fixture &f) {
    uint64_t *const signal = f.take_signal();
    uint64_t seen = 0, in_job = 0;
    {
        symheap::host_stream other;
        symheap::on(other).signal_wait_until(signal, SHMEM_CMP_NE, 0, &seen);
        other.enqueue([&] { in_job = seen; });
        f.behind_a_wait([&] { f.stream.native.enqueue([&] { symheap::p(signal, 8, f.right); }); });
    }
    CHECK(in_job == 8);
    f.expect(signal, 8);
}
#endif

// The other PEs enter finalize with their streams stuck, until PE 0 starts a message round the
// ring.
void finalize_with_work_queued(Fixture &f) {
    if (!f.start(__func__)) return shmem_finalize();
    char *const source = f.take<char>(LARGE), *const dest = f.take<char>(LARGE);
    uint64_t *const gate = f.take_signal(), *const signal = f.take_signal();
    std::memset(f.plain, 0, LARGE);
    shmem_barrier_all();
    f.on().signal_wait_until(gate, SHMEM_CMP_NE, 0);
    f.on().signal_set(gate, 1, f.right);
    f.on().put_signal(dest, source, LARGE, signal, 1, SHMEM_SIGNAL_SET, f.right);
    f.on().signal_wait_until(signal, SHMEM_CMP_NE, 0);
    // Slow enough that a finalize which did not wait would be over first.
    for (int i = 0; i < 20; ++i) f.on().get(f.plain + LARGE, source, LARGE, f.right);
    f.on().get(f.plain, dest, LARGE, f.me);
    if (f.me == 0) {
        let_time_pass();
        shmem_signal_set(gate, 1, f.right);
    }
    shmem_finalize();
    for (size_t i = 0; i < LARGE; ++i) CHECK(f.plain[i] == f.first(source + i, f.left));
}

// Each ends the job.
void misuse(Fixture &f, const std::string &name) {
    char *const bytes = f.take<char>(LARGE);
    uint64_t *const word = f.take_signal();
    if (name == "after-finalize") {
        const auto on = f.on();
        shmem_finalize();
        on.quiet();
    }
    if (name == "mismatch") f.on().sum_reduce(SHMEM_TEAM_WORLD, bytes, bytes, LARGE - f.me);
    if (f.me == f.pes - 1) {
        if (name == "pe") f.on().put(bytes, bytes, LARGE, f.pes);
        if (name == "range") f.on().get_nbi(bytes, bytes, size_t{1} << 40, 0);
        if (name == "overflow") f.on().put_nbi(word, word, (size_t{1} << 61) + 1, 0);
        if (name == "signal-op") f.on().put_signal(bytes, bytes, LARGE, word, 1, 55, 0);
        if (name == "address") f.on().iput(f.plain, bytes, 1, 1, 1, 0);
        if (name == "fetch") f.on().signal_fetch(word, nullptr);
        if (name == "comparison") f.on().wait_until_any(word, 1, nullptr, 77, 0, nullptr);
        if (name == "team") f.on().sum_reduce(SHMEM_TEAM_INVALID, word, word, 1);
        if (name == "root") f.on().broadcast(SHMEM_TEAM_WORLD, word, word, 1, -1);
        if (name == "wide-range") f.on().sum_reduce(SHMEM_TEAM_WORLD, bytes, f.plain, LARGE);
#ifdef HAS_JOBS
        if (name == "own-wait") f.stream.native.enqueue([&] { f.stream.wait(); });
#endif
    }
    f.stream.wait();
    shmem_finalize();
}

}  // namespace

#define RUN(test) f.run(#test, test)

int main(int argc, char **argv) {
    const std::string mode = argc > 1 ? argv[1] : "";
#ifdef HAS_JOBS
    if (mode == "before-init") Stream().native.enqueue([] {});
#endif
    int provided;
    shmem_init_thread(SHMEM_THREAD_SERIALIZED, &provided);
#ifdef DRIVER_API
    if (mode == "not-attached") symheap::on(nullptr).barrier_all();
#endif
    attach();
    Fixture f;
    if (!mode.empty()) return misuse(f, mode), 0;
    RUN(transfers);
    RUN(order);
    RUN(routes);
    RUN(strides_and_words);
    RUN(waits_released_later);
    RUN(exchanges<3>);
    RUN(exchanges<700>);
    RUN(reductions<3>);
    RUN(reductions<700>);
    RUN(wide_broadcasts);
    RUN(wide_collects);
    RUN(wide_alltoalls);
    RUN(wide_sums);
    RUN(typed_loops);
#ifndef DRIVER_API
    RUN(launches);
#ifndef SYCL_LANGUAGE_VERSION
    RUN(the_largest_grid_starts_beside_a_wait);
#endif
#endif
#ifdef SYCL_LANGUAGE_VERSION
    RUN(events);
#endif
#ifdef HAS_GRAPHS
    RUN(graphs);
#endif
#ifdef HAS_JOBS
    RUN(jobs);
    RUN(grids_fit_the_data);
#endif
    finalize_with_work_queued(f);
    if (f.me == 0) std::puts("passed");
}
