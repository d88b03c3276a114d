/* Jobs of four PEs whose calls are known. The argument names one, and test_profile.py finds a line
 * by its label in brackets. */
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int me, right;
static long cell, flag, lock, block[128], gathered[4 * 16];
static uint64_t arrived;

static void *add(void *unused) {
    for (int i = 0; i < 100; i++) shmem_long_atomic_add(&cell, 1, 0); /* [thread] */
    return unused;
}

static void oddly_named(void);

static void calls(void) {
    static long zeros[128];
    for (int i = 0; i < 10; i++) shmem_long_p(&cell, i, right); /* [first p] */
    for (int i = 0; i < 20; i++) shmem_long_p(&cell, i, right); /* [second p] */
    shmem_putmem(block, zeros, 1000, right);                    /* [putmem] */
    shmem_long_iput(block, zeros, 2, 1, 5, right);              /* [iput] */
    shmem_putmem_signal(block, zeros, 100, &arrived, 1, SHMEM_SIGNAL_SET, right); /* [signal] */
    shmem_long_g(&cell, me);                                    /* [g] */
    shmem_long_alltoall(SHMEM_TEAM_WORLD, gathered, block, 16); /* [alltoall] */
    shmem_pcontrol(-1);
    shmem_long_p(&cell, 0, right);
    shmem_pcontrol(1);
    for (int round = 0; round < 2; round++) {
        pthread_t threads[3];
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, add, NULL);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    }
    oddly_named();
}

/* PE 0 waits for PE 3's flag, and then PE 1 for the lock that PE 2 holds. */
static void waits(void) {
    if (me == 2) shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == 0) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1); /* [wait] */
    if (me == 1) shmem_set_lock(&lock), shmem_clear_lock(&lock);
    if (me >= 2) usleep(500 * 1000);
    if (me == 2) shmem_clear_lock(&lock);
    if (me == 3) shmem_long_atomic_set(&flag, 1, 0);
    shmem_pcontrol(0);
}

static void barriers(void) {
    for (int i = 0; i < 50; i++) shmem_barrier_all(); /* [barriers] */
}

int main(int argc, char **argv) {
    const char *scene = argc > 1 ? argv[1] : "";
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &(int){0});
    me = shmem_my_pe(), right = (me + 1) % shmem_n_pes();
    if (me == 0) puts("started");
    if (!strcmp(scene, "calls")) calls();
    else if (!strcmp(scene, "waits")) waits();
    else barriers();
    if (!strcmp(scene, "twice")) shmem_finalize(), shmem_init(), barriers();
    mkdir("elsewhere", 0700);
    if (chdir("elsewhere")) return 1;

    if (!strcmp(scene, "return")) return 0;
    if (!strcmp(scene, "global_exit") || !strcmp(scene, "stopped")) {
        /* PE 3 ends the job once the others have left the barriers. */
        if (me != 3) shmem_long_atomic_inc(&cell, 3), shmem_quiet();
        if (me == 3) shmem_long_wait_until(&cell, SHMEM_CMP_EQ, 3);
        if (me == 1 && !strcmp(scene, "stopped")) raise(SIGSTOP);
        if (me == 3) usleep(200 * 1000), shmem_global_exit(7);
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    }
    shmem_finalize();
    return 0;
}

__attribute__((noinline)) static void oddly_named(void) {
#line 7 "<img src=x onerror=alert(1)>&amp;\"'\\.c"
    shmem_fence();
    __asm__ volatile("");
}
