/*
 * A broadcast made only of triggers. Each PE arms a put to each of its children, to fire when its
 * own copy has arrived. The data then runs down the tree while every PE but the root sleeps.
 */
#include <shmem.h>
#include <shmemx.h>
#include <stdio.h>
#include <time.h>

enum { COUNT = 100000, CHILDREN = 2 };

static double data[COUNT];
static uint64_t arrived;   /* 1 once this PE has the data */
static uint64_t receipts;  /* on the root: how many PEs have it */
static uint64_t may_wake;

int main(void) {
    shmem_init();
    const int me = shmem_my_pe(), npes = shmem_n_pes();
    int failed = shmemx_uint64_atomic_add_when(&arrived, 1, &receipts, 1, 0);
    for (int child = CHILDREN * me + 1; child <= CHILDREN * (me + 1) && child < npes; child++)
        failed |= shmemx_putmem_signal_when(&arrived, 1, data, data, sizeof data, &arrived, 1,
                                            SHMEM_SIGNAL_SET, child);
    if (failed) shmem_global_exit(1);

    if (me == 0) {
        for (int i = 0; i < COUNT; i++) data[i] = i / 4.0;
        shmem_signal_set(&arrived, 1, me);
        shmem_signal_wait_until(&receipts, SHMEM_CMP_EQ, npes);
        for (int pe = 1; pe < npes; pe++) shmem_signal_set(&may_wake, 1, pe);
    } else {
        /* No call to the library until the root has heard from everyone. */
        while (!__atomic_load_n(&may_wake, __ATOMIC_ACQUIRE))
            nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }

    for (int i = 0; i < COUNT; i++) {
        if (data[i] == i / 4.0) continue;
        fprintf(stderr, "PE %d: element %d is wrong\n", me, i);
        shmem_global_exit(1);
    }
    shmem_finalize();
    if (me == 0) printf("%d PEs have the data: correct\n", npes);
}
