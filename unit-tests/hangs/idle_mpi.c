/* A deadlock, in a process that has started MPI and so has its threads and signal handlers. */
#include <mpi.h>
#include <shmem.h>

int main(void) {
    static long flag;
    MPI_Init(NULL, NULL);
    shmem_init();
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    return 99;
}
