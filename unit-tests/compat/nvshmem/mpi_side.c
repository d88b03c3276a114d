/* The test's use of MPI. It is built once for each MPI, and loaded as NVSHMEM's examples load theirs. */
#include <mpi.h>
#include <stddef.h>

static MPI_Comm backwards;

/* Gives the address of a communicator whose ranks are the launcher's in reverse, and the rank. */
void *side_start(int *rank) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -*rank, &backwards);
    MPI_Comm_rank(backwards, rank);
    return &backwards;
}

void side_broadcast(void *bytes, int count) { MPI_Bcast(bytes, count, MPI_BYTE, 0, backwards); }

void side_finish(void) { MPI_Finalize(); }
