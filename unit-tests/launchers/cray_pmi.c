/*
 * Stands in for Cray's PMI library, which is not public. Like that one it needs no PMI_FD, goes by
 * PALS's variables, has room for few values, and has PMI_Get_rank in place of PMI2_Job_GetRank.
 * Its store is files in PALS_SPOOL_DIR, so it serves one machine.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pmi2.h"

/* Users report that the real default is 21 to 30. */
enum { MOST_VALUES = 20, FAILURE = 14 };

static int rank, size, inits, fences, values;

static const char *file(const char *name, int first, int second) {
    static _Thread_local char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%d.%d", getenv("PALS_SPOOL_DIR"), name, first, second);
    return path;
}

static int save(const char *path, const char *text) {
    FILE *out = fopen(path, "wx");
    return out && fputs(text, out) >= 0 && fclose(out) == 0 ? 0 : FAILURE;
}

static int meet(void) {
    int status = save(file("fence", ++fences, rank), "");
    for (int other = 0; other < size && status == 0; other++)
        while (access(file("fence", fences, other), F_OK) != 0) {
            if (access(file("abort", 0, 0), F_OK) == 0) _exit(1);
            usleep(1000);
        }
    return status;
}

int PMI_Get_rank(int *out) { return *out = rank, inits ? 0 : FAILURE; }

int PMI_Get_size(int *out) { return *out = size, inits ? 0 : FAILURE; }

int PMI2_Initialized(void) { return inits > 0; }

int PMI2_Init(int *spawned, int *size_out, int *rank_out, int *application) {
    if (!getenv("PALS_SPOOL_DIR") || (fences && !inits)) return FAILURE;
    *rank_out = rank = atoi(getenv("PALS_RANKID"));
    *size_out = size = atoi(getenv("TEST_PES"));
    *spawned = *application = 0;
    return inits++ ? 0 : meet();
}

int PMI2_Finalize(void) { return !inits ? FAILURE : --inits ? 0 : meet(); }

int PMI2_Abort(int everyone, const char *message) {
    save(file("abort", 0, 0), message);
    exit(everyone);
}

int PMI2_Job_GetId(char *id, int room) { return snprintf(id, room, "job") < room ? 0 : FAILURE; }

int PMI2_KVS_Put(const char *key, const char *value) {
    return !inits || ++values > MOST_VALUES ? FAILURE : save(file(key, 0, 0), value);
}

int PMI2_KVS_Fence(void) { return inits ? meet() : FAILURE; }

int PMI2_KVS_Get(const char *id, int writer, const char *key, char *value, int room, int *length) {
    FILE *in = inits && strcmp(id, "job") == 0 && writer < size ? fopen(file(key, 0, 0), "r") : NULL;
    if (!in) return FAILURE;
    *length = fread(value, 1, room - 1, in);
    value[*length] = 0;
    return fclose(in);
}
