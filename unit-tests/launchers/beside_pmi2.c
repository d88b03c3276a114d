/*
 * beside_pmi2 STEP...: uses the PMI library as an MPI would, and takes the steps in order. After each
 * it uses whichever library is running. A step that is not listed here is a scene.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../harness.h"
#include "pmi2.h"
#include "scenes.h"

static int rank = -1, size;

static void pass_a_value_around(int step) {
    char id[256], key[32], value[1024];
    int length, previous = (rank + size - 1) % size;
    snprintf(key, sizeof key, "step%d-%d", step, rank);
    CHECK_EQ(PMI2_KVS_Put(key, key), 0);
    CHECK_EQ(PMI2_KVS_Fence(), 0);
    snprintf(key, sizeof key, "step%d-%d", step, previous);
    CHECK_EQ(PMI2_Job_GetId(id, sizeof id), 0);
    CHECK_EQ(PMI2_KVS_Get(id, previous, key, value, sizeof value, &length), 0);
    CHECK_EQ(strcmp(value, key), 0);
}

int main(int argc, char **argv) {
    bool has_pmi = false, has_shmem = false;
    for (int at = 1, unused; at < argc; at++) {
        if (strcmp(argv[at], "PMI2_Init") == 0) {
            CHECK_EQ(PMI2_Init(&unused, &size, &rank, &unused), 0);
            CHECK_EQ(size, atoi(getenv("TEST_PES")));
            has_pmi = true;
        } else if (strcmp(argv[at], "PMI2_Finalize") == 0) {
            CHECK_EQ(PMI2_Finalize(), 0);
            has_pmi = false;
        } else if (strcmp(argv[at], "shmem_init") == 0) {
            start();
            CHECK(PMI2_Initialized()); /* So symheap went through this library. */
            has_shmem = true;
        } else if (strcmp(argv[at], "shmem_finalize") == 0) {
            shmem_finalize();
            has_shmem = false;
        } else if (strcmp(argv[at], "early_call") == 0) {
            if (rank == 1) shmem_barrier_all();
            continue;
        } else {
            play(argv[at]);
        }
        if (has_shmem) traffic();
        if (has_pmi) pass_a_value_around(at);
        if (has_shmem && has_pmi) CHECK_EQ(me, rank);
    }
    if (me == 0) puts("passed");
    return 0;
}
