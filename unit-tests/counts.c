/*
 * What each operation costs its caller, counted and never timed: the library's allocations, and
 * on a node its system calls and clock readings, and over the fabric its messages.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

enum { REPEATS = 200, LARGE = 64 << 10 };

static __thread bool is_counting;
static long allocations, clock_readings;
static volatile sig_atomic_t system_calls;

/* libfabric's own pools are not ours to count. A wait that lasts shows itself to the watchdog,
 * which may allocate, so over the fabric an allocation counts only if every repeat makes one. */
static void count_allocation(void *caller) {
    Dl_info info;
    if (is_counting && dladdr(caller, &info) && strstr(info.dli_fname, "libsymheap")) allocations++;
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

#define COUNTED(call) (count_allocation(__builtin_return_address(0)), call)

void *malloc(size_t bytes) { return COUNTED(__libc_malloc(bytes)); }
void *calloc(size_t count, size_t size) { return COUNTED(__libc_calloc(count, size)); }
void *realloc(void *old, size_t bytes) { return COUNTED(__libc_realloc(old, bytes)); }

int posix_memalign(void **start, size_t alignment, size_t bytes) {
    *start = COUNTED(__libc_memalign(alignment, bytes));
    return !*start;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    clock_readings += is_counting;
    return (int)syscall(SYS_clock_gettime, clock, time);
}

static void count_system_call(int signal) {
    (void)signal;
    system_calls += is_counting;
}

/* From here on this thread's system calls are counted, and not made. */
static void trap_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT(rules), rules};
    signal(SIGSYS, count_system_call);
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static long *block;
static uint64_t word;
static char local[LARGE];

static void put(void) { shmem_long_p(block, 1, 1), shmem_quiet(); }
static void get(void) { shmem_long_g(block, 1); }
static void fetch_add(void) { shmem_uint64_atomic_fetch_add(&word, 1, 1); }
static void large_put(void) { shmem_putmem_nbi(block, local, LARGE, 1), shmem_quiet(); }
static void large_get(void) { shmem_getmem(local, block, LARGE, 1); }

static void put_signal(void) {
    shmem_putmem_signal(block, local, 64, &word, 1, SHMEM_SIGNAL_ADD, 1);
    shmem_quiet();
}

static void burst(void) {
    for (int i = 0; i < 256; i++) shmem_long_p(&block[i], i, 1);
    shmem_quiet();
}

/* `messages` bounds the best repeat, since the proxy may split a burst. */
static const struct operation {
    const char *name;
    void (*run)(void);
    uint64_t messages;
} operations[] = {
    {"put", put, 1},
    {"get", get, 1},
    {"fetch_add", fetch_add, 1},
    {"large_put", large_put, 1},
    {"large_get", large_get, 1},
    {"put_signal", put_signal, 1},
    {"burst", burst, 1},
};

static void *run_trapped(void *is_control) {
    trap_system_calls();
    is_counting = true;
    for (size_t i = 0; i < COUNT(operations) * REPEATS; i++) operations[i % COUNT(operations)].run();
    if (is_control) getppid();
    /* The C library's own way out of a thread makes system calls. */
    syscall(SYS_exit, 0);
    return NULL;
}

static void the_direct_route_only_loads_and_stores(void) {
    for (long is_control = 0; is_control < 2; is_control++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, run_trapped, (void *)is_control), 0);
        CHECK_EQ(pthread_join(thread, NULL), 0);
        CHECK_EQ(system_calls, is_control);
    }
    CHECK_EQ(allocations, 0);
    CHECK_EQ(clock_readings, 0);
}

static void the_fabric_route_takes_few_messages_and_no_memory(void) {
    for (const struct operation *each = operations; each < operations + COUNT(operations); each++) {
        uint64_t messages = UINT64_MAX;
        long fewest = 1000;
        for (int i = 0; i < REPEATS; i++) {
            const uint64_t before = stats().messages;
            allocations = 0, is_counting = true;
            each->run();
            is_counting = false;
            if (stats().messages - before < messages) messages = stats().messages - before;
            if (allocations < fewest) fewest = allocations;
        }
        if (messages == 0 || messages > each->messages || fewest != 0)
            FAIL("%s takes %lu messages and %ld allocations", each->name, messages, fewest);
    }
}

int main(void) {
    int provided;
    is_counting = true;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    is_counting = false;
    CHECK(allocations > 0 && clock_readings > 0); /* So the counting works. */
    allocations = clock_readings = 0;
    start();
    block = symmetric(LARGE);
    if (me == 0 && is_near(1)) the_direct_route_only_loads_and_stores();
    if (me == 0 && !is_near(1)) the_fabric_route_takes_few_messages_and_no_memory();
    shmem_finalize();
    return finish();
}
