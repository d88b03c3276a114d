// What older C++ programs pass, and output that a global exit must not lose.
#include <shmem.h>
#include <unistd.h>

#include <complex>
#include <iostream>

static std::complex<double> value, sum, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static long sync_words[SHMEM_REDUCE_SYNC_SIZE];
static volatile long flag = 1, lock;

// Its destructor runs after the job has ended, and must reach its output.
static struct Owner {
    void *block = nullptr;
    ~Owner() {
        shmem_free(block);
        std::cout << "freed" << std::endl;
    }
} owner;

int main() {
    std::ios::sync_with_stdio(false);
    shmem_init();
    owner.block = shmem_malloc(8);
    value = {1, 2};
    shmem_complexd_sum_to_all(&sum, &value, 1, 0, 0, shmem_n_pes(), work, sync_words);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &sum, &sum, 1);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    shmem_wait_until(&flag, SHMEM_CMP_EQ, 1);
    shmem_set_lock(&lock);
    shmem_clear_lock(&lock);
    std::cout << "PE " << shmem_my_pe() << " has " << sum << "\n";
    shmem_barrier_all();
    if (shmem_my_pe() == 0) shmem_global_exit(0);
    for (;;) pause();
}
