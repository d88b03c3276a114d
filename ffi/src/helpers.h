/*
 * The hand-written part of the C layer: what runs when the library loads, and the macros with which
 * the generated functions call the Rust entry points. Only the generated api.c includes it.
 */
#ifndef SYMHEAP_HELPERS_H
#define SYMHEAP_HELPERS_H

#include <string.h>
#include <sys/utsname.h>
#include <time.h>

/* Here the names that a program may take are ordinary functions. */
#define SYMHEAP_YIELDS_(returns, name, parameters, arguments) returns name parameters;
#include <pshmem.h>
#include <shmemx.h>
#include <symheap/binding.h>

#include "entry.h"

_Static_assert(sizeof(Id) == sizeof(shmemx_uniqueid_t), "an Id is a shmemx_uniqueid_t");
_Static_assert(sizeof(Handle) == sizeof(shmem_team_t), "a Handle is a team, a context or a space");

/*
 * _Fork runs no fork handlers, so oshcc links with --wrap=_Fork to give the child its own static data.
 * The shared library itself is linked without that option, so __real__Fork is null there.
 */
__attribute__((weak)) int __real__Fork(void), _Fork(void);
int __wrap__Fork(void) { return symheap_wrap_fork(__real__Fork ? __real__Fork : _Fork); }

/* glibc's lock on its list of thread stacks. Only a static glibc lets us see it. */
extern int _dl_stack_cache_lock __attribute__((weak, visibility("hidden")));

static void observe(void);

static void load(void)
{
    symheap_offer_observing(observe);
    symheap_load(__real__Fork != NULL, &_dl_stack_cache_lock);
}

/* This priority runs `load` before the program's constructors, which may install fork handlers. */
__attribute__((used, section(".init_array.00100"))) static void (*const run_load)(void) = load;

/*
 * The bounds of this file's code, by which a profile tells it from the program's. The compiler
 * emits this before any function, and the assembler puts subsection 1 after them all.
 */
__asm__(".pushsection .text\nsymheap_api_start:\n.subsection 1\nsymheap_api_end:\n.popsection");
extern const char symheap_api_start[] __attribute__((visibility("hidden")));
extern const char symheap_api_end[] __attribute__((visibility("hidden")));

static inline bool enter(Routine routine, size_t returns_to, const size_t *frame, size_t bytes)
{
    /* After a tail call, the API's function has no frame left. */
    const bool in_api =
        returns_to > (size_t)symheap_api_start && returns_to < (size_t)symheap_api_end;
    return symheap_enter(routine, returns_to, in_api ? frame : NULL, bytes);
}

static inline void leave(const bool *has_entered)
{
    if (*has_entered)
        symheap_leave();
}

/* Records the call until the end of the block. */
#define OBSERVE(bytes)                                              \
    __attribute__((cleanup(leave), unused)) const bool has_entered = \
        enter(routine, CALLER, __builtin_frame_address(0), bytes)

static inline size_t size_of_members(Routine routine, Members members)
{
    return members.set ? members.set->size : symheap_team_facts(routine, members.team).size;
}

/* The macros below use a generated function's `routine` and `ctx`, and its parameters. */

/* The entry points take handles, and addresses in symmetric memory, as integers. */
#define HANDLE(handle) ((Handle)(handle))
#define ADDRESS(pointer) ((size_t)(pointer))

/* A local buffer. The specification has the caller keep it valid for as long as the call needs it. */
#define INPUT(pointer, bytes) ((Input){.address = pointer, .len = bytes})
#define OUTPUT(pointer, bytes) ((Output){.address = pointer, .len = bytes})

/* The address of the program's call, with which a hang report says where a block was allocated. */
#define CALLER ADDRESS(__builtin_return_address(0))

static inline size_t checked_bytes(Routine routine, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        symheap_overflow(routine, count, size);
    return bytes;
}
#define BYTES(count, size) checked_bytes(routine, (size_t)(count), size)

#define NOT_NULL(pointer) ((pointer) ? (pointer) : (symheap_null(routine, #pointer), (pointer)))

/* A value of 4 or 8 bytes as an atomic's operand, whatever its type. */
static inline uint64_t bits_of(const void *value, size_t width)
{
    uint32_t narrow;
    uint64_t wide;
    if (width == sizeof narrow) {
        memcpy(&narrow, value, sizeof narrow);
        return narrow;
    }
    memcpy(&wide, value, sizeof wide);
    return wide;
}
#define BITS(value) bits_of(&(value), sizeof(value))

#define ATOMIC(word, amo, operand, comparand, old, mode)                                      \
    symheap_atomic(routine, HANDLE(ctx), ADDRESS(word), operand, OUTPUT(old, sizeof *(word)), \
                   pe, comparand, AMO_##amo, MODE_##mode)

#define SIGNAL(word) ((Signal){.address = ADDRESS(word), .value = signal, .op = sig_op})
#define WHEN ((When){.counter = ADDRESS(counter), .threshold = threshold})
#define SHAPE(bytes, bsize, nblocks, dst, sst) \
    ((Shape){.width = bytes, .block = bsize, .count = nblocks, .dest_stride = dst, .source_stride = sst})

#define IS_SIGNED(T) ((T)-1 < (T)1)
#define CONDITION(T, ivars, nelems, status, cmp, cmp_values, is_vector)                        \
    (&(CCondition){.words = ADDRESS(ivars), .count = nelems, .mask = status,                   \
                   .values = cmp_values, .compare = cmp, .width = sizeof(T),                   \
                   .is_signed = IS_SIGNED(T), .vector = is_vector})

#define TEAM(handle) ((Members){.team = HANDLE(handle)})
#define ACTIVE_SET                                                                                \
    ((Members){.set = &(ActiveSet){.start = PE_start, .log_stride = logPE_stride, .size = PE_size, \
                                   .sync = ADDRESS(pSync)}})

#define NUM_CONTEXTS(config, mask) \
    ((mask) & SHMEM_TEAM_NUM_CONTEXTS ? NOT_NULL(config)->num_contexts : 0)

/* Defines the reductions of a real type that Rust lacks, as prefix_MAX and so on. */
#define REAL_REDUCTION(T, name, expression)                       \
    static void name(void *into, const void *other, size_t bytes) \
    {                                                             \
        for (size_t at = 0; at < bytes; at += sizeof(T)) {        \
            T a, b;                                               \
            memcpy(&a, (char *)into + at, sizeof a);              \
            memcpy(&b, (const char *)other + at, sizeof b);       \
            a = expression;                                       \
            memcpy((char *)into + at, &a, sizeof a);              \
        }                                                         \
    }
#define REAL_REDUCTIONS(T, prefix)                           \
    REAL_REDUCTION(T, prefix##_MAX, b > a || a != a ? b : a) \
    REAL_REDUCTION(T, prefix##_MIN, b < a || a != a ? b : a) \
    REAL_REDUCTION(T, prefix##_SUM, a + b)                   \
    REAL_REDUCTION(T, prefix##_PRODUCT, a * b)

REAL_REDUCTIONS(long double, long_double)
#define long_double_AND NULL
#define long_double_OR NULL
#define long_double_XOR NULL

#define ELEMENT(T, op)                                                                           \
    ((Element){.combine = _Generic((T)0, long double: long_double_##op, default: NULL),          \
               .class_ = _Generic((T)0, float: 'f', double: 'f', float _Complex: 'c',            \
                                  double _Complex: 'c', default: __real__(T)-1 < 1 ? 'i' : 'u'), \
               .width = sizeof(T), .reduction = REDUCTION_##op})

#endif
