/* The typed_*.c files call every routine of every type. They are built three times: as C with the
 * typed names, and with -DGENERIC as C11 and as C++. */
#pragma once

#include <string.h>

#include "../types.h"
#include "support.h"

#ifdef GENERIC
#define PLAIN(name, routine) shmem_##routine
#define ON_CONTEXT(name, routine) shmem_##routine
#else
#define PLAIN(name, routine) shmem_##name##_##routine
#define ON_CONTEXT(name, routine) shmem_ctx_##name##_##routine
#endif

/* The team of reversed_world(). */
extern shmem_team_t reversed;

/* A context on that team, or SHMEM_CTX_INVALID to test the forms that take none; and its number
 * for the PE `right`. */
extern shmem_ctx_t context;
extern int to;

#define EITHER(plain, on_context, ...) \
    (context == SHMEM_CTX_INVALID ? plain(__VA_ARGS__) : on_context(context, __VA_ARGS__))
#define CALL(name, routine, ...) \
    EITHER(PLAIN(name, routine), ON_CONTEXT(name, routine), __VA_ARGS__)

/* Completes the context's operations. */
void quiet(void);

/* Symmetric memory, zeroed on every PE once all have finished with it. It lasts until the next
 * call. */
enum { SCRATCH_BYTES = 64 << 10 };
void *scratch(void);

void typed_rma(void);
void typed_atomics(void);
void typed_old_atomics(void);
void typed_waits(void);
void typed_collectives(void);
