/* broadcasts ROOT THEN: a broadcast between nodes, whose root is each PE's `own` number or its
 * `next`. If the call returns, the PE goes on to a `barrier`, to `compute`, to `global_exit`,
 * or to `exit`. */
#define _POSIX_C_SOURCE 200809L

#include <shmem.h>
#include <string.h>
#include <unistd.h>

static long source, dest, has_called;

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    shmem_init();
    const int root = (shmem_my_pe() + (strcmp(argv[1], "next") == 0)) % shmem_n_pes();
    shmem_long_broadcast(SHMEM_TEAM_WORLD, &dest, &source, 1, root);
    if (strcmp(argv[2], "barrier") == 0) shmem_barrier_all();
    if (strcmp(argv[2], "compute") == 0) sleep(1000);
    if (strcmp(argv[2], "global_exit") == 0) {
        /* A call that has yet to be made is no mismatch, so PE 0 waits to hear of PE 1's. */
        shmem_long_p(&has_called, 1, !shmem_my_pe());
        shmem_long_wait_until(&has_called, SHMEM_CMP_EQ, 1);
        if (shmem_my_pe() == 0) shmem_global_exit(0);
        sleep(1000);
    }
    return 0;
}
