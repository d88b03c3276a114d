/* A user's library, which Python loads beside symheap. */
#include <shmem.h>

int my_rank(void) { return shmem_my_pe(); }

void deliver(long *cell, long value, int pe) { shmem_long_p(cell, value, pe); }
