// A deadlock in C++, whose report must undo the mangling of names.
#include <shmem.h>

#include <thread>

namespace solver {

int ready;

template <class T>
struct Halo {
    __attribute__((noipa)) static T await(T value) {
        shmem_wait_until(&ready, SHMEM_CMP_EQ, value);  // [halo]
        return ready;
    }
};

}  // namespace solver

int main() {
    shmem_init();
    std::thread(solver::Halo<int>::await, 1).join();
}
