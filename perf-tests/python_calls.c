/* The loops of python_calls.py, in C. Each makes its call `count` times. */
#include <shmem.h>

#define LOOP(name, call)                                            \
    void name(long count, uint64_t *word, uint64_t *local, int pe) { \
        (void)word, (void)local, (void)pe;                          \
        while (count--) call;                                       \
    }

LOOP(put, shmem_putmem(word, local, 8, pe))
LOOP(get, shmem_getmem(local, word, 8, pe))
LOOP(put_signal, shmem_putmem_signal(word, local, 8, word + 1, 1, SHMEM_SIGNAL_ADD, pe))
LOOP(atomic_fetch_add, shmem_uint64_atomic_fetch_add(word, 1, pe))
LOOP(signal_wait, shmem_signal_wait_until(word + 1, SHMEM_CMP_GE, 0))
LOOP(quiet, shmem_quiet())
LOOP(barrier_all, shmem_barrier_all())
LOOP(reduce, shmem_uint64_sum_reduce(SHMEM_TEAM_WORLD, word, local, 1))
