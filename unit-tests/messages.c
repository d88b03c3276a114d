/* messages HOW: where the library's warnings and errors go, with and without a log callback. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"

static void print(int level, const char *message, void *context) {
    printf("%s got level %d: %s\n", (const char *)context, level, message);
    fflush(stdout);
}

static void block(int level, const char *message, void *context) {
    (void)level, (void)message, (void)context;
    for (;;) pause();
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    const char *how = argv[1];
    if (strcmp(how, "plain") != 0) shmemx_set_log_callback(print, "the callback");
    if (strcmp(how, "removed") == 0) shmemx_set_log_callback(NULL, NULL);
    if (strcmp(how, "blocked") == 0) shmemx_set_log_callback(block, NULL);
    start();
    CHECK(shmem_malloc((size_t)1 << 50) == NULL); /* A warning. */
    shmem_barrier_all();
    if (strcmp(how, "exit") == 0) {
        if (me == 0) return 1;
        for (;;) pause();
    }
    if (me == npes - 1) shmem_long_p(NULL, 0, 0); /* An error. */
    shmem_barrier_all();
    FAIL("a put to NULL returned");
}
