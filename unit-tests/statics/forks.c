/*
 * What a forked child finds in static data, and what its parent keeps. With LOADED the library comes
 * from dlopen, so this uses no harness.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "alone.h"

/* A multiple of every page size. */
enum { PAGE = 64 << 10, FORKS = 25 };

static atomic_bool stop;
/* The copy goes in order of address, and the gap gives other threads a turn in it. */
static struct {
    atomic_long first;
    char gap[1 << 20];
    atomic_long last;
} pair;

static void await(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void fork_beside(void *(*body)(void *), bool (*is_right)(void)) {
    pthread_t thread;
    stop = false;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
    for (int round = 0; round < FORKS; round++) {
        const pid_t child = fork();
        if (child == 0) _exit(!is_right());
        await(child);
    }
    stop = true;
    pthread_join(thread, NULL);
}

static bool is_of_one_moment(void) { return pair.first == pair.last || pair.first == pair.last + 1; }

static void step(void) {
    pair.first++;
    pair.last++;
}

static void *count(void *unused) {
    while (!stop) step();
    return unused;
}

static void *count_and_sleep(void *unused) {
    for (; !stop; usleep(50)) step();
    return unused;
}

static void *fork_too(void *unused) {
    while (!stop) {
        step();
        const pid_t child = fork();
        if (child == 0) _exit(!is_of_one_moment());
        await(child);
    }
    return unused;
}

static void *nothing(void *unused) { return unused; }

static void *start_threads(void *unused) {
    while (!stop) {
        pthread_t threads[3];
        for (int at = 0; at < 3; at++) CHECK(pthread_create(&threads[at], NULL, nothing, NULL) == 0);
        for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
    }
    return unused;
}

static bool starts_a_thread(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, nothing, NULL) == 0 && pthread_join(thread, NULL) == 0;
}

static void *sleep_once(void *unused) {
    poll(NULL, 0, 100);
    stop = true;
    return unused;
}

/* This never ends if each fork starts the thread's time limit again. */
static void a_sleep_ends_among_forks(void) {
    pthread_t thread;
    stop = false;
    CHECK(pthread_create(&thread, NULL, sleep_once, NULL) == 0);
    while (!stop) {
        const pid_t child = fork();
        if (child == 0) _exit(0);
        await(child);
    }
    pthread_join(thread, NULL);
}

static volatile int forks, children;

static void count_fork(void) { forks++; }

static void count_child(void) { children++; }

static void install_handler(void) { pthread_atfork(NULL, NULL, count_child); }

/* One handler comes before the library's, however that is linked, and one as early as a constructor can. */
__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = install_handler;
__attribute__((constructor(101))) static void second(void) { pthread_atfork(count_fork, NULL, count_child); }

static void unexpected(int signal) { CHECK(signal == 0); }

static void check_faults_are_as_set(void) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK(sigismember(&blocked, SIGSEGV) && signal(SIGSEGV, SIG_DFL) == unexpected);
}

static void an_early_handler_writes_the_childs_data(void) {
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &faults, NULL);
    signal(SIGSEGV, unexpected);
    const pid_t child = fork();
    check_faults_are_as_set();
#ifndef LOADED
    CHECK(forks == 1);
#endif
    if (child == 0) _exit(children != 2);
    await(child);
    CHECK(children == 0);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

static void a_fork_without_handlers_copies_too(void) {
#if __GLIBC_PREREQ(2, 34) && !defined LOADED
    const pid_t child = _Fork();
    if (child == 0) _exit(children++ != 0);
    await(child);
    CHECK(children == 0);
#endif
}

/* A guard with contents, an untouched one, a read-only page, and a guard that is set after init. */
static volatile char pages[5][PAGE] __attribute__((aligned(PAGE)));
static __thread sigjmp_buf before_fault;

static void protect(int page, int access) { CHECK(mprotect((void *)pages[page], PAGE, access) == 0); }

static void recover(int signal) { siglongjmp(before_fault, signal); }

static bool faults(int page, bool writes) {
    if (sigsetjmp(before_fault, true)) return true;
    const char old = pages[page][0];
    if (writes) pages[page][0] = old;
    return false;
}

static bool has_its_protections(void) {
    return faults(0, false) && faults(1, false) && faults(2, true) && pages[2][0] == 3 && faults(3, false) &&
           !faults(4, true);
}

static void *fault(void *unused) {
    while (!stop) CHECK(has_its_protections());
    return unused;
}

/* The other thread's faults must reach the program's handler during a fork too. */
static void protections_last(void) {
    signal(SIGSEGV, recover);
    protect(3, PROT_NONE);
    CHECK(has_its_protections());
    fork_beside(fault, has_its_protections);
    protect(0, PROT_READ);
    CHECK(pages[0][0] == 1);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const bool guards = !strcmp(argv[1], "guards");
    memset(pair.gap, 1, sizeof pair.gap);
    if (guards) {
        pages[0][0] = 1, pages[2][0] = 3;
        protect(0, PROT_NONE), protect(1, PROT_NONE), protect(2, PROT_READ);
    }
    load();
    CALL(shmem_init)();
    if (guards) {
        protections_last();
    } else if (!strcmp(argv[1], "handlers")) {
        an_early_handler_writes_the_childs_data();
        a_fork_without_handlers_copies_too();
    } else if (!strcmp(argv[1], "moment")) {
        fork_beside(count, is_of_one_moment);
        fork_beside(count_and_sleep, is_of_one_moment);
        fork_beside(fork_too, is_of_one_moment);
        a_sleep_ends_among_forks();
    } else {
        CHECK(!strcmp(argv[1], "stacks"));
        for (int round = 0; round < 6; round++) fork_beside(start_threads, starts_a_thread);
    }
    CALL(shmem_finalize)();
    return puts("passed") < 0;
}
