/*
 * job WAY SCENE [FAULT]: starts a job in one way, and plays a scene of scenes.h.
 *
 * WAY is `launcher`, or one by which this program starts its own PEs: `id`, `allgather` or
 * `variables` (torchrun's). FAULT is something that goes wrong on PE 2 alone.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"
#include "scenes.h"

static const char *fault = "";
static int rank, size;

static bool is(const char *text, const char *other) { return strcmp(text, other) == 0; }

static bool strikes(const char *name) { return rank == 2 && is(fault, name); }

/* These three replace the C library's. The first fails before the PEs have exchanged anything. */
int listen(int fd, int backlog) {
    if (strikes("killed")) _exit(1);
    return strikes("listen") ? (errno = EACCES, -1) : syscall(SYS_listen, fd, backlog);
}

/* This fails while the PE's parent has taken it on, and its child is calling. */
int memfd_create(const char *name, unsigned flags) {
    return strikes("memory") ? (errno = ENOMEM, -1) : syscall(SYS_memfd_create, name, flags);
}

/* That PE is also slow to say why, as on a busy machine, while its child has already lost it. */
ssize_t write(int fd, const void *text, size_t bytes) {
    if (fd == STDERR_FILENO && strikes("memory")) nap(200000);
    return syscall(SYS_write, fd, text, bytes);
}

/* What the processes that this program starts have in common. */
static struct board {
    pthread_barrier_t barrier;
    shmemx_uniqueid_t id;
    char parts[1 << 16];
} *board;

static int allgather(const void *mine, void *all, size_t bytes, void *context) {
    CHECK(context == board && bytes * size <= sizeof board->parts);
    memcpy(board->parts + rank * bytes, mine, bytes);
    pthread_barrier_wait(&board->barrier);
    memcpy(all, board->parts, bytes * size);
    pthread_barrier_wait(&board->barrier);
    return is(fault, "refusal") ? 7 : 0;
}

static void init_by(const char *way) {
    int pe = strikes("twin") ? 1 : strikes("range") ? size : rank;
    int count = size + strikes("size"), provided = -1;
    if (is(way, "id")) {
        /* Any process can make it. */
        if (rank == size - 1) shmemx_get_uniqueid(&board->id);
        pthread_barrier_wait(&board->barrier);
        shmemx_uniqueid_t id = is(fault, "garbage") ? (shmemx_uniqueid_t){"hello"} : board->id;
        CHECK_EQ(shmemx_init_with_uniqueid(&id, pe, count, SHMEM_THREAD_MULTIPLE, &provided), 0);
    } else if (is(way, "allgather")) {
        CHECK_EQ(shmemx_init_with_allgather(allgather, board, pe, count, SHMEM_THREAD_MULTIPLE,
                                            &provided), 0);
    } else {
        CHECK_EQ(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided), 0);
    }
    CHECK_EQ(provided, SHMEM_THREAD_MULTIPLE);
}

static int be_a_pe(const char *way, const char *scene) {
    if (strikes("setting")) setenv("SHMEM_SYMMETRIC_SIZE", "lots", 1);
    if (strikes("early_call")) shmem_barrier_all();
    init_by(way);
    start();
    shmem_finalize(); /* That was a second init. */
    CHECK_EQ(me, rank);
    play(scene);
    shmem_finalize();

    if (is(fault, "reordered")) rank = size - 1 - rank;
    init_by(way);
    traffic();
    return finish();
}

static void set_number(const char *name, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, 1);
}

/* A loopback port, which stays bound. Only one that `may_share` can be listened on by another. */
static int reserve_port(int may_share) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK_EQ(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &may_share, sizeof may_share), 0);
    CHECK_EQ(bind(fd, (struct sockaddr *)&address, length), 0);
    CHECK_EQ(getsockname(fd, (struct sockaddr *)&address, &length), 0);
    return ntohs(address.sin_port);
}

/* Nothing ends a PE but the library. Returns the PEs' status, which must be the same. */
static int start_pes_by(const char *way, const char *scene) {
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    CHECK_EQ(pthread_barrier_init(&board->barrier, &shared, size), 0);
    if (is(way, "variables")) {
        setenv("MASTER_ADDR", "localhost", 1);
        set_number("MASTER_PORT", reserve_port(false));
        set_number("SYMHEAP_MASTER_PORT", reserve_port(true));
        set_number("WORLD_SIZE", size);
    }
    /* PE 0 comes last, so that the others have to wait for it. */
    for (rank = size - 1; rank >= 0; rank--) {
        if (fork() != 0) continue;
        if (is(way, "variables")) set_number("RANK", rank);
        exit(be_a_pe(way, scene));
    }
    int first, next;
    CHECK(wait(&first) > 0 && WIFEXITED(first));
    while (wait(&next) > 0) CHECK_EQ(next, first);
    return WEXITSTATUS(first);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
    if (argc > 3) fault = argv[3];
    size = atoi(getenv("TEST_PES"));
    if (!is(argv[1], "launcher")) return start_pes_by(argv[1], argv[2]);
    const char *names[] = {"PALS_RANKID", "PMI_RANK", "PMIX_RANK", "RANK"};
    for (size_t at = 0; at < COUNT(names); at++)
        if (getenv(names[at])) rank = atoi(getenv(names[at]));
    return be_a_pe(argv[1], argv[2]);
}
