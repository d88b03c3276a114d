/* A program of MPI alone. With an argument, it stays until the job's output has that text. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("rank %d of %d\n", rank, size);
    if (argc > 1) setenv("TEXT", argv[1], 1);
    while (argc > 1 && system("grep -q \"$TEXT\" \"$TEST_OUTPUT\"") != 0) usleep(200000);
    return MPI_Finalize();
}
