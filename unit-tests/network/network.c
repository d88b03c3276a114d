/* What a job does on the network. The argument names the case. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"

enum { MOST_DESCRIPTORS = 1024 };

static const char *argument;

static bool is_connected(int fd) {
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;
    return getpeername(fd, (struct sockaddr *)&peer, &size) == 0 && peer.sin_family == AF_INET;
}

static int connections(void) {
    int count = 0;
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) count += is_connected(fd);
    return count;
}

static void reach_every_pe(void) {
    int *cells = symmetric(npes * sizeof *cells);
    shmemx_stats_t before = stats();
    for (int pe = 0; pe < npes; pe++) shmem_int_p(&cells[me], me + 1, pe);
    shmem_barrier_all();
    CHECK_ROUTE(before, EVERY_PE, 1);
    for (int pe = 0; pe < npes; pe++) CHECK_EQ(cells[pe], pe + 1);
}

/* libfabric's connections and the control channel's alike have addresses that start so. */
static void connections_keep_to_the_subnet(void) {
    reach_every_pe();
    CHECK(connections() > 0);
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        struct sockaddr_in own;
        socklen_t size = sizeof own;
        if (!is_connected(fd)) continue;
        CHECK_EQ(getsockname(fd, (struct sockaddr *)&own, &size), 0);
        const char *address = inet_ntoa(own.sin_addr);
        if (strstr(address, argument) != address) FAIL("a connection is from %s", address);
    }
}

/* On a node each, the last of 8 PEs meets 3 others in barriers, and PE 0 on the control channel. */
static void connections_are_made_on_first_use(void) {
    int before = connections();
    shmem_barrier_all();
    reach_every_pe();
    if (me == npes - 1) {
        CHECK(before < npes - 1);
        CHECK(connections() >= npes);
    }
}

/* PE 0 runs the command that cuts the link, while it sends. The others are outside the library. */
static void puts_outlast_the_link(void) {
    char *block = symmetric(4 * MIB);
    while (me != 0) nap(1000000);
    for (int round = 0;; round++) {
        shmem_putmem_nbi(block, block, 4 * MIB, npes - 1);
        if (round == 1) CHECK(popen(argument, "w"));
        shmem_quiet();
    }
}

/* PE 0 runs the command while no data moves. */
static void finalize_follows_the_command(void) {
    if (me == 0) CHECK_EQ(system(argument), 0);
}

/* The last PE stops for that many seconds, while PE 0 fills its socket to it. */
static void puts_outlast_a_stop(void) {
    char *block = symmetric(32 * MIB);
    if (me == 0) fill(block, 32 * MIB, 1);
    pid_t stopping = getpid();
    if (me == npes - 1) {
        if (fork() == 0) {
            kill(stopping, SIGSTOP);
            sleep(atoi(argument));
            _exit(kill(stopping, SIGCONT));
        }
        CHECK(wait(NULL) > 0);
    } else if (me == 0) {
        nap(500000);
        shmem_putmem(block, block, 32 * MIB, npes - 1);
    }
    shmem_barrier_all();
    if (me == npes - 1) CHECK_FILLED(block, 32 * MIB, 1);
}

static int free_descriptors(void) {
    int fds[2 * MOST_DESCRIPTORS], count = 0;
    while (count < (int)COUNT(fds) && (fds[count] = dup(0)) >= 0) count++;
    for (int at = 0; at < count; at++) close(fds[at]);
    return count;
}

static int free_before_init;

static void the_program_keeps_its_descriptors(void) {
    reach_every_pe();
    CHECK(free_descriptors() >= free_before_init);
}

/* The bytes that this PE's host has sent on an interface. */
static long sent_on(const char *interface) {
    FILE *table = fopen("/proc/self/net/dev", "r");
    char line[512], name[32];
    long bytes, found = -1;
    CHECK(table);
    while (fgets(line, sizeof line, table)) {
        int fields = sscanf(line, " %31[^:]: %*d %*d %*d %*d %*d %*d %*d %*d %ld", name, &bytes);
        if (fields == 2 && !strcmp(name, interface)) found = bytes;
    }
    fclose(table);
    CHECK(found >= 0);
    return found;
}

/* Two PEs on the hosts of cluster.sh, each with both of its networks. */
static void a_large_put_takes_both_nics(void) {
    enum { BYTES = 8 * MIB };
    const char *nics[] = {me == 0 ? "enp1s0" : "ens5", "ib0"};
    char *source = symmetric(BYTES), *dest = symmetric(BYTES);
    uint64_t *signal = symmetric(sizeof *signal);
    long before[] = {sent_on(nics[0]), sent_on(nics[1])};
    fill(source, BYTES, me);
    shmem_putmem_signal(dest, source, BYTES, signal, 1, SHMEM_SIGNAL_SET, right);
    shmem_signal_wait_until(signal, SHMEM_CMP_EQ, 1);
    CHECK_FILLED(dest, BYTES, left);
    shmem_barrier_all();
    for (int nic = 0; nic < 2; nic++) CHECK(sent_on(nics[nic]) - before[nic] >= BYTES / 2);
}

/* The shared memory that this process has touched or pinned, in MiB. */
static long shared_mib(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kib = -1;
    CHECK(status);
    while (kib < 0 && fgets(line, sizeof line, status)) sscanf(line, "RssShmem: %ld", &kib);
    fclose(status);
    CHECK(kib >= 0);
    return kib >> 10;
}

/* Offloading a put pins its segment, which must not fill a heap that is used sparsely. */
static void small_puts_leave_a_heap_sparse(void) {
    enum { SEGMENTS = 12, APART = 32 * MIB };
    char *block = shmem_malloc((size_t)SEGMENTS * APART);
    CHECK(block);
    for (int round = 1; round <= 2; round++) {
        for (long segment = 0; segment < SEGMENTS; segment++) {
            shmem_char_p(block + segment * APART, round, right);
            shmem_quiet();
        }
    }
    shmem_barrier_all();
    CHECK_EQ(block[(SEGMENTS - 1L) * APART], 2);
    CHECK(shared_mib() < 100);
    /* A large transfer still gets the keys that a small one was denied. */
    char *last = block + (SEGMENTS - 1L) * APART;
    shmem_getmem(block, last, MIB, right);
    CHECK_EQ(*block, 2);
    shmem_barrier_all();
    CHECK(shared_mib() >= 32);
}

int main(int argc, char **argv) {
    if (getenv("TEST_USER")) CHECK_EQ(setuid(atoi(getenv("TEST_USER"))), 0);
    free_before_init = free_descriptors();
    start();
    CHECK(argc > 1);
    argument = argv[2];
    if (!strcmp(argv[1], "subnet")) RUN(connections_keep_to_the_subnet);
    else if (!strcmp(argv[1], "first-use")) RUN(connections_are_made_on_first_use);
    else if (!strcmp(argv[1], "stripes")) RUN(a_large_put_takes_both_nics);
    else if (!strcmp(argv[1], "sparse")) RUN(small_puts_leave_a_heap_sparse);
    else if (!strcmp(argv[1], "cut")) RUN(puts_outlast_the_link);
    else if (!strcmp(argv[1], "near")) RUN(reach_every_pe);
    else if (!strcmp(argv[1], "stop")) RUN(puts_outlast_a_stop);
    else if (!strcmp(argv[1], "descriptors")) RUN(the_program_keeps_its_descriptors);
    else if (!strcmp(argv[1], "command")) finalize_follows_the_command();
    else FAIL("there is no case %s", argv[1]);
    return finish();
}
