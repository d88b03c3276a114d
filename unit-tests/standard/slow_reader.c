/* A global exit with far more buffered output than a pipe holds. */
#include <shmem.h>
#include <stdio.h>

static char buffer[8 << 20];

int main(void) {
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    shmem_init();
    for (int line = 0; shmem_my_pe() == 1 && line < 500000; line++) printf("%09d\n", line);
    shmem_barrier_all();
    if (shmem_my_pe() == 0) shmem_global_exit(0);
    shmem_barrier_all();
}
