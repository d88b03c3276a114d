/*
 * What each operation costs, counted and never timed: the library's allocations, and
 * on a node its system calls and clock readings, and over the fabric its messages.
 */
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

#include <atomic>
#include <symheap/device.hpp>

#include "harness.h"

enum { REPEATS = 200, LARGE = 64 << 10 };

static __thread bool is_counting;
static long allocations, clock_readings;
static std::atomic<long> proxy_allocations;
static volatile sig_atomic_t system_calls;

/* libfabric's own pools are not ours to count. A wait that lasts shows itself to the watchdog,
 * which may allocate, so over the fabric an allocation counts only if every repeat makes one. */
static void count_allocation(void *caller) {
    Dl_info info;
    char name[16] = "";
    if (!is_counting) prctl(PR_GET_NAME, name);
    if (!is_counting && strcmp(name, "symheap-proxy") != 0) return;
    if (!dladdr(caller, &info) || !strstr(info.dli_fname, "libsymheap")) return;
    if (is_counting) allocations++;
    else proxy_allocations++;
}

extern "C" {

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

}  // extern "C"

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
    /* A collective may return before the proxy has sent its part. */
    bool may_send_later = false;
} operations[] = {
    {"put", put, 1},
    {"get", get, 1},
    {"fetch_add", fetch_add, 1},
    {"large_put", large_put, 1},
    {"large_get", large_get, 1},
    {"put_signal", put_signal, 1},
    {"burst", burst, 1},
};

/* The calling thread is the kernel. */
static void kernel_puts(long count) {
    for (long i = 0; i < count; i++) symheap::p(&block[i], i, 1);
    symheap::quiet();
}

static void kernel_put(void) { kernel_puts(1); }
static void kernel_burst(void) { kernel_puts(256); }
static void sum(void) { shmem_long_sum_reduce(SHMEM_TEAM_WORLD, block, block + 1, 1); }

static const struct operation from_kernels[] = {
    {"kernel_put", kernel_put, 1},
    {"kernel_burst", kernel_burst, 32},
};
/* The second message is an acknowledgement. */
static const struct operation collectives[] = {
    {"barrier", shmem_barrier_all, 2, true},
    {"sum", sum, 2, true},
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

static void require_few_messages_and_no_memory(const struct operation *list, size_t count) {
    for (const struct operation *each = list; each < list + count; each++) {
        uint64_t messages = UINT64_MAX;
        long fewest = 1000;
        for (int i = 0; i < REPEATS; i++) {
            const uint64_t before = stats().messages;
            allocations = 0, is_counting = true;
            each->run();
            is_counting = false;
            const uint64_t sent = stats().messages - before;
            if (sent < messages && (sent > 0 || !each->may_send_later)) messages = sent;
            if (allocations < fewest) fewest = allocations;
        }
        if (messages == 0 || messages > each->messages || fewest != 0)
            FAIL("%s takes %lu messages and %ld allocations", each->name, messages, fewest);
    }
}

/* The proxies and the target allocate for first uses, and so far less than once a repeat. */
static void the_fabric_route_takes_few_messages_and_no_memory(void) {
    proxy_allocations = 0;
    if (me == 0) {
        require_few_messages_and_no_memory(operations, COUNT(operations));
        symheap::attach();
        require_few_messages_and_no_memory(from_kernels, COUNT(from_kernels));
    }
    allocations = 0, is_counting = true;
    shmem_barrier_all();
    is_counting = false;
    CHECK(allocations + proxy_allocations < REPEATS);
    require_few_messages_and_no_memory(collectives, COUNT(collectives));
}

int main(void) {
    int provided;
    is_counting = true;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    is_counting = false;
    CHECK(allocations > 0 && clock_readings > 0); /* So the counting works. */
    allocations = clock_readings = 0;
    start();
    block = static_cast<long *>(symmetric(LARGE));
    if (me == 0 && is_near(1)) the_direct_route_only_loads_and_stores();
    if (!is_near(1 - me)) the_fabric_route_takes_few_messages_and_no_memory();
    shmem_finalize();
    return finish();
}
