/* A PE starts other processes, beside threads that use libc's own variables. It may be linked statically. */
#define _GNU_SOURCE
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness.h"

static char touched[64 * MIB];
static long variable;
static atomic_bool stop;

static void *allocate(void *unused) {
    for (size_t size = 1; !stop; size = size * 7 % 100003) {
        void *volatile block = malloc(size);
        free(block);
    }
    return unused;
}

static void await(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

/* It changes a variable, starts a thread and forks in its turn. */
static void be_a_child(long expected) {
    CHECK_EQ(variable, expected);
    variable = -expected;
    stop = true;
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, allocate, NULL), 0);
    pthread_join(thread, NULL);
    const pid_t child = fork();
    if (child == 0) _exit(variable++ != -expected);
    await(child);
    CHECK(variable == -expected && malloc(MIB / 16));
    exit(0);
}

static void children_have_their_own_variables(void) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, allocate, NULL), 0);
    for (long round = 1; round <= 10; round++) {
        shmem_long_p(&variable, round, right);
        shmem_barrier_all();
        const pid_t child = fork();
        if (child == 0) be_a_child(round);
        await(child);
        CHECK(variable == round && !stop);
        shmem_barrier_all();
    }
    stop = true;
    pthread_join(thread, NULL);
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void commands_copy_nothing(void) {
    memset(touched, 1, sizeof touched);
    const long before = peak_kib(), half = sizeof touched / KIB / 2;
    CHECK_EQ(system("exit 3"), 3 << 8);
    FILE *output = popen("echo x", "r");
    CHECK(fgetc(output) == 'x' && pclose(output) == 0);
    pid_t child;
    CHECK_EQ(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ), 0);
    await(child);
    CHECK(peak_kib() < before + half);
    /* A copy would have shown. */
    if ((child = fork()) == 0) _exit(touched[variable] - 1);
    await(child);
    CHECK(peak_kib() > before + half);
}

int main(void) {
    start();
    RUN(children_have_their_own_variables);
    RUN(commands_copy_nothing);
    return finish();
}
