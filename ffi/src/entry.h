/*
 * The Rust entry points that the C API calls. Generated from their definitions by
 * `SYMHEAP_REGENERATE=1 cargo test -p symheap-generate --test entry_header`; do not edit.
 */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

#define ID_BYTES 124

enum Reduction
#if __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // __STDC_VERSION__ >= 202311L
 {
  REDUCTION_AND,
  REDUCTION_OR,
  REDUCTION_XOR,
  REDUCTION_MAX,
  REDUCTION_MIN,
  REDUCTION_SUM,
  REDUCTION_PRODUCT,
};
#if __STDC_VERSION__ >= 202311L
typedef enum Reduction Reduction;
#else
typedef uint8_t Reduction;
#endif // __STDC_VERSION__ >= 202311L

typedef enum {
  PREFIX_INCLUSIVE,
  PREFIX_EXCLUSIVE,
} Prefix;

typedef enum {
  MODE_BLOCKING,
  MODE_NON_BLOCKING,
} Mode;

enum Amo
#if __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // __STDC_VERSION__ >= 202311L
 {
  AMO_LOAD = 0,
  AMO_SWAP = 1,
  AMO_COMPARE_SWAP = 2,
  AMO_ADD = 3,
  AMO_AND = 4,
  AMO_OR = 5,
  AMO_XOR = 6,
};
#if __STDC_VERSION__ >= 202311L
typedef enum Amo Amo;
#else
typedef uint8_t Amo;
#endif // __STDC_VERSION__ >= 202311L

typedef const char *Routine;

typedef size_t Handle;

typedef struct {
  int32_t start;
  int32_t log_stride;
  int32_t size;
  size_t sync;
} ActiveSet;

typedef struct {
  Handle team;
  const ActiveSet *set;
} Members;

typedef struct {
  const void *address;
  size_t len;
} Input;

typedef struct {
  size_t width;
  size_t block;
  size_t count;
  ptrdiff_t dest_stride;
  ptrdiff_t source_stride;
} Shape;

typedef void (*Combine)(void*, const void*, size_t);

typedef struct {
  Combine combine;
  uint8_t class_;
  uint8_t width;
  Reduction reduction;
} Element;

typedef void (*LogCallback)(int, const char*, void*);

typedef struct {
  size_t address;
  uint64_t value;
  int32_t op;
} Signal;
#define Signal_SET 0
#define Signal_ADD 1

typedef struct {
  void *address;
  size_t len;
} Output;

typedef struct {
  uint64_t writes;
  uint64_t reads;
} Tally;

typedef struct {
  Tally issued;
  Tally completed;
} Counters;

typedef uint8_t Id[ID_BYTES];

typedef int (*AllGather)(const void*, void*, size_t, void*);

typedef struct {
  uint64_t _0[4];
} CStats;

typedef uint64_t (*ThreadId)(void);

typedef struct {
  int rank;
  int size;
  int num_contexts;
} Facts;

typedef struct {
  size_t counter;
  uint64_t threshold;
} When;

typedef struct {
  size_t words;
  size_t count;
  const int32_t *mask;
  const void *values;
  int32_t compare;
  uint8_t width;
  bool is_signed;
  bool vector;
} CCondition;

void symheap_sync(Routine routine, Members members, bool quiet_first);

void symheap_broadcast(Routine routine, Members members, size_t dest, Input source, int root);

void symheap_collect(Routine routine, Members members, size_t dest, Input source);

void symheap_fcollect(Routine routine, Members members, size_t dest, Input source);

void symheap_alltoall(Routine routine, Members members, size_t dest, const void *source, Shape shape);

void symheap_reduce(Routine routine, Members members, size_t dest, Input source, Element element);

void symheap_scan(Routine routine, Members members, size_t dest, size_t source, size_t len, Element element, Prefix prefix);

int symheap_allocate_words(Routine routine, size_t caller, void **block, int words, bool aborts);

int symheap_resize_words(Routine routine, size_t caller, void **block, int words, bool aborts);

int symheap_free_words(Routine routine, size_t block, bool aborts);

void symheap_set_packed_lock(Routine routine, size_t lock);

bool symheap_try_packed_lock(Routine routine, size_t lock);

void symheap_clear_packed_lock(Routine routine, size_t lock);

void symheap_set_log_callback(LogCallback callback, void *context);

void *symheap_allocate(Routine routine, size_t caller, size_t count, size_t size, size_t alignment, bool zeroed);

void *symheap_allocate_with_hints(Routine routine, size_t caller, size_t size, long hints);

void *symheap_reallocate(Routine routine, size_t caller, void *block, size_t size);

bool symheap_is_same_program(uint32_t target);

bool symheap_is_symmetric(Routine routine, const void *address, uint32_t target);

void *symheap_pointer(Routine routine, Handle team, const void *address, int rank);

void symheap_offer_observing(void (*observe)(void));

bool symheap_enter(Routine routine, size_t returns_to, const size_t *frame, size_t bytes);

void symheap_leave(void);

void symheap_pcontrol(int level);

void symheap_put_signal(Routine routine, Handle context, size_t dest, Input source, int pe, Signal signal, Mode mode);

void symheap_put_strided(Routine routine, Handle context, size_t dest, const void *source, Shape shape, int pe);

void symheap_get_strided(Routine routine, Handle context, void *dest, size_t source, Shape shape, int pe);

void symheap_atomic(Routine routine, Handle context, size_t word, uint64_t operand, Output old, int pe, uint64_t comparand, Amo amo, Mode mode);

void symheap_fence(Routine routine, Handle handle);

void symheap_quiet(Routine routine, Handle handle);

void symheap_quiet_pes(Routine routine, Handle handle, const int *pes, size_t count);

void symheap_session(Routine routine, Handle handle);

void symheap_put(Routine routine, Handle context, size_t dest, Input source, int pe);

void symheap_get(Routine routine, Handle context, Output dest, size_t source, int pe);

void symheap_put_nbi(Routine routine, Handle context, size_t dest, Input source, int pe);

void symheap_get_nbi(Routine routine, Handle context, Output dest, size_t source, int pe);

void symheap_heap_create(Routine routine, size_t base, size_t size, int device);

Counters symheap_counters(Routine routine, Handle handle);

uint64_t symheap_served(Routine routine);

void symheap_load(bool wraps_fork, const int32_t *stacks_lock);

int symheap_wrap_fork(int (*real)(void));

int symheap_init(Routine routine, int level, bool implicit_finalize);

void symheap_get_id(Routine routine, Id *id);

int symheap_init_with_id(Routine routine, int level, const Id *id, int pe, int npes);

int symheap_init_with_all_gather(Routine routine, int level, AllGather function, void *context, int pe, int npes);

void symheap_finalize(Routine routine);

void symheap_global_exit(int status) __attribute__((noreturn));

bool symheap_is_initialized(void);

int symheap_thread_level(void);

int symheap_my_pe(Routine routine);

int symheap_n_pes(Routine routine);

CStats symheap_stats(Routine routine);

void symheap_overflow(Routine routine, size_t count, size_t size) __attribute__((noreturn));

void symheap_null(Routine routine, Routine what) __attribute__((noreturn));

Handle symheap_space_create(Routine routine, Handle parent, size_t bytes, int kind);

void *symheap_space_allocate(Routine routine, size_t caller, Handle handle, size_t size);

void symheap_space_free(Routine routine, Handle handle, size_t block);

void symheap_space_destroy(Routine routine, Handle handle);

void symheap_set_thread_ids(ThreadId function);

Facts symheap_team_facts(Routine routine, Handle handle);

int symheap_team_translate(Routine routine, Handle from, int rank, Handle to);

int symheap_split_strided(Routine routine, Handle parent, int start, int stride, int size, int contexts, Handle *new_);

int symheap_split_2d(Routine routine, Handle parent, int width, int row_contexts, Handle *row, int column_contexts, Handle *column);

void symheap_team_destroy(Routine routine, Handle handle);

Handle symheap_context_create(Routine routine, Handle handle, bool is_private);

void symheap_context_destroy(Routine routine, Handle handle);

Handle symheap_context_team(Routine routine, Handle handle);

void symheap_get_signal(Routine routine, Output dest, size_t source, int pe, Signal signal);

int symheap_put_signal_when(Routine routine, When when, size_t dest, Input source, int pe, Signal signal);

int symheap_get_signal_when(Routine routine, When when, Output dest, size_t source, int pe, Signal signal);

int symheap_atomic_when(Routine routine, When when, size_t word, Amo amo, uint64_t operand, int pe);

size_t symheap_cancel_when(Routine routine, When when);

uint64_t symheap_wait_all(Routine routine, const CCondition *condition);

bool symheap_test_all(Routine routine, const CCondition *condition);

size_t symheap_find_any(Routine routine, const CCondition *condition, bool wait);

size_t symheap_find_some(Routine routine, const CCondition *condition, size_t *indices, bool wait);

uint64_t symheap_signal_fetch(Routine routine, size_t signal);

void symheap_set_lock(Routine routine, size_t lock);

bool symheap_try_lock(Routine routine, size_t lock);

void symheap_clear_lock(Routine routine, size_t lock);

#pragma GCC visibility pop
