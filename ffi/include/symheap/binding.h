/* For bindings to other languages: calls that return their errors, and name the language's lines. */
#ifndef SYMHEAP_BINDING_H
#define SYMHEAP_BINDING_H

#include <stdbool.h>

#include "../shmemx.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What symheap_binding_call returns. */
enum {
    SYMHEAP_BINDING_DONE,
    SYMHEAP_BINDING_INVALID,     /* an argument was refused */
    SYMHEAP_BINDING_EXHAUSTED,   /* memory or teams ran out, on every PE of the call */
    SYMHEAP_BINDING_MISMATCH,    /* PEs disagreed, now or before; the job cannot go on */
    SYMHEAP_BINDING_ENVIRONMENT, /* the launcher, the network, the GPU or the system failed */
    SYMHEAP_BINDING_INTERRUPTED  /* the language's is_interrupted returned true */
};

/*
 * Runs `body`, which may make any of the host's calls. The first that fails does not return or end
 * the job: it unwinds the stack to here, so C++ in between must be neither noexcept nor catch it.
 * Messages name `routine`, which must be a static string.
 *
 * After a mismatch, or an interruption of anything but a wait_until, every later call fails, and
 * the job ends when this process does. An init made this way leaves static data alone.
 */
int symheap_binding_call(const char *routine, void (*body)(void *), void *context);

/* The message of this thread's last call that failed. */
const char *symheap_binding_error(void);

/* The library calls these on the thread of a symheap_binding_call, and they must not unwind. */
typedef struct {
    /* Writes the caller's "file:line" as a string, for hang reports. */
    void (*locate)(char *text, size_t size);
    /* Runs the language's signal handlers while a wait lasts. True ends the wait. */
    bool (*is_interrupted)(void);
} symheap_language_t;

/* A process has one language, so only the first call counts. */
void symheap_binding_set_language(const symheap_language_t *language);

enum {
    SYMHEAP_BINDING_AND,
    SYMHEAP_BINDING_OR,
    SYMHEAP_BINDING_XOR,
    SYMHEAP_BINDING_MAX,
    SYMHEAP_BINDING_MIN,
    SYMHEAP_BINDING_SUM,
    SYMHEAP_BINDING_PROD
};

/*
 * A reduction of elements of `width` bytes. `kind` is 'i', 'u', 'f', 'c' or, for bfloat16, 'b'.
 * A type that lacks the operation is an error.
 */
void symheap_binding_reduce(shmem_team_t team, void *dest, const void *source, size_t count,
                            char kind, size_t width, int operation);

/* A reduction, a broadcast or an fcollect whose dest is no larger touches only the caller's arrays. */
#define SYMHEAP_BINDING_SMALL 496

enum {
    SYMHEAP_BINDING_ALLOCATION,
    SYMHEAP_BINDING_FREE,
    SYMHEAP_BINDING_FINALIZE,
    SYMHEAP_BINDING_BROADCAST,
    SYMHEAP_BINDING_FCOLLECT,
    SYMHEAP_BINDING_ALLTOALL,
    SYMHEAP_BINDING_REDUCTION
};

/*
 * Sets each bit of `bits` that any member has set, so that they can agree on how to make their
 * `next` call, which has a size of `bytes`. A mismatch is reported as one in that call.
 */
void symheap_binding_merge(shmem_team_t team, void *bits, size_t size, int next, size_t bytes);

/* Attaches CUDA, which is collective the first time, and returns the GPU's number. */
int symheap_binding_attach_cuda(void);

/* Waits for this PE's kernels and queued calls. */
void symheap_binding_drain(void);

/* Whether the last finalize leaves symmetric memory as it is, until the next init. */
void symheap_binding_keep_memory(bool keeps);

/* Takes the place of _exit(0), which the other PEs would take for a crash. As after exit(0), this
 * PE serves them until they exit too. It runs no exit handlers, and does not return. */
void symheap_binding_exit(void);

#ifdef __cplusplus
}
#endif

#endif
