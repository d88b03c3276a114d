/* A C library in a Python PE, with an init and a finalize of its own. */
#include <shmem.h>

int put_to_the_right(long *word) {
    shmem_init();
    const int me = shmem_my_pe();
    shmem_long_p(word, 100 + me, (me + 1) % shmem_n_pes());
    shmem_finalize();
    return me;
}
