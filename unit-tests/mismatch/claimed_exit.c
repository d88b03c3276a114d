/* PE 0 ends the job with success straight after a broadcast between nodes, which delays that. PE 1
 * then gives up, and must be too late. */
#define _POSIX_C_SOURCE 200809L

#include <shmem.h>
#include <time.h>

static long source, dest;

int main(void) {
    shmem_init();
    shmem_long_broadcast(SHMEM_TEAM_WORLD, &dest, &source, 1, 0);
    if (shmem_my_pe() == 0) shmem_global_exit(0);
    nanosleep(&(struct timespec){.tv_nsec = 400000000}, NULL);
    shmem_global_exit(3);
}
