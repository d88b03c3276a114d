#include "scenes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../harness.h"

static long never;
static int cells[64];

void traffic(void) {
    CHECK(npes <= (int)COUNT(cells));
    memset(cells, 0, sizeof cells);
    shmem_barrier_all();
    shmemx_stats_t before = stats();
    for (int pe = 0; pe < npes; pe++) shmem_int_p(&cells[me], me + 1, pe);
    shmem_barrier_all();
    CHECK_ROUTE(before, EVERY_PE, 1);
    for (int pe = 0; pe < npes; pe++) CHECK_EQ(cells[pe], pe + 1);
}

static bool job_has_printed(const char *text) {
    char line[1024];
    bool found = false;
    FILE *output = fopen(getenv("TEST_OUTPUT"), "r");
    CHECK(output);
    while (fgets(line, sizeof line, output)) found |= strstr(line, text) != NULL;
    fclose(output);
    return found;
}

void play(const char *scene) {
    traffic();
    if (strcmp(scene, "traffic") == 0) return;
    if (strcmp(scene, "credentials") == 0) {
        printf("PE %d: %s %s %s\n", me, getenv("SLINGSHOT_VNIS"), getenv("SLINGSHOT_SVC_IDS"),
               getenv("SLINGSHOT_DEVICES"));
        return;
    }
    printf("PE %d left this in its buffer\n", me);
    shmem_barrier_all();
    if (strncmp(scene, "exit", 4) == 0 && me == npes - 1) shmem_global_exit(atoi(scene + 4));
    if (strcmp(scene, "long_wait") == 0 && me == 0) {
        while (!job_has_printed("shmem_long_wait_until")) nap(20000);
        shmem_global_exit(0);
    }
    shmem_long_wait_until(&never, SHMEM_CMP_NE, 0);
    FAIL("a wait that nothing satisfies returned");
}
