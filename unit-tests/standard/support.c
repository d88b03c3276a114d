#include "support.h"

#include <pthread.h>

void start_threaded(void) {
    int provided = -1;
    CHECK_EQ(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided), 0);
    CHECK_EQ(provided, SHMEM_THREAD_MULTIPLE);
    start();
    shmem_finalize(); /* Matches the second init. */
}

struct task {
    pthread_t id;
    void (*body)(int thread);
    int thread;
};

static void *run_task(void *argument) {
    struct task *task = argument;
    task->body(task->thread);
    return NULL;
}

void in_threads(void (*body)(int thread)) {
    struct task tasks[THREADS];
    for (int i = 0; i < THREADS; i++) {
        tasks[i] = (struct task){.body = body, .thread = i};
        CHECK_EQ(pthread_create(&tasks[i].id, NULL, run_task, &tasks[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) CHECK_EQ(pthread_join(tasks[i].id, NULL), 0);
}

size_t below(uint64_t *seed, size_t limit) {
    return mix(*seed += UINT64_C(0x9e3779b97f4a7c15)) % limit;
}

struct triplet random_triplet(uint64_t *seed, int parent_size) {
    int stride = below(seed, 2) ? 1 : 2 + below(seed, 2);
    int size = 1 + below(seed, (parent_size - 1) / stride + 1);
    int span = (size - 1) * stride;
    int lowest = below(seed, parent_size - span);
    if (below(seed, 2)) return (struct triplet){lowest + span, -stride, size};
    return (struct triplet){lowest, stride, size};
}

shmem_team_t split(shmem_team_t parent, int start, int stride, int size) {
    shmem_team_t team = parent;
    CHECK_EQ(shmem_team_split_strided(parent, start, stride, size, NULL, 0, &team), 0);
    return team;
}

shmem_team_t reversed_world(void) { return split(SHMEM_TEAM_WORLD, npes - 1, -1, npes); }

void check_only_route(const char *file, int line, shmemx_stats_t before, int pe) {
    shmemx_stats_t now = stats();
    uint64_t count = is_near(pe) ? now.direct - before.direct : now.fabric - before.fabric;
    if (count == 0) fail(file, line, "nothing took the route to PE %d", pe);
    check_route(file, line, before, pe, count);
}
