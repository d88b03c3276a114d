// Each PE's kernel makes more puts than a ring has slots, and one fetch, on the next PE.
#include "../../examples/common.hpp"

struct Send {
    long *cells;

    SYMHEAP_DEVICE void operator()(const launch::Item &) const {
        const int next = (symheap::my_pe() + 1) % symheap::n_pes();
        for (int i = 0; i < 2000; ++i) symheap::p(&cells[i], long{i}, next);
        symheap::atomic_fetch_add(&cells[2000], 1L, next);
        symheap::quiet();
    }
};

int main() {
    shmem_init();
    launch::Device device;
    long *cells = static_cast<long *>(shmem_calloc(2001, sizeof(long)));
    device.run(1, 1, Send{cells});
    shmem_p(cells, 1L, shmem_my_pe());  // [overload]
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    shmem_finalize();
}
