/* What the scenes share. */
#pragma once

#include <pthread.h>

#include "../harness.h"

struct scene {
    const char *name;
    void (*play)(void);
};

/* Starts the definition of a scene, which main finds by its name. */
#define SCENE(name)                                                                       \
    static void name(void);                                                               \
    __attribute__((section("scenes"), used)) static struct scene the_##name = {#name, name}; \
    static void name(void)

/* The words after the scene's name. `is` tests the first. */
extern char **arguments;
bool is(const char *variant);

/* The last PE. */
extern int last;

/* The test gives a cue by making a file, which works under any launcher. */
bool has_cue(void);
void await_cue(void);

extern long flag;
void *wait_for_flag(void *unused);
void set_every_flag(void);

pthread_t spawn(void *(*body)(void *));

/* Returns true in a grandchild that has left its parent, its session and its descriptors. */
bool fork_a_daemon(void);
