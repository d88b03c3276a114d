// The argument chooses what to run: see `run`, and misuse.cpp.
#include "suite.hpp"

bool Suite::is_near(int pe) const {
    const char *setting = std::getenv("TEST_PES_PER_NODE");
    const int per_node = setting ? std::atoi(setting) : pes;
    return pe / per_node == me / per_node;
}

void Suite::check(bool ok, const char *what, const char *file, int line) const {
    if (ok) return;
    std::fprintf(stderr, "%s:%d: PE %d: %s: failed: %s\n", file, line, me, context.c_str(), what);
    shmem_global_exit(1);
}

shmemx_stats_t Suite::settle() const {
    shmemx_stats_t stats;
    shmem_barrier_all();
    shmemx_stats(&stats);
    return stats;
}

void Suite::compare(const shmemx_stats_t &before, const shmemx_stats_t &after,
                    Routes routes) const {
    check(*verdict.line == 0, "a check in a kernel", "the kernel's source", *verdict.line);
    const uint64_t direct = after.direct - before.direct, ring = after.ring - before.ring;
    const uint64_t fabric = after.fabric - before.fabric;
    using std::to_string;
    const std::string what =
        "direct=" + to_string(direct) + " ring=" + to_string(ring) +
        " fabric=" + to_string(fabric) + ", but expected direct=" + to_string(routes.direct) +
        " ring=" + to_string(routes.ring) + (routes.fabric ? " fabric>0" : " fabric=0");
    check(direct == routes.direct && ring == routes.ring && (fabric != 0) == routes.fabric,
          what.c_str(), __FILE__, __LINE__);
}

static void run(const std::string &mode) {
    shmem_init();
    Suite suite;
    configure_atomics(suite, mode == "ring-atomics");
    if (mode == "all" || mode == "ring-atomics") {
        test_transfers(suite);
        test_words(suite);
        test_crowds(suite);
        test_ordering(suite);
    } else if (mode == "huge") {
        test_huge_put(suite);
    } else if (mode == "again" || mode == "after-finalize") {
        test_words(suite);
    } else if (mode == "old-headers") {
        symheap::detail::symheap_device_attach_host(symheap::detail::ABI_VERSION - 1);
    } else {
        misuse_in_kernel(suite, mode);
    }
    shmem_finalize();
}

int main(int argc, char **argv) {
    const std::string mode = argc > 1 ? argv[1] : "all";
    if (mode == "before-init") call_detached();
    run(mode);
    if (mode == "again") run(mode);
    if (mode == "after-finalize") call_detached();
}
