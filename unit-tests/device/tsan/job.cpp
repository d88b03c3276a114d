// A whole job in one process under ThreadSanitizer: collectives, contexts, waits and the inbox.
// PEs 0 and 1 share a node, and PE 2 is on another. Each PE runs two blocks, on two teams.
#include "harness.hpp"

constexpr unsigned PES = 3, BLOCKS = 2, THREADS = 2;
// Within an exchange, in one piece, and in a piece for each member. The first team sends the two in
// the middle eagerly: copied to the ring, and in place.
constexpr size_t COUNTS[] = {5, 100, 2100, 9000}, MOST = 9000;
constexpr Tuning TUNING = {10000, 10000, 10000, 1};

struct Arrays {
    int source[PES * MOST], dest[PES * MOST], letter[200];
    uint64_t flags[PES];
};

struct Heap {
    alignas(16) Area areas[TEAM_COUNT];
    Scratch scratches[BLOCKS + PES];
    Arrays arrays[BLOCKS];
    uint64_t released, counter;
    alignas(16) uint64_t copies[2][64];
};

struct Pe {
    alignas(4096) Rings rings;
    Heap heap;
    KernelCounters words;
    Wait waits[WAIT_COUNT];
    PollLog polls;
    Inbox inbox;
    InboxProgress inbox_words;
    Team teams[BLOCKS + PES];
    Context contexts[BLOCKS];
    SpaceTable table;
    uint64_t distances[FIRST_CREATED][PES];
    State state;
};

static Pe pes[PES];
static thread_local Pe *own;

extern "C" const State *symheap::detail::symheap_device_attach_host(uint32_t) { return &own->state; }

// The second team is reversed, and each member keeps it in a different area.
constexpr Member MEMBERS[BLOCKS][PES] = {{{0, 0}, {1, 0}, {2, 0}}, {{2, 3}, {1, 2}, {0, 1}}};

static void set_up(unsigned me) {
    Pe &pe = pes[me];
    for (unsigned other = 0; other < PES; ++other) {
        const uint64_t distance = address_of(&pes[other].heap) - address_of(&pe.heap);
        pe.distances[0][other] = pe.distances[AREAS][other] = other / 2 == me / 2 ? distance + 1 : 0;
    }
    pe.teams[0] = {1, MEMBERS[0], PES, me, 2, 0, TUNING};
    pe.teams[1 + me] = {2 + me, MEMBERS[1], PES, PES - 1 - me, 2, 1 + me, {}};
    pe.contexts[0] = {CONTEXT_COUNT, 0, 0};
    pe.contexts[1] = {CONTEXT_COUNT + 1, 1 + me, SHARED_RINGS};
    const uint64_t heap = address_of(&pe.heap);
    pe.table.spaces[0] = pe.table.spaces[AREAS] = {heap, sizeof pe.heap, 0, true, true, {}};
    // The orders' numbers soon wrap round.
    pe.inbox.published = pe.inbox.applied = -100u;
    pe.inbox_words.next = pe.inbox_words.done = pe.inbox_words.published = -100u;
    const InboxAccess inbox{&pe.inbox, &pe.inbox_words, 16, 0};
    pe.state = {1, me, PES, &pe.rings, &pe.words, pe.waits, inbox, pe.teams, pe.contexts,
                &pe.table, pe.distances[0], {heap}, heap, &pe.polls};
}

struct Block {
    symheap::host_block::group group;
    shmem_team_t team;
    shmem_ctx_t ctx;
    Arrays &arrays;
    const int rank = symheap::team_my_pe(team);

    // Nothing but the collective orders one member's plain accesses with the next member's.
    template <class Run>
    void collective(size_t count, int expected, Run run) const {
        for (size_t i = group.rank(); i < PES * count; i += THREADS) arrays.source[i] = rank + 1;
        run(arrays.dest, arrays.source);
        for (size_t i = 0; i < count; ++i) check(arrays.dest[i] == expected, "a collective");
        group.sync();
        for (size_t i = group.rank(); i < PES * count; i += THREADS) arrays.dest[i] = 0;
    }

    void collectives(size_t n) const {
        using namespace symheap;
        collective(n, 2, [&](int *to, int *from) { broadcast(team, to, from, n, 1, group); });
        collective(n, 1, [&](int *to, int *from) { collect(team, to, from, n, group); });
        collective(n, 1, [&](int *to, int *from) { fcollect(team, to, from, n, group); });
        collective(n, 1, [&](int *to, int *from) { alltoall(team, to, from, n, group); });
        collective(n, 6, [&](int *to, int *from) { sum_reduce(team, to, from, n, group); });
        collective(n, rank * (rank + 1) / 2,
                   [&](int *to, int *from) { sum_exscan(team, to, from, n, group); });
    }

    // Passes a letter round the team on the context, and fetches it back.
    void letters(int round) const {
        const int next = (rank + 1) % PES;
        int letter[200];
        std::fill_n(letter, 200, round);
        symheap::put_signal(ctx, arrays.letter, letter, 200, &arrays.flags[rank], round,
                            SHMEM_SIGNAL_SET, next, group);
        if (round % 2) {
            symheap::wait_until(&arrays.flags[(rank + PES - 1) % PES], SHMEM_CMP_EQ, round, group);
        } else {
            symheap::wait_until_any(arrays.flags, PES, nullptr, SHMEM_CMP_EQ, round, group);
        }
        check(arrays.letter[199] == round, "the letter came before its signal");
        symheap::quiet(ctx, group);
        check(symheap::g(ctx, &arrays.letter[0], next) == round, "the letter arrived");
        symheap::sync(team, group);
    }
};

static void run(unsigned me, unsigned block, symheap::host_block::group group) {
    own = &pes[me];
    const auto team = reinterpret_cast<shmem_team_t>(own->teams[block ? 1 + me : 0].handle);
    const auto ctx = reinterpret_cast<shmem_ctx_t>(own->contexts[block].handle);
    const Block work{group, team, ctx, own->heap.arrays[block]};
    for (const size_t count : COUNTS) work.collectives(count);
    for (int round = 1; round <= 20; ++round) work.letters(round);
    // Each thread waits alone, so that several compete to serve the inbox.
    if (me == 0) symheap::wait_until(&own->heap.released, SHMEM_CMP_EQ, 1);
}

// The host's end of PE 0's inbox. The waiting kernels serve it, and race with a service kernel for
// every other batch. Each batch copies a block in and then on, and ends with an atomic.
static uint64_t order(uint64_t *word, Amo amo) {
    Pe &pe = pes[0];
    alignas(16) static uint64_t staged[64];
    const uint32_t first = pe.inbox.published, end = first + 3, len = sizeof staged;
    const uint64_t from = address_of(staged), via = address_of(pe.heap.copies[0]), to = via + len;
    const InboxOrder orders[] = {
        {via, from, 0, first, len, OrderKind::Copy, 0, 16, {}},
        {to, via, 0, first + 1, len, OrderKind::Copy, 0, 16, {}},
        {address_of(word), 1, 0, first + 2, 8, OrderKind::Atomic, uint8_t(amo), 8, {}}};
    std::fill_n(staged, 64, first);
    for (const InboxOrder &next : orders) pe.inbox.orders[next.after % INBOX_ORDERS] = next;
    __atomic_store_n(&pe.inbox.published, end, __ATOMIC_RELEASE);
    std::thread service([&] {
        if (first % 2) run_service({pe.state.inbox, end, 0}, Alone{});
    });
    while (__atomic_load_n(&pe.inbox.applied, __ATOMIC_ACQUIRE) != end) std::this_thread::yield();
    check(pe.heap.copies[1][63] == first, "the copies keep their order");
    const uint64_t old = pe.inbox.results[(end - 1) % INBOX_ORDERS];
    service.join();
    return old;
}

int main() {
    void *const heaps[] = {&pes[0].heap, &pes[1].heap, &pes[2].heap};
    uint32_t served = RING_COUNT;
    std::deque<symheap::host_block> groups;
    std::vector<std::thread> proxies, kernels;
    for (unsigned me = 0; me < PES; ++me) set_up(me);
    for (unsigned me = 0; me < PES; ++me) {
        proxies.emplace_back(serve, &pes[me].rings, heaps, PES, me, &served);
        for (unsigned block = 0; block < BLOCKS; ++block) {
            symheap::host_block &group = groups.emplace_back(THREADS);
            for (unsigned rank = 0; rank < THREADS; ++rank) {
                kernels.emplace_back(run, me, block, group.member(rank));
            }
        }
    }
    for (uint64_t i = 0; i < INBOX_ORDERS / 3 + 10; ++i) {
        check(order(&pes[0].heap.counter, Amo::Add) == i, "each order is applied once");
    }
    order(&pes[0].heap.released, Amo::Swap);
    for (std::thread &kernel : kernels) kernel.join();
    __atomic_store_n(&served, 0, __ATOMIC_RELAXED);
    for (std::thread &proxy : proxies) proxy.join();
}
