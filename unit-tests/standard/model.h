/* Runs the collectives, on a team or an active set, and compares each with a plain model. */
#pragma once

#include "support.h"

/* An active set if `team` is SHMEM_TEAM_INVALID. */
struct group {
    shmem_team_t team;
    int rank, size;
    int start, log_stride;
};
struct group of_team(shmem_team_t team);

/* Symmetric memory for one thread's batches, of up to `bytes`. Collective over the world. */
struct workspace *new_workspace(size_t bytes);

/* Runs every collective once, in a random order and with no barrier between, on about `bytes`.
 * Each member passes the same seed. */
void check_batch(struct group group, struct workspace *workspace, uint64_t seed, size_t bytes);

/* check_batch at 0 bytes and around each size where an algorithm changes, up to `most`. */
void check_edges(struct group group, struct workspace *workspace, size_t most);

/* A size up to `most`, as likely to be small as large. */
size_t random_size(uint64_t *seed, size_t most);
