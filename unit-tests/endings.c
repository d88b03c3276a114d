/* endings HOW STATUS: the last PE ends the job while the others wait, each in its own way. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "harness.h"

static void end_the_job(const char *how, int status) {
    if (strcmp(how, "global_exit") == 0) shmem_global_exit(status);
    if (strcmp(how, "waiting_handler") == 0) {
        atexit(shmem_barrier_all); /* As a destructor that frees symmetric memory does. */
        shmem_global_exit(status);
    }
    if (strcmp(how, "exit") == 0) exit(status);
    if (strcmp(how, "signal") == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        raise(status);
    }
    FAIL("'%s' did not end this PE", how);
}

static void wait_for_ever(long *never) {
    if (me % 3 == 0) shmem_barrier_all();
    if (me % 3 == 1) shmem_long_wait_until(never, SHMEM_CMP_NE, 0);
    if (me % 3 == 2)
        for (;;) pause();
    FAIL("a wait that nothing satisfies returned");
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 3);
    const char *how = argv[1];
    int status = atoi(argv[2]);
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
    start();
    printf("PE %d left this in its buffer\n", me);
    long *cells = symmetric(2 * sizeof *cells), *ready = &cells[0], *never = &cells[1];

    if (strcmp(how, "after_finalize") == 0) {
        finish();
        return me == npes - 1 ? status : 0;
    }
    if (strcmp(how, "all_global_exit") == 0) shmem_global_exit(status);

    shmemx_stats_t before = stats();
    shmem_long_atomic_fetch_add(ready, 1, npes - 1);
    CHECK_ROUTE(before, npes - 1, 1);
    if (me != npes - 1) wait_for_ever(never);
    shmem_long_wait_until(ready, SHMEM_CMP_EQ, npes);
    end_the_job(how, status);
}
