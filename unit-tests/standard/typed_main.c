#include "typed.h"

shmem_team_t reversed;
shmem_ctx_t context = SHMEM_CTX_INVALID;
int to;
static void *block;

void quiet(void) { context == SHMEM_CTX_INVALID ? shmem_quiet() : shmem_ctx_quiet(context); }

void *scratch(void) {
    quiet();
    shmem_barrier_all();
    memset(block, 0, SCRATCH_BYTES);
    shmem_barrier_all();
    return block;
}

int main(void) {
    start();
    block = symmetric(SCRATCH_BYTES);
    reversed = reversed_world();
    to = right;
    RUN(typed_rma);
    RUN(typed_atomics);
    RUN(typed_old_atomics);
    RUN(typed_waits);
    RUN(typed_collectives);

    CHECK_EQ(shmem_team_create_ctx(reversed, 0, &context), 0);
    to = npes - 1 - right;
    run("typed_rma on a context", typed_rma);
    run("typed_atomics on a context", typed_atomics);
    shmem_ctx_destroy(context);
    return finish();
}
