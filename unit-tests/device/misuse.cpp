// Bad input in a kernel. CMakeLists.txt has the message that each case must end the job with.
#include <algorithm>

#include "suite.hpp"

namespace {

enum Case { PE, NEGATIVE_PE, ADDRESS, RANGE, OVERFLOW, MISALIGNED, COMPARISON, SIGNAL_OP, SIGNAL };

const char *const NAMES[] = {"pe",         "negative-pe", "address",   "range", "overflow",
                             "misaligned", "comparison",  "signal-op", "signal"};

struct Misuse {
    Case which;
    uint64_t *heap, *own;
    // Null, so that a transfer that began before its checks would crash instead of reporting.
    uint64_t *unreadable;

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        auto *odd = reinterpret_cast<int *>(reinterpret_cast<char *>(heap) + 2);
        switch (which) {
            case PE: symheap::p(heap, 1, symheap::n_pes()); break;
            case NEGATIVE_PE: symheap::g(heap, -1); break;
            case ADDRESS: symheap::get(unreadable, own, 1, 0); break;
            case RANGE: symheap::put(heap, unreadable, size_t{1} << 40, 0, item.group()); break;
            case OVERFLOW: symheap::put_nbi(heap, unreadable, (size_t{1} << 61) + 1, 0); break;
            case MISALIGNED: symheap::atomic_fetch_add(odd, 1, 0); break;
            case COMPARISON: symheap::wait_until(heap, 77, 0); break;
            case SIGNAL_OP: symheap::put_signal(heap, unreadable, 1, heap + 1, 1, 55, 0); break;
            case SIGNAL:
                symheap::put_signal_nbi(heap, unreadable, 1, own, 1, SHMEM_SIGNAL_SET, 0);
                break;
        }
    }
};

struct AskPe {
    int *answer;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const { *answer = symheap::my_pe(); }
};

}  // namespace

// Every thread of two blocks on PE 1 makes the same mistake, while the others wait.
void misuse_in_kernel(Suite &suite, const std::string &name) {
    const auto *found = std::find(std::begin(NAMES), std::end(NAMES), name);
    suite.context = name;
    CHECK(found != std::end(NAMES));
    const Misuse kernel{Case(found - NAMES), Suite::zeroed<uint64_t>(2),
                        static_cast<uint64_t *>(suite.device.allocate(8)), nullptr};
    if (suite.me == 1) suite.device.run(2, GROUP_THREADS, kernel);
    shmem_barrier_all();
}

void call_detached() {
    launch::Grid unattached;
    unattached.run(1, 1, AskPe{static_cast<int *>(unattached.allocate(sizeof(int)))});
}
