/*
 * Threads that are at work during the first init, which moves static data. None may lose a store, miss
 * a wake-up or have a call fail. With LOADED the library comes from dlopen, so this uses no harness.
 *
 * Usage: threads alarms | [deaf|deaf_asleep|no_ptrace]...
 */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <shmem.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "alone.h"

static atomic_bool stop;
static atomic_int started;
/* The move takes long enough for every thread to have a turn in it. It copies in order of address. */
static struct {
    atomic_long counters[8];
    long received;
    char stack[1 << 20];
    volatile char ballast[16 << 20];
} data;

static void *count(void *counter) {
    long total = 0;
    for (started++; !stop; total++) {
        ++*(atomic_long *)counter;
        if (total % 64 == 0) CHECK(usleep(20) == 0);
    }
    CHECK(*(atomic_long *)counter == total);
    return NULL;
}

static void *count_with_signals_blocked(void *counter) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    return count(counter);
}

/* libc keeps two signals out of every mask. This blocks those too. */
static void become_deaf(void) {
    const unsigned long all = ~0ul;
    CHECK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all) == 0);
}

static void *count_deaf(void *counter) {
    become_deaf();
    return count(counter);
}

static void *add_one(void *counter) {
    ++*(atomic_long *)counter;
    return NULL;
}

static void *start_threads(void *counter) {
    long total = 0;
    for (started++; !stop; total++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, add_one, counter) == 0);
        pthread_join(thread, NULL);
    }
    CHECK(*(atomic_long *)counter == total);
    return NULL;
}

static void *start_processes(void *counter) {
    for (started++; !stop; usleep(5000)) {
        int status;
        const pid_t child = fork();
        if (child == 0) _exit(add_one(counter) != NULL);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    CHECK(*(atomic_long *)counter == 0);
    return NULL;
}

static int numbers[2], silent[2];

static void *write_numbers(void *unused) {
    started++;
    for (long number = 1; !stop; number++) {
        CHECK(write(numbers[1], &number, sizeof number) == sizeof number);
        CHECK(usleep(20) == 0);
    }
    const long end = 0;
    CHECK(write(numbers[1], &end, sizeof end) == sizeof end);
    return unused;
}

static void *read_numbers(void *unused) {
    started++;
    for (long number = 1;; number++) {
        CHECK(read(numbers[0], &data.received, sizeof(long)) == sizeof(long));
        if (data.received == 0) return unused;
        CHECK(data.received == number);
    }
}

/* SA_RESTART restarts neither of these. */
static void *sleep_in_poll(void *unused) {
    started++;
    CHECK(poll(&(struct pollfd){.fd = silent[0], .events = POLLIN}, 1, 600000) == 1);
    return unused;
}

static void *sleep_deaf(void *unused) {
    become_deaf();
    return sleep_in_poll(unused);
}

static void *sleep_in_epoll(void *unused) {
    struct epoll_event event = {.events = EPOLLIN};
    const int set = epoll_create1(0);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, silent[0], &event) == 0);
    started++;
    CHECK(syscall(SYS_epoll_pwait, set, &event, 1, -1, NULL, 0) == 1);
    return unused;
}

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t stopped = PTHREAD_COND_INITIALIZER;
/* The kernel knows a process-shared futex by its page, which the move changes. */
static sem_t shared;

static void *sleep_on_mutex(void *unused) {
    started++;
    pthread_mutex_lock(&held);
    pthread_mutex_unlock(&held);
    return unused;
}

static void *sleep_on_condition(void *unused) {
    pthread_mutex_lock(&guard);
    for (started++; !stop;) pthread_cond_wait(&stopped, &guard);
    pthread_mutex_unlock(&guard);
    return unused;
}

static void *sleep_on_semaphore(void *unused) {
    started++;
    CHECK(sem_wait(&shared) == 0);
    return unused;
}

static void unexpected(int signal) { CHECK(signal == 0); }

static __thread volatile long alarms;

static void count_alarm(int signal) { alarms++, data.counters[0] += signal == SIGALRM; }

/* A handler is as good as a thread. */
static int init_among_alarms(void) {
    signal(SIGALRM, count_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    CALL(shmem_init)();
    signal(SIGALRM, SIG_IGN);
    CHECK(alarms > 0 && data.counters[0] == alarms);
    CALL(shmem_finalize)();
    return puts("passed") < 0;
}

static void refuse(int call) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) == 0);
}

static pthread_t threads[32];
static int thread_count;

static void spawn(void *(*body)(void *), void *argument, const pthread_attr_t *attributes) {
    CHECK(pthread_create(&threads[thread_count++], attributes, body, argument) == 0);
}

int main(int argc, char **argv) {
    bool deaf = false, deaf_asleep = false;
    for (int at = 1; at < argc; at++) {
        deaf |= !strcmp(argv[at], "deaf");
        deaf_asleep |= !strcmp(argv[at], "deaf_asleep");
        if (!strcmp(argv[at], "no_ptrace")) refuse(SYS_ptrace), refuse(SYS_userfaultfd);
    }
    for (size_t at = 0; at < sizeof data.ballast; at += 4096) data.ballast[at] = 1;
    if (argc > 1 && !strcmp(argv[1], "alarms")) return init_among_alarms();
    signal(SIGSEGV, unexpected);
    CHECK(pipe(numbers) == 0 && pipe(silent) == 0 && sem_init(&shared, 1, 0) == 0);
    pthread_mutex_lock(&held);

    spawn(count, &data.counters[0], NULL);
    spawn(count_with_signals_blocked, &data.counters[1], NULL);
    spawn(start_threads, &data.counters[2], NULL);
    spawn(write_numbers, NULL, NULL);
    spawn(read_numbers, NULL, NULL);
    spawn(sleep_in_poll, NULL, NULL);
    spawn(sleep_in_epoll, NULL, NULL);
    spawn(sleep_on_mutex, NULL, NULL);
    spawn(sleep_on_condition, NULL, NULL);
    spawn(sleep_on_semaphore, NULL, NULL);
    if (deaf) spawn(count_deaf, &data.counters[3], NULL), spawn(count_deaf, &data.counters[4], NULL);
    if (deaf_asleep) spawn(sleep_deaf, NULL, NULL);
#if !defined __SANITIZE_THREAD__ && !defined __SANITIZE_ADDRESS__
    pthread_attr_t on_static_stack;
    pthread_attr_init(&on_static_stack);
    pthread_attr_setstack(&on_static_stack, data.stack, sizeof data.stack);
    spawn(count, &data.counters[5], &on_static_stack);
    spawn(start_processes, &data.counters[6], NULL);
#else
    (void)start_processes;
#endif
    while (started < thread_count) usleep(100);

    load();
    CALL(shmem_init)();

    pthread_mutex_lock(&guard);
    stop = true;
    pthread_cond_signal(&stopped);
    pthread_mutex_unlock(&guard);
    pthread_mutex_unlock(&held);
    CHECK(sem_post(&shared) == 0 && write(silent[1], "", 1) == 1);
    for (int at = 0; at < thread_count; at++) pthread_join(threads[at], NULL);
    /* libc's own use of the signal that held the threads: this waits for each to handle it. */
    CHECK(setuid(getuid()) == 0);
    CHECK(signal(SIGSEGV, SIG_DFL) == unexpected);

    const int me = CALL(shmem_my_pe)(), next = (me + 1) % CALL(shmem_n_pes)();
    CHECK(CALL(shmem_char_g)((char *)&data.ballast[4096], next) == 1);
    CALL(shmem_finalize)();
    if (me == 0) puts("passed");
    return 0;
}
