/* scenes SCENE [ARGUMENT...]: programs that are broken, or only look it. The cases run them, and
 * find the lines that a report must name by the labels in their comments. */
#include "stage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

char **arguments;
int last;
long flag;

bool is(const char *variant) { return strcmp(arguments[0], variant) == 0; }

bool has_cue(void) { return access("cue", F_OK) == 0; }

void await_cue(void) {
    while (!has_cue()) nap(20000);
}

/* Never inlined or merged, so that every report names this one line. */
__attribute__((noipa)) void *wait_for_flag(void *unused) {
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1); /* [flag] */
    return unused;
}

void set_every_flag(void) {
    for (int pe = 0; pe < npes; pe++) shmem_long_atomic_set(&flag, 1, pe);
}

pthread_t spawn(void *(*body)(void *)) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    /* The library then works on a stack of its own, which its reports must see past. */
    CHECK_EQ(pthread_attr_setstacksize(&small, 128 * KIB), 0);
    CHECK_EQ(pthread_create(&thread, &small, body, NULL), 0);
    return thread;
}

bool fork_a_daemon(void) {
    const pid_t child = fork();
    if (child != 0) return CHECK_EQ(waitpid(child, NULL, 0), child), false;
    if (fork() != 0) _exit(0);
    setsid();
    for (int fd = 0; fd < 1024; fd++) close(fd);
    return true;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    arguments = argv + 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *rank = getenv("PMI_RANK"), *tardy = getenv("TEST_TARDY_PE");
    printf("PE %s is process %d\n", rank ? rank : "0", getpid());
    if (rank && tardy && strcmp(rank, tardy) == 0) await_cue();
    start();
    last = npes - 1;
    printf("PE %d has started\n", me);
    extern const struct scene __start_scenes[], __stop_scenes[];
    for (const struct scene *scene = __start_scenes; scene < __stop_scenes; scene++) {
        if (strcmp(argv[1], scene->name) != 0) continue;
        scene->play();
        return finish();
    }
    FAIL("there is no scene '%s'", argv[1]);
}
