// Every put and get, at every scope, from each kind of local memory, at awkward sizes and offsets.
#include <cstring>

#include "suite.hpp"

namespace {

enum Kind { PUT, PUT_NBI, PUT_SIGNAL, PUT_SIGNAL_NBI, GET, GET_NBI, KINDS };
enum Width { THREAD, WARP, BLOCK };

// Either side of each limit: the payload, a bounce buffer, a cell, a copied put, and a batch of
// each.
constexpr size_t SIZES[] = {0, 1, 32, 33, 512, 1301, 4097, 8192, 8193, 32769, 70001, 300007};
// Offsets of the two sides that leave copies of 16, 8, 4 and 1 bytes, with and without a head.
constexpr size_t OFFSETS[][2] = {{0, 0}, {3, 3}, {8, 0}, {5, 13}, {4, 0}, {1, 0}, {2, 7}};
constexpr size_t GUARD = 64;
constexpr size_t CAPACITY = 300007 + 16 + 2 * GUARD;
constexpr uint64_t OLD_SIGNAL = 1000;

struct Transfer {
    Verdict verdict;
    Kind kind;
    char *dest, *source;
    size_t bytes;
    uint64_t *signal;
    int sig_op;
    unsigned seed;

    // `group` is empty at thread scope.
    template <class Members, class... Group>
    SYMHEAP_DEVICE void run(Members members, Group... group) const {
        const int pes = symheap::n_pes(), me = symheap::my_pe();
        const int right = (me + 1) % pes, left = (me + pes - 1) % pes;
        switch (kind) {
            case PUT: symheap::put(dest, source, bytes, right, group...); break;
            case PUT_NBI: symheap::put_nbi(dest, source, bytes, right, group...); break;
            case PUT_SIGNAL:
                symheap::put_signal(dest, source, bytes, signal, 7, sig_op, right, group...);
                break;
            case PUT_SIGNAL_NBI:
                symheap::put_signal_nbi(dest, source, bytes, signal, 7, sig_op, right, group...);
                break;
            case GET: symheap::get(dest, source, bytes, right, group...); break;
            default: symheap::get_nbi(dest, source, bytes, right, group...); break;
        }
        if (kind == PUT_NBI || kind == PUT_SIGNAL_NBI || kind == GET_NBI) symheap::quiet(group...);

        // From the end, which is what an unfinished transfer would touch last.
        const size_t last = bytes - 1;
        if (kind < GET) {
            for (size_t i = members.rank(); i < bytes; i += members.size()) source[last - i] = 0;
        }
        if (kind == PUT_SIGNAL || kind == PUT_SIGNAL_NBI) {
            const uint64_t seen =
                symheap::signal_wait_until(signal, SHMEM_CMP_NE, OLD_SIGNAL, group...);
            KERNEL_CHECK(seen == (sig_op == SHMEM_SIGNAL_ADD ? OLD_SIGNAL + 7 : 7));
        }
        if (kind >= PUT_SIGNAL) {
            for (size_t i = members.rank(); i < bytes; i += members.size()) {
                KERNEL_CHECK(dest[last - i] == pattern(kind >= GET ? right : left, seed, last - i));
            }
        }
    }
};

template <Width width>
struct TransferAt : Transfer {
    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        using symheap::detail::members_of;
        if constexpr (width == THREAD) {
            run(symheap::detail::Alone{});
        } else if constexpr (width == BLOCK) {
            run(members_of(item.group()), item.group());
        } else if (item.thread < members_of(item.warp()).size()) {
            run(members_of(item.warp()), item.warp());
        }
    }
};

// The number of entries shows which local side a transfer used.
uint64_t entries_for(Kind kind, size_t bytes, bool from_heap) {
    using namespace symheap::detail;
    const bool copied = (kind == PUT || kind == PUT_SIGNAL) && bytes <= COPIED_PUT_BYTES;
    if (from_heap && !copied) return bytes != 0;
    const size_t chunk = kind >= GET ? CELL_BYTES : BOUNCE_BYTES;
    return (bytes + chunk - 1) / chunk;
}

struct Buffers {
    char *remote, *heap, *own;
    uint64_t *signal;
};

template <Width width>
void test_one(Suite &suite, const Buffers &buffers, Kind kind, size_t bytes, bool from_heap,
              unsigned seed) {
    const size_t *offsets = OFFSETS[seed % std::size(OFFSETS)];
    suite.context = "transfer " + std::to_string(kind) + " at width " + std::to_string(width) +
                    " of " + std::to_string(bytes) + (from_heap ? " heap" : " own") + " bytes";
    char *local = from_heap ? buffers.heap : buffers.own;
    char *dest = (kind < GET ? buffers.remote : local) + GUARD + offsets[0];
    char *source = (kind < GET ? local : buffers.remote) + GUARD + offsets[1];
    std::memset(dest - GUARD, 0, bytes + 2 * GUARD);
    std::memset(source - GUARD, -1, bytes + 2 * GUARD);
    for (size_t i = 0; i < bytes; ++i) source[i] = pattern(suite.me, seed, i);
    *buffers.signal = OLD_SIGNAL;

    const int sig_op = seed % 3 ? SHMEM_SIGNAL_SET : SHMEM_SIGNAL_ADD;
    Routes routes = suite.transfers(suite.right, bytes != 0, entries_for(kind, bytes, from_heap));
    if (kind == PUT_SIGNAL || kind == PUT_SIGNAL_NBI) {
        routes = routes + (sig_op == SHMEM_SIGNAL_ADD ? suite.atomics(suite.right, 1)
                                                      : suite.transfers(suite.right, 1, 1));
    }
    const TransferAt<width> kernel{
        {suite.verdict, kind, dest, source, bytes, buffers.signal, sig_op, seed}};
    suite.expect(routes, [&] { suite.device.run(1, width == THREAD ? 1 : GROUP_THREADS, kernel); });

    const int sender = kind < GET ? suite.left : suite.right;
    for (size_t i = 0; i < bytes; ++i) CHECK(dest[i] == pattern(sender, seed, i));
    for (size_t i = 0; i < GUARD; ++i) CHECK(*(dest - 1 - i) == 0 && dest[bytes + i] == 0);
}

template <Width width>
void test_all(Suite &suite, const Buffers &buffers) {
    unsigned seed = width;
    for (int kind = 0; kind < KINDS; ++kind) {
        for (const size_t bytes : SIZES) {
            for (const bool from_heap : {false, true}) {
                test_one<width>(suite, buffers, Kind(kind), bytes, from_heap, seed++);
            }
        }
    }
}

struct HugePut {
    uint64_t *words;
    size_t count;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        symheap::put(words, words, count, 1);
    }
};

}  // namespace

void test_transfers(Suite &suite) {
    const Buffers buffers{Suite::zeroed<char>(CAPACITY), Suite::zeroed<char>(CAPACITY),
                          static_cast<char *>(suite.device.allocate(CAPACITY)),
                          Suite::zeroed<uint64_t>(1)};
    test_all<THREAD>(suite, buffers);
    test_all<WARP>(suite, buffers);
    test_all<BLOCK>(suite, buffers);
    suite.device.release(buffers.own);
    shmem_free(buffers.signal);
    shmem_free(buffers.heap);
    shmem_free(buffers.remote);
}

// A put too long for one entry, from PE 0 to PE 1.
void test_huge_put(Suite &suite) {
    suite.context = "a put of over 1 GiB";
    const size_t split = symheap::detail::ENTRY_BYTES / 8, count = split + 100;
    auto *words = static_cast<uint64_t *>(shmem_malloc(count * 8));
    CHECK(words);
    const size_t probes[] = {0, 99, split - 1, split, count - 1};
    for (const size_t i : probes) words[i] = suite.me == 0 ? i + 1 : 0;
    suite.expect(suite.me == 0 ? suite.transfers(1, 1, 2) : Routes{}, [&] {
        if (suite.me == 0) suite.device.run(1, 1, HugePut{words, count});
    });
    for (const size_t i : probes) CHECK(words[i] == i + 1);
    shmem_free(words);
}
