/* Each collective, against its definition. */
#include "cases.h"

static int element(int pe, size_t i) { return (int)((i * 7 + pe * 13 + round_number) % 5 + 1); }

enum { BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS, SUM, MAX, XOR, IN_PLACE, INSCAN, EXSCAN };

/* Each collective once, with `count` ints from each member. */
static void collectives_on(shmem_team_t team, int *dest, int *source, size_t count) {
    const size_t size = shmem_team_n_pes(team), rank = shmem_team_my_pe(team);
    const size_t span = 2 * size * count;
    int *expected = malloc(span * sizeof(int));
    for (int call = BROADCAST; call <= EXSCAN; call++) {
        round_number += 1;
        for (size_t i = 0; i < span; i++) expected[i] = element(rank, i);
        store(source, expected, span * sizeof(int));
        clear(dest, span * sizeof(int));
        if (call != IN_PLACE) memset(expected, 0, span * sizeof(int));
        shmem_team_sync(team);

        if (call == BROADCAST) shmem_broadcast(team, dest, source, count, size - 1);
        if (call == COLLECT) shmem_collect(team, dest, source, count - rank % 2);
        if (call == FCOLLECT) shmem_fcollect(team, dest, source, count);
        if (call == ALLTOALL) shmem_alltoall(team, dest, source, count);
        if (call == ALLTOALLS) shmem_alltoalls(team, dest, source, 2, 1, count % 256);
        if (call == SUM) shmem_sum_reduce(team, dest, source, count);
        if (call == MAX) shmem_max_reduce(team, dest, source, count);
        if (call == XOR) shmem_int32_xor_reduce(team, dest, source, count);
        if (call == IN_PLACE) shmem_prod_reduce(team, source, source, count);
        if (call == INSCAN) shmem_sum_inscan(team, dest, source, count);
        if (call == EXSCAN) shmem_sum_exscan(team, dest, source, count);

        for (size_t from = 0, end = 0, few = count % 256; from < size; from++) {
            for (size_t i = 0; i < count; i++) {
                const int value = element(from, i);
                if (call == BROADCAST) expected[i] = value;
                if (call == FCOLLECT || (call == COLLECT && i < count - from % 2))
                    expected[end++] = value;
                if (call == ALLTOALL) expected[end++] = element(from, rank * count + i);
                if (call == ALLTOALLS && i < few)
                    expected[2 * end++] = element(from, rank * few + i);
                if (call == MAX && value > expected[i]) expected[i] = value;
                if (call == XOR) expected[i] ^= value;
                if (call == IN_PLACE && from != rank) expected[i] *= value;
                if (call == SUM || (call == INSCAN && from <= rank) ||
                    (call == EXSCAN && from < rank))
                    expected[i] += value;
            }
        }
        const int *result = load(call == IN_PLACE ? source : dest, span * sizeof(int));
        if (memcmp(result, expected, span * sizeof(int)) != 0)
            FAIL("collective %d of %zu elements is wrong", call, count);
        shmem_team_sync(team);
    }
    free(expected);
}

void collectives(void) {
    EACH(to, HEAPS) EACH(from, HEAPS) {
        if (to == HOST_HEAP && from == HOST_HEAP) continue;
        collectives_on(SHMEM_TEAM_WORLD, target(to), local(from), 3);
        collectives_on(SHMEM_TEAM_WORLD, target(to), local(from), 9001);
    }
    const unsigned resume = round_number;
    shmem_team_t evens;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 2, (npes + 1) / 2, NULL, 0, &evens);
    if (evens != SHMEM_TEAM_INVALID) collectives_on(evens, target(GPU_HEAP), local(GPU_HEAP), 700);
    shmem_team_destroy(evens);
    round_number = resume;
}
