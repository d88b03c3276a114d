/*
 * With the static library, its own variables lie among the program's, which are symmetric. A put to
 * one of ours, a fork and a tool's routine must all still work. It prints what hello.c does.
 */
#include <assert.h>
#include <pshmem.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int inbox = -1;
static int barriers;

void shmem_barrier_all(void) {
    barriers++;
    pshmem_barrier_all();
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), npes = shmem_n_pes();
    shmem_int_p(&inbox, me, (me + 1) % npes);
    shmem_barrier_all();
    assert(barriers == 1);

    pid_t child = fork();
    if (child == 0) {
        inbox = -1;
        return 0;
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert(status == 0);

    printf("PE %d of %d heard from PE %d\n", me, npes, inbox);
    shmem_finalize();
    return 0;
}
