/* The engine as programs feel it: packing, push-back, and progress while nobody calls. The sender
 * is PE 0 and the target the last PE, which is on another node whenever there are two. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "harness.h"

static int target;

/* PE 0 and the target also talk by Unix signal, for which they need no library call. */
static pid_t partner;
static sigset_t nudges;

static void nudge(void) { CHECK_EQ(kill(partner, SIGRTMIN), 0); }

static void await_nudge(void) {
    int signal;
    CHECK_EQ(sigwait(&nudges, &signal), 0);
}

static void find_partner(void) {
    int *pid = symmetric(sizeof *pid);
    *pid = getpid();
    shmem_barrier_all();
    partner = shmem_int_g(pid, me == 0 ? target : 0);
    CHECK(partner > 0);
    shmem_free(pid);
}

/* Acquires what the library released with its store. */
static void watch(const long *cell, long value) {
    while (__atomic_load_n(cell, __ATOMIC_ACQUIRE) != value) nap(100);
}

static void a_target_outside_the_library_is_served(void) {
    static char local[MIB];
    char *block = symmetric(MIB);
    long *cell = symmetric(sizeof *cell);
    if (me == target) {
        nudge();
        await_nudge();
        CHECK_FILLED(block, MIB, 1);
        CHECK_EQ(*cell, 9);
    } else if (me == 0) {
        await_nudge();
        nap(100000); /* The target's proxy falls asleep. */
        shmemx_stats_t before = stats();
        fill(local, MIB, 1);
        shmem_putmem(block, local, MIB, target);
        shmem_long_p(cell, 3, target);
        shmem_quiet();
        CHECK_EQ(shmem_long_g(cell, target), 3);
        CHECK_EQ(shmem_long_atomic_fetch_add(cell, 2, target), 3);
        CHECK_EQ(shmem_long_atomic_compare_swap(cell, 5, 9, target), 5);
        fill(local, MIB, 2);
        shmem_getmem(local, block, MIB, target);
        CHECK_FILLED(local, MIB, 1);
        CHECK_ROUTE(before, target, 6);
        nudge();
    }
    shmem_free(cell);
    shmem_free(block);
}

/* A burst of one is a lone put. Neither side calls the library until the last put is seen. */
static void the_tail_of_a_burst_arrives_unaided(void) {
    enum { LONGEST = 5000 };
    const int lengths[] = {1, 1, 2, 3, 100, LONGEST};
    long *cells = symmetric(LONGEST * sizeof *cells);
    for (size_t round = 0; round < 10 * COUNT(lengths); round++) {
        int length = lengths[round % COUNT(lengths)];
        if (me == target) {
            for (int i = 0; i < length; i++) watch(&cells[i], round + 1);
            nudge();
        } else if (me == 0) {
            if (round < COUNT(lengths))
                nap(50000); /* From a sleeping proxy, and later a busy one. */
            shmemx_stats_t before = stats();
            for (int i = 0; i < length; i++) shmem_long_p(&cells[i], round + 1, target);
            await_nudge();
            CHECK_ROUTE(before, target, length);
        }
    }
    shmem_free(cells);
}

static void a_large_put_and_its_signal_arrive_unaided(void) {
    static char source[8 * MIB];
    char *block = symmetric(sizeof source);
    uint64_t *signal = symmetric(sizeof *signal);
    if (me == target) {
        watch((long *)signal, 1);
        CHECK_FILLED(block, sizeof source, 3);
        nudge();
    } else if (me == 0) {
        fill(source, sizeof source, 3);
        shmem_putmem_signal_nbi(block, source, sizeof source, signal, 1, SHMEM_SIGNAL_SET, target);
        await_nudge();
    }
    shmem_free(signal);
    shmem_free(block);
}

/* After the burst the senders fall silent, so only the library can retry what was refused. */
static void all_to_one(void) {
    enum { EACH = 4000, SIZE = 512 };
    char (*slots)[EACH][SIZE] = symmetric(npes * sizeof *slots), source[SIZE];
    uint64_t *arrived = symmetric(sizeof *arrived);
    long *released = symmetric(sizeof *released);
    shmemx_stats_t before = stats();
    for (int i = 0; i < EACH; i++) {
        fill(source, SIZE, me * EACH + i);
        shmem_putmem_signal(slots[me][i], source, SIZE, arrived, 1, SHMEM_SIGNAL_ADD, target);
    }
    CHECK_ROUTE(before, target, 2 * EACH);
    if (me == target) {
        shmem_signal_wait_until(arrived, SHMEM_CMP_EQ, npes * EACH);
        for (int i = 0; i < npes * EACH; i++) CHECK_FILLED(slots[i / EACH][i % EACH], SIZE, i);
        for (int pe = 0; pe < npes; pe++) shmem_long_p(released, 1, pe);
    }
    watch(released, 1);
    shmem_free(released);
    shmem_free(arrived);
    shmem_free(slots);
}

static void small_puts_are_packed(void) {
    enum { PUTS = 100000 };
    long *cells = symmetric(PUTS * sizeof *cells);
    if (me == 0) {
        shmemx_stats_t before = stats();
        for (long i = 0; i < PUTS; i++) shmem_long_p(&cells[i], i + 1, target);
        shmem_quiet();
        CHECK_ROUTE(before, target, PUTS);
        uint64_t messages = stats().messages - before.messages;
        if (messages == 0 || messages > PUTS / 20)
            FAIL("%d puts took %llu messages", PUTS, (unsigned long long)messages);
    }
    shmem_barrier_all();
    if (me == target)
        for (long i = 0; i < PUTS; i++) CHECK_EQ(cells[i], i + 1);
    shmem_free(cells);
}

static long resident_bytes(void) {
    long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%*d %ld", &pages) == 1);
    fclose(statm);
    return pages * sysconf(_SC_PAGESIZE);
}

enum { FLOOD_PUTS = 256 << 10, FLOOD_SIZE = 1 << 10 };
static long flooded;

/* Resumes the target once the flood has stalled or run out, and judges it. */
static void *referee(void *resident_before) {
    long issued = 0, earlier;
    do {
        earlier = issued;
        nap(200000);
        issued = __atomic_load_n(&flooded, __ATOMIC_RELAXED);
    } while (issued != earlier);
    long growth = resident_bytes() - *(long *)resident_before;
    CHECK_EQ(kill(partner, SIGCONT), 0);
    if (issued == FLOOD_PUTS || growth > 16 * (long)MIB)
        FAIL("%ld puts to a stopped PE were accepted, and memory grew by %ld bytes", issued,
             growth);
    return NULL;
}

static void a_flood_pushes_back(void) {
    char *block = symmetric(FLOOD_SIZE), source[FLOOD_SIZE];
    uint64_t *arrived = symmetric(sizeof *arrived);
    if (me == 0) {
        long resident = resident_bytes();
        pthread_t thread;
        fill(source, FLOOD_SIZE, 4);
        CHECK_EQ(kill(partner, SIGSTOP), 0);
        CHECK_EQ(pthread_create(&thread, NULL, referee, &resident), 0);
        for (long i = 1; i <= FLOOD_PUTS; i++) {
            shmem_putmem_signal_nbi(block, source, FLOOD_SIZE, arrived, 1, SHMEM_SIGNAL_ADD,
                                    target);
            __atomic_store_n(&flooded, i, __ATOMIC_RELAXED);
        }
        CHECK_EQ(pthread_join(thread, NULL), 0);
    }
    shmem_barrier_all();
    if (me == target) {
        CHECK_EQ(*arrived, FLOOD_PUTS);
        CHECK_FILLED(block, FLOOD_SIZE, 4);
    }
    shmem_free(arrived);
    shmem_free(block);
}

int main(void) {
    sigemptyset(&nudges);
    sigaddset(&nudges, SIGRTMIN);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &nudges, NULL), 0);
    start();
    CHECK(npes > 1);
    target = npes - 1;
    find_partner();
    RUN(a_target_outside_the_library_is_served);
    RUN(the_tail_of_a_burst_arrives_unaided);
    RUN(a_large_put_and_its_signal_arrive_unaided);
    RUN(all_to_one);
    if (!is_one_node()) {
        RUN(small_puts_are_packed);
        RUN(a_flood_pushes_back);
    }
    return finish();
}
