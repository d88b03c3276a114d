/* refusals CASE: bad input to the extensions, on 3 PEs. CMakeLists.txt has the messages. */
#include <string.h>

#include "../harness.h"

static uint64_t counter, arrived;

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    start();
    shmem_team_t pair;
    shmemx_space_t space = SHMEMX_SPACE_INVALID;
    uint64_t *word = NULL, private = 0;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &pair);
#define IS(name) (strcmp(argv[1], name) == 0)
#define ONE(name) if (IS(name) && me == 1)
    if (me < 2) {
        const int kind = IS("kind") ? 7 : SHMEMX_SPACE_HOST;
        CHECK_EQ(shmemx_space_create(pair, 64 + (IS("sizes") ? me : 0), kind, &space), 0);
        word = shmemx_space_malloc(space, 8);
        if (IS("in_destroy") && me == 1) shmemx_uint64_atomic_add_when(&counter, 3, word, 1, 0);
        ONE("in_free") shmemx_uint64_atomic_add_when(&counter, 3, word, 1, 0);
        if (IS("in_free")) shmemx_space_free(space, word);
        if (IS("stale_source")) shmemx_space_destroy(space);
        if (IS("destroyed") || IS("handle") || IS("in_destroy")) shmemx_space_destroy(space);
    }
    ONE("destroyed") shmem_uint64_p(word, 1, 0);
    ONE("stale_source")
        shmemx_putmem_signal_when(&counter, 1, &arrived, word, 8, &arrived, 1, SHMEM_SIGNAL_SET, 0);
    ONE("handle") shmemx_space_malloc(space, 8);
    ONE("foreign_block") shmemx_space_free(space, &counter);
    ONE("outsider") shmem_uint64_g(word, 2);
    ONE("outsider_signal") shmem_putmem_signal(&counter, &private, 8, word, 1, SHMEM_SIGNAL_SET, 2);
    ONE("outsider_trigger") shmemx_uint64_atomic_add_when(&counter, 1, word, 1, 2);
    ONE("private_counter") shmemx_uint64_atomic_add_when(&private, 1, word, 1, 0);
    ONE("odd_counter") shmemx_uint64_atomic_add_when((uint64_t *)((char *)word + 4), 1, word, 1, 0);
    ONE("private_signal") shmemx_getmem_signal_nbi(word, word, 8, &private, 1, SHMEM_SIGNAL_SET, 0);
    ONE("in_finalize") shmemx_uint64_atomic_add_when(&counter, 3, &arrived, 1, 0);
    ONE("too_many") {
        long armed = 0;
        while (shmemx_uint64_atomic_add_when(&counter, 3, &arrived, 1, 0) == 0) armed++;
        CHECK_EQ(shmemx_cancel_when(&counter, 0), armed);
    }
    if (IS("deadlock")) {
        counter = 1;
        shmemx_uint64_atomic_add_when(&counter, 3, &arrived, 1, right);
        shmem_signal_wait_until(&arrived, SHMEM_CMP_NE, 0);
    }
    return finish();
}
