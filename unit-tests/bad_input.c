/* bad_input CASE: PE 1 makes one bad call on PE 0 while the others wait. ctest checks the message,
 * and a witness that outlives each PE checks that the call wrote nothing. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

enum { SIZE = 64 << 10, CANARY = 0x5a, TARGET = 0 };

/* Not symmetric, and at an address that ctest can look for in the message. */
#define PRIVATE ((void *)0x123450000)

/* A count of longs that runs past any heap, and one whose size in bytes wraps to 8. */
#define TOO_MANY ((size_t)1 << 44)
#define WRAPS (((size_t)1 << 61) + 1)

/* Forks a process that shares both blocks, waits for this PE to die, and reports on them. The
 * canaries are written after the fork, so a witness that did not share them would say so. */
static void post_witness(void *heap, void *private) {
    int lifeline[2];
    CHECK_EQ(pipe(lifeline), 0);
    const char *output = getenv("TEST_OUTPUT");
    CHECK(output);
    pid_t witness = fork();
    CHECK(witness >= 0);
    if (witness == 0) {
        /* Holding the PE's sockets or pipes would hide its death from the job. */
        dup2(lifeline[0], STDIN_FILENO);
        closefrom(STDOUT_FILENO);
        char byte;
        while (read(STDIN_FILENO, &byte, 1) > 0) continue;
        bool intact = all_equal(heap, SIZE, CANARY) && all_equal(private, SIZE, CANARY);
        dprintf(open(output, O_WRONLY | O_APPEND), "the memory of PE %d is %s\n", me,
                intact ? "intact" : "overwritten");
        _exit(0);
    }
    CHECK_EQ(setpgid(witness, witness), 0); /* oshrun kills the PEs' group. */
    memset(heap, CANARY, SIZE);
    memset(private, CANARY, SIZE);
}

#define CASE(label, call)            \
    if (strcmp(name, #label) == 0) { \
        call;                        \
        FAIL("%s returned", #call);  \
    }

static void before_init(const char *name, long *private) {
    CASE(put_before_init, shmem_long_put(private, private, 1, 0))
    CASE(malloc_before_init, shmem_malloc(8))
    CASE(barrier_before_init, shmem_barrier_all())
}

static void in_a_job(const char *name, long *heap, long *private) {
    static const long zeros[8];
    uint64_t *signal = (uint64_t *)heap + 100;
    const int set = SHMEM_SIGNAL_SET;

    CASE(put_private, shmem_long_put(private, zeros, 8, TARGET))
    CASE(put_null, shmem_putmem_nbi(NULL, zeros, 8, TARGET))
    CASE(p_private, shmem_long_p(private, 0, TARGET))
    CASE(get_private, shmem_long_get(heap, private, 8, TARGET))
    CASE(atomic_private, shmem_long_atomic_fetch_add(private, 1, TARGET))
    CASE(wait_private, shmem_long_wait_until(private, SHMEM_CMP_EQ, 0))
    CASE(signal_private, shmem_long_put_signal(heap, zeros, 8, (uint64_t *)private, 1, set, TARGET))
    CASE(data_private, shmem_long_put_signal(private, zeros, 8, signal, 1, set, TARGET))

    CASE(put_past_end, shmem_putmem(heap, zeros, TOO_MANY, TARGET))
    CASE(get_past_end, shmem_getmem(private, heap, TOO_MANY, TARGET))
    CASE(count_wraps, shmem_long_put(heap, zeros, WRAPS, TARGET))

    CASE(pe_too_high, shmem_long_put(heap, zeros, 8, npes))
    CASE(pe_negative, shmem_long_g(heap, -1))
    CASE(atomic_pe, shmem_long_atomic_compare_swap(heap, *heap, 0, 1000000))

    CASE(comparison, shmem_long_wait_until(heap, 77, 0))
    CASE(signal_operator, shmem_long_put_signal(heap, zeros, 8, signal, 1, 77, TARGET))
    CASE(misaligned_atomic, shmem_long_atomic_fetch_add((long *)((char *)heap + 3), 1, TARGET))
    CASE(free_private, shmem_free(private))
    CASE(alignment, shmem_align(24, 8))
    FAIL("there is no case '%s'", name);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    const char *name = argv[1];
    long *private = mmap(PRIVATE, SIZE, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    CHECK(private == PRIVATE);
    before_init(name, private);

    start();
    long *heap = symmetric(SIZE);
    shmemx_stats_t before = stats();
    CHECK_EQ(shmem_long_g(heap, TARGET), 0);
    CHECK_ROUTE(before, TARGET, 1);
    shmem_barrier_all();
    post_witness(heap, private);
    shmem_barrier_all();

    CASE(put_after_finalize, (shmem_finalize(), shmem_long_p(heap, 0, TARGET)))
    CASE(every_pe_errs, shmem_long_p(heap, 0, 77))
    if (me == 1) in_a_job(name, heap, private);
    shmem_barrier_all();
    FAIL("the barrier returned without PE 1");
}
