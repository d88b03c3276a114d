// The shipped headers against the proxy's ring, in one process under ThreadSanitizer. This is PE 0
// of 2, and PE 1 can be reached only by ring.
#include "harness.hpp"

// More blocks than rings, so that they share them, and enough rounds to lap each ring.
constexpr unsigned BLOCKS = SHARED_RINGS + 2, THREADS = 2, ROUNDS = 20;
// One size for each of the payload, a bounce buffer, and several cells or a space.
constexpr size_t SIZES[] = {24, 700, 9001}, MOST = 9001;

struct Heap {
    char alone[BLOCKS * THREADS][MOST], together[BLOCKS][MOST];
    uint64_t counter, signal, ordered;
};

static Heap near, far;
static char shared_by_block[BLOCKS][MOST];
alignas(4096) static Rings rings;
static KernelCounters words;
static Wait waits[WAIT_COUNT];
static PollLog polls;
static SpaceTable table;
static State pe_0;

extern "C" const State *symheap::detail::symheap_device_attach_host(uint32_t) { return &pe_0; }

// Sends bytes from `buffer` to PE 1's `remote`, and fetches them back over it.
template <class... Group>
static void round_trip(char *remote, char *buffer, size_t bytes, char value, bool leader,
                       Group... group) {
    if (leader) std::memset(buffer, value, bytes);
    symheap::put_signal(remote, buffer, bytes, &near.signal, 1, SHMEM_SIGNAL_ADD, 1, group...);
    if (leader) std::memset(buffer, 0, bytes);
    symheap::fence(group...);
    symheap::get_nbi(buffer, remote, bytes, 1, group...);
    symheap::quiet(group...);
    check(buffer[0] == value && buffer[bytes - 1] == value, "the bytes came back");
    symheap::fence(group...);
}

struct Kernel {
    void operator()(const launch::Item &item) const {
        char *mine = near.alone[item.block * THREADS + item.thread];
        char *ours = near.together[item.block];
        char stack[MOST];
        for (unsigned round = 1; round <= ROUNDS; ++round) {
            const bool from_heap = round % 2;
            for (const size_t bytes : SIZES) {
                round_trip(mine, from_heap ? mine : stack, bytes, char(round), true);
                round_trip(ours, from_heap ? ours : shared_by_block[item.block], bytes, char(round),
                           item.thread == 0, item.group());
            }
            symheap::atomic_fetch_add(&near.counter, 1, 1);
            // With no wait between them, only the ring's own room orders the reuse of a slot.
            for (unsigned i = 0; round == 1 && i < 2 * RING_SLOTS; ++i) symheap::p(mine, 'x', 1);
        }
        symheap::quiet();
    }
};

// Writes one word through ring 1, and after a fence through ring 0.
static void write_across_rings() {
    symheap::host_block second(1), first(1);
    check(second.member(0).block() == 0 && first.member(0).block() == 1, "the rings are 0 and 1");
    const uint64_t values[] = {1, 2};
    symheap::put(&near.ordered, &values[0], 1, 1, first.member(0));
    symheap::fence(second.member(0));
    symheap::put(&near.ordered, &values[1], 1, 1, second.member(0));
}

// Short entries leave a slot's second half alone, but never until its tag would be the next lap's.
static void lap_one_slot() {
    Ring &ring = rings.rings[RING_COUNT - 1];
    for (uint64_t lap = 0; lap < 1000; ++lap) {
        check(uint8_t(ring.slots[0].halves[1].words[0]) != uint8_t(lap + 1), "no stale half");
        Queue{pe_0, RING_COUNT - 1}.publish(lap * RING_SLOTS, Entry{}, Order::relaxed);
    }
}

int main() {
    void *const heaps[] = {&near, &far};
    const uint64_t distances[] = {1, 0};
    pe_0.attached = 1;
    pe_0.npes = 2;
    pe_0.rings = &rings;
    pe_0.counters = &words;
    pe_0.waits = waits;
    pe_0.polls = &polls;
    pe_0.table = &table;
    pe_0.distances = distances;
    pe_0.bases[0] = table.spaces[0].base = address_of(&near);
    table.spaces[0].size = sizeof near;

    // Ring 1 is served late, so that a fence that did not wait for it would lose the race.
    uint32_t served = 1;
    std::thread proxy(serve, &rings, heaps, 2, 0, &served);
    std::thread writer(write_across_rings);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    __atomic_store_n(&served, RING_COUNT, __ATOMIC_RELAXED);
    writer.join();
    symheap::quiet();
    check(far.ordered == 2, "the fence ordered the two rings");
    check(words.rings_in_use == 0b11 && !rings.rings[2].in_use, "only those two are in use");

    launch::Device().run(BLOCKS, THREADS, Kernel{});
    check(far.counter == BLOCKS * THREADS * ROUNDS, "every add arrived");
    check(far.signal == BLOCKS * (THREADS + 1) * ROUNDS * std::size(SIZES), "every signal arrived");
    __atomic_store_n(&served, 0, __ATOMIC_RELAXED);
    proxy.join();
    lap_one_slot();
}
