/* What a job does to its process and its machine: libraries, ports, signals and /dev/shm. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"

static bool is_mapped(const char *text) {
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (getline(&line, &capacity, maps) > 0) found |= strstr(line, text) != NULL;
    free(line);
    fclose(maps);
    return found;
}

/* Counts the open descriptors that satisfy a predicate. */
static int descriptors(bool (*predicate)(int fd)) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder);
    for (struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.') count += predicate(atoi(entry->d_name));
    closedir(folder);
    return count;
}

static bool is_in_dev_shm(int fd) {
    char link[64], path[256] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/dev/shm") == path;
}

enum reach { NO_PORT, LOOPBACK, OUTSIDE };

static enum reach reach(int fd) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address;
    socklen_t size = sizeof address;
    if (getsockname(fd, &address.any, &size) != 0) return NO_PORT;
    if (address.any.sa_family == AF_INET && address.v4.sin_port)
        return ntohl(address.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET ? LOOPBACK : OUTSIDE;
    if (address.any.sa_family == AF_INET6 && address.v6.sin6_port)
        return IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr) ? LOOPBACK : OUTSIDE;
    return NO_PORT;
}

static bool is_on_loopback(int fd) { return reach(fd) == LOOPBACK; }

static bool is_open_to_the_outside(int fd) { return reach(fd) == OUTSIDE; }

/* Exactly this traffic is what the tests of SYMHEAP_STATS expect. It also opens every link. */
static void traffic(void) {
    int *cells = symmetric(npes * sizeof *cells);
    shmemx_stats_t before = stats();
    for (int pe = 0; pe < npes; pe++) shmem_int_p(&cells[me], me + 1, pe);
    shmem_barrier_all();
    CHECK_ROUTE(before, EVERY_PE, 1);
    for (int pe = 0; pe < npes; pe++) CHECK_EQ(cells[pe], pe + 1);
}

static void libfabric_is_loaded_only_between_nodes(void) {
    CHECK_EQ(is_mapped("/libfabric.so"), !is_one_node());
    const char *folder = getenv("TEST_LIBFABRIC");
    if (folder) {
        char *resolved = realpath(folder, NULL), *path;
        CHECK(resolved && asprintf(&path, "%s/libfabric.so", resolved) > 0);
        CHECK(is_mapped(path));
        free(path);
        free(resolved);
    }
}

/* Hydra leaks a socket of its own into every PE. */
static int inherited_outside, inherited_loopback;

static void ports_are_on_loopback_or_absent(void) {
    CHECK_EQ(descriptors(is_open_to_the_outside), inherited_outside);
    CHECK_EQ(descriptors(is_on_loopback) > inherited_loopback, !is_one_node());
}

static void nothing_is_in_dev_shm(void) {
    CHECK(!is_mapped("/dev/shm"));
    CHECK_EQ(descriptors(is_in_dev_shm), 0);
}

static struct sigaction actions[NSIG];
static sigset_t mask;

static void users_handler(int signal) { _exit(128 + signal); }

static void record_signal_handling(void) {
    signal(SIGSEGV, users_handler);
    signal(SIGINT, users_handler);
    for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &actions[number]);
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
}

static void signal_handling_is_unchanged(void) {
    sigset_t now;
    pthread_sigmask(SIG_BLOCK, NULL, &now);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) != 0) continue; /* The C library's own. */
        if (action.sa_handler != actions[number].sa_handler)
            FAIL("the handler of signal %d changed", number);
        CHECK_EQ(sigismember(&now, number), sigismember(&mask, number));
    }
}

/* A library thread that left SIGUSR1 unblocked would take it, and the PE would die. */
static void library_threads_take_no_signals(void) {
    sigset_t set;
    int number;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    CHECK_EQ(kill(getpid(), SIGUSR1), 0);
    CHECK_EQ(sigwait(&set, &number), 0);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

int main(void) {
    inherited_outside = descriptors(is_open_to_the_outside);
    inherited_loopback = descriptors(is_on_loopback);
    record_signal_handling();
    start();
    RUN(traffic);
    RUN(libfabric_is_loaded_only_between_nodes);
    RUN(ports_are_on_loopback_or_absent);
    RUN(nothing_is_in_dev_shm);
    RUN(signal_handling_is_unchanged);
    RUN(library_threads_take_no_signals);
    int status = finish();
    signal_handling_is_unchanged();
    return status;
}
