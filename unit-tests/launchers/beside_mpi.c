/*
 * beside_mpi LEVEL STEP...: takes the steps in order, with both libraries at that thread level.
 * After each it uses whichever of them is running. A step that is not listed here is a scene.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"
#include "scenes.h"

static const int mpi_levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED,
                                 MPI_THREAD_MULTIPLE};
static bool has_mpi, has_shmem, lingers, is_slow;
static int rank = -1;

/* This replaces the C library's, so that a rank can be late to hang up on the launcher. */
int shutdown(int fd, int how) {
    if (lingers) nap(300000);
    return (int)syscall(SYS_shutdown, fd, how);
}

/* Likewise, so that a rank can be late with each request to a PMIx server. */
ssize_t writev(int fd, const struct iovec *parts, int count) {
    if (is_slow) nap(100000);
    return syscall(SYS_writev, fd, parts, count);
}

/* A busy PMIx server can see MPI hang up before it has noted the finalize. A child that connects as
   this rank and just exits leaves the server in that state every time. */
static void hang_up_unfinalized(void) {
    pid_t child = fork();
    if (child == 0) {
        int (*init)(void *me, void *info, size_t count);
        *(void **)&init = dlsym(dlopen("libpmix.so.2", RTLD_NOW), "PMIx_Init");
        _exit(init(NULL, NULL, 0) != 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK_EQ(status, 0);
}

static int allgather(const void *mine, void *all, size_t size, void *communicator) {
    return MPI_Allgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, *(MPI_Comm *)communicator);
}

/* The PEs are the ranks in reverse, which no launcher could have said. */
static void init_over_mpi(int level) {
    MPI_Comm reversed;
    int size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    CHECK_EQ(shmemx_init_with_allgather(allgather, &reversed, size - 1 - rank, size, level, NULL), 0);
    MPI_Comm_free(&reversed);
    CHECK_EQ(shmem_my_pe(), size - 1 - rank);
}

static void finalize_mpi(void) { MPI_Finalize(); }

static void take(const char *step, int level) {
    int provided;
    if (strcmp(step, "MPI_Init") == 0) {
        MPI_Init_thread(NULL, NULL, mpi_levels[level], &provided);
        CHECK(provided >= mpi_levels[level]);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        has_mpi = true;
    } else if (strcmp(step, "MPI_Finalize") == 0) {
        MPI_Finalize();
        has_mpi = lingers = false;
    } else if (strcmp(step, "shmem_init") == 0 || strcmp(step, "allgather") == 0) {
        if (step[0] == 'a') init_over_mpi(level);
        else CHECK_EQ(shmem_init_thread(level, &provided), 0);
        start();
        shmem_finalize(); /* That was a second init. */
        if (has_mpi && step[0] != 'a') CHECK_EQ(me, rank);
        has_shmem = true;
    } else if (strcmp(step, "shmem_finalize") == 0) {
        shmem_finalize();
        has_shmem = false;
    } else if (strcmp(step, "linger") == 0) {
        lingers = rank == 0;
    } else if (strcmp(step, "hang_up") == 0) {
        if (rank == 1) hang_up_unfinalized();
        is_slow = rank == 0;
    } else if (strcmp(step, "atexit") == 0) {
        atexit(finalize_mpi);
    } else if (strcmp(step, "desert") == 0) {
        if (rank == 1) exit(3);
    } else {
        play(step);
    }
}

/* PE 0 is inside MPI while its memory is read and written. */
static void use_what_is_running(void) {
    static long arrivals;
    int one = 1, sum = 0;
    if (has_shmem) {
        arrivals = 0;
        traffic();
        if (me != 0) shmem_long_atomic_fetch_inc(&arrivals, 0);
    }
    if (has_mpi) {
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQ(sum, atoi(getenv("TEST_PES")));
    }
    if (has_shmem && !has_mpi) shmem_barrier_all();
    if (has_shmem && me == 0) CHECK_EQ(shmem_long_atomic_fetch(&arrivals, 0), npes - 1);
}

int main(int argc, char **argv) {
    for (int at = 2; at < argc; at++) {
        take(argv[at], atoi(argv[1]));
        use_what_is_running();
    }
    if (me == 0 || (me < 0 && rank == 0)) puts("passed");
    return 0;
}
