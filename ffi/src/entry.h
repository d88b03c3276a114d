/*
 * The Rust entry points, and the helpers through which the generated functions call them.
 * Each declaration mirrors the definition of that name in a neighbouring .rs file.
 */
#ifndef SYMHEAP_ENTRY_H
#define SYMHEAP_ENTRY_H

#include <stdbool.h>
#include <string.h>

#include <pshmem.h>
#include <shmemx.h>

#pragma GCC visibility push(hidden)

typedef const char *routine_t;
typedef enum { BLOCKING, NON_BLOCKING } when_t;
typedef enum { INCLUSIVE, EXCLUSIVE } prefix_t;
enum { LOAD, SWAP, COMPARE_SWAP, ADD, AND, OR, XOR };
enum { REDUCE_and, REDUCE_or, REDUCE_xor, REDUCE_max, REDUCE_min, REDUCE_sum, REDUCE_prod };
typedef void kernel_t(void *into, const void *other, size_t bytes);

typedef struct { uint64_t *address; uint64_t value; int op; } signal_t;
typedef struct { const uint64_t *counter; uint64_t threshold; } trigger_t;
typedef struct { size_t width, block, count; ptrdiff_t dest_stride, source_stride; } shape_t;
typedef struct { int rank, size, num_contexts; } facts_t;
typedef struct { int start, log_stride, size; long *sync; } active_set_t;
typedef struct { shmem_team_t team; const active_set_t *set; } members_t;
typedef struct { kernel_t *kernel; uint8_t class, width, reduction; } element_t;
typedef struct {
    const void *words;
    size_t count;
    const int *mask;
    const void *values;
    int compare;
    uint8_t width;
    bool is_signed, vector;
} watch_t;

/* setup.rs */
void symheap_load(bool wraps_fork, int *stacks_lock);
int symheap_wrap_fork(int real(void));
int symheap_init(routine_t, int level, bool implicit_finalize);
void symheap_get_id(routine_t, shmemx_uniqueid_t *);
int symheap_init_with_id(routine_t, int level, const shmemx_uniqueid_t *, int pe, int npes);
int symheap_init_with_all_gather(routine_t, int level, shmemx_allgather_t, void *context, int pe, int npes);
void symheap_finalize(routine_t);
_Noreturn void symheap_global_exit(int status);
bool symheap_is_initialized(void);
int symheap_thread_level(void);
int symheap_my_pe(routine_t);
int symheap_n_pes(routine_t);
shmemx_stats_t symheap_stats(routine_t);
_Noreturn void symheap_overflow(routine_t, size_t count, size_t size);
_Noreturn void symheap_null(routine_t, const char *what);

/* spaces.rs */
shmemx_space_t symheap_space_create(routine_t, shmem_team_t, size_t bytes, int kind);
void *symheap_space_allocate(routine_t, void *caller, shmemx_space_t, size_t bytes);
void symheap_space_free(routine_t, shmemx_space_t, void *block);
void symheap_space_destroy(routine_t, shmemx_space_t);

/* triggers.rs */
void symheap_get_signal(routine_t, void *dest, const void *source, size_t bytes, int pe, signal_t);
int symheap_put_signal_when(routine_t, trigger_t, void *dest, const void *source, size_t bytes,
                            int pe, signal_t);
int symheap_get_signal_when(routine_t, trigger_t, void *dest, const void *source, size_t bytes,
                            int pe, signal_t);
int symheap_atomic_when(routine_t, trigger_t, uint64_t *word, uint8_t amo, uint64_t operand, int pe);
size_t symheap_cancel_when(routine_t, trigger_t);

/* memory.rs */
/* Hang reports say where a block was allocated. */
#define CALLER __builtin_return_address(0)
void *symheap_allocate(routine_t, void *caller, size_t count, size_t size, size_t alignment, bool zeroed);
void *symheap_allocate_with_hints(routine_t, void *caller, size_t size, long hints);
void *symheap_reallocate(routine_t, void *caller, void *block, size_t size);
bool symheap_is_same_program(int pe);
bool symheap_is_symmetric(routine_t, const void *address, int pe);
void *symheap_pointer(routine_t, shmem_team_t, const void *address, int pe);

/* teams.rs */
facts_t symheap_team_facts(routine_t, shmem_team_t);
int symheap_team_translate(routine_t, shmem_team_t from, int pe, shmem_team_t to);
int symheap_split_strided(routine_t, shmem_team_t, int start, int stride, int size, int contexts,
                          shmem_team_t *team);
int symheap_split_2d(routine_t, shmem_team_t, int width, int row_contexts, shmem_team_t *row,
                     int column_contexts, shmem_team_t *column);
void symheap_team_destroy(routine_t, shmem_team_t);
shmem_ctx_t symheap_context_create(routine_t, shmem_team_t, bool is_private);
void symheap_context_destroy(routine_t, shmem_ctx_t);
shmem_team_t symheap_context_team(routine_t, shmem_ctx_t);

/* rma.rs */
typedef void transfer_t(routine_t, shmem_ctx_t, void *dest, const void *source, size_t len, int pe);
transfer_t symheap_put, symheap_get, symheap_put_nbi, symheap_get_nbi;
typedef void strided_t(routine_t, shmem_ctx_t, void *dest, const void *source, shape_t, int pe);
strided_t symheap_put_strided, symheap_get_strided;
void symheap_put_signal(routine_t, shmem_ctx_t, void *dest, const void *source, size_t len, int pe,
                        signal_t, when_t);
void symheap_atomic(routine_t, shmem_ctx_t, const void *word, uint64_t operand, void *old, int pe,
                    uint64_t comparand, size_t width, uint8_t amo, when_t);
void symheap_fence(routine_t, shmem_ctx_t);
void symheap_quiet(routine_t, shmem_ctx_t);
void symheap_quiet_toward(routine_t, shmem_ctx_t, const int *pes, size_t count);
void symheap_session(routine_t, shmem_ctx_t);

/* waits.rs */
uint64_t symheap_wait_all(routine_t, const watch_t *);
bool symheap_test_all(routine_t, const watch_t *);
size_t symheap_find_any(routine_t, const watch_t *, bool wait);
size_t symheap_find_some(routine_t, const watch_t *, size_t *indices, bool wait);
uint64_t symheap_signal_fetch(routine_t, const uint64_t *signal);
void symheap_set_lock(routine_t, long *lock);
bool symheap_try_lock(routine_t, long *lock);
void symheap_clear_lock(routine_t, long *lock);

/* collectives.rs */
void symheap_sync(routine_t, members_t, bool quiet_first);
void symheap_broadcast(routine_t, members_t, void *dest, const void *source, size_t len, int root);
void symheap_collect(routine_t, members_t, void *dest, const void *source, size_t len);
void symheap_fcollect(routine_t, members_t, void *dest, const void *source, size_t len);
void symheap_alltoall(routine_t, members_t, void *dest, const void *source, shape_t);
void symheap_reduce(routine_t, members_t, void *dest, const void *source, size_t len, element_t);
void symheap_scan(routine_t, members_t, void *dest, const void *source, size_t len, element_t,
                  prefix_t);

#pragma GCC visibility pop

/* oshcc links with --wrap=_Fork. core/src/process/fork/ says why. The shared library is not linked so. */
__attribute__((weak)) int __real__Fork(void), _Fork(void);
int __wrap__Fork(void) { return symheap_wrap_fork(__real__Fork ? __real__Fork : _Fork); }

/* Only a static glibc has it. */
extern int _dl_stack_cache_lock __attribute__((weak, visibility("hidden")));

static void load(void)
{
    symheap_load(__real__Fork != NULL, &_dl_stack_cache_lock);
}

/* A constructor of a priority that is ahead of any of the program's, which may install fork handlers. */
__attribute__((used, section(".init_array.00100"))) static void (*const run_load)(void) = load;

/* The macros below use a generated function's `routine` and `ctx`, and its parameters. */

static inline size_t checked_bytes(routine_t routine, size_t count, size_t size)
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

#define ATOMIC(word, amo, operand, comparand, old, mode) \
    symheap_atomic(routine, ctx, word, operand, old, pe, comparand, sizeof *(word), amo, mode)

#define SIGNAL ((signal_t){sig_addr, signal, sig_op})
#define SHAPE(width, block, count, dst, sst) ((shape_t){width, block, count, dst, sst})

#define IS_SIGNED(T) ((T)-1 < (T)1)
#define WATCH(T, words, count, mask, compare, values, vector) \
    (&(watch_t){words, count, mask, values, compare, sizeof(T), IS_SIGNED(T), vector})

#define TEAM(team) ((members_t){team, NULL})
#define ACTIVE_SET ((members_t){NULL, &(active_set_t){PE_start, logPE_stride, PE_size, pSync}})

#define NUM_CONTEXTS(config, mask) \
    ((mask) & SHMEM_TEAM_NUM_CONTEXTS ? NOT_NULL(config)->num_contexts : 0)

/* Rust has no long double, so its reductions are here. */
#define LONG_DOUBLE_KERNEL(name, expression)                                     \
    static void long_double_##name(void *into, const void *other, size_t bytes)  \
    {                                                                            \
        for (size_t at = 0; at < bytes; at += sizeof(long double)) {             \
            long double a, b;                                                    \
            memcpy(&a, (char *)into + at, sizeof a);                             \
            memcpy(&b, (const char *)other + at, sizeof b);                      \
            a = expression;                                                      \
            memcpy((char *)into + at, &a, sizeof a);                             \
        }                                                                        \
    }
LONG_DOUBLE_KERNEL(max, b > a || a != a ? b : a)
LONG_DOUBLE_KERNEL(min, b < a || a != a ? b : a)
LONG_DOUBLE_KERNEL(sum, a + b)
LONG_DOUBLE_KERNEL(prod, a * b)
#define long_double_and NULL
#define long_double_or NULL
#define long_double_xor NULL

#define ELEMENT(T, op)                                                               \
    ((element_t){_Generic((T)0, long double: long_double_##op, default: NULL),       \
                 _Generic((T)0, float: 'f', double: 'f', float _Complex: 'c',        \
                          double _Complex: 'c', default: __real__(T)-1 < 1 ? 'i' : 'u'), \
                 sizeof(T), REDUCE_##op})

#endif
