// The memory that kernels share with the library. Generated from the Rust definitions by
// `SYMHEAP_REGENERATE=1 cargo test -p symheap-device --test layout_header`; do not edit.

#pragma once

#include <stddef.h>
#include <stdint.h>

namespace symheap {
namespace detail {

// The rings that contexts share. Blocks spread over them, so that one busy block delays few
// others.
constexpr static const size_t SHARED_RINGS = 8;

// The rings after those, each of which belongs to one private context.
constexpr static const size_t PRIVATE_RINGS = 16;

// Rings on one platform.
constexpr static const size_t RING_COUNT = (SHARED_RINGS + PRIVATE_RINGS);

// Slots in one ring.
constexpr static const size_t RING_SLOTS = 512;

// Ticket `t` has byte `t % MARK_COUNT` of the marks.
constexpr static const size_t MARK_COUNT = (2 * RING_SLOTS);

constexpr static const size_t MARKS_PER_WORD = 8;

constexpr static const size_t MARK_WORDS = (MARK_COUNT / MARKS_PER_WORD);

// A flag beside the PE: the entry is long, and has a second half. In a short one, the fields of
// the second half count as zeros.
constexpr static const uint32_t IS_LONG = 2147483648;

// Every entry whose tag is a multiple of this is long. So a stale second half is overwritten
// before its tag comes round again.
constexpr static const uint8_t LONG_LAPS = 128;

// Words of payload in a slot.
constexpr static const size_t PAYLOAD_WORDS = 4;

// Bytes in a slot's bounce buffer, where a kernel puts data that is too long for the payload.
constexpr static const size_t BOUNCE_BYTES = 512;

// A cell is where the proxy delivers a kernel's get or fetch. The shared rings' cells come first.
constexpr static const size_t SHARED_CELLS = 128;

// The cells of each private ring.
constexpr static const size_t PRIVATE_CELLS = 16;

// Cells on one platform.
constexpr static const size_t CELL_COUNT = (SHARED_CELLS + (PRIVATE_RINGS * PRIVATE_CELLS));

// Bytes in one cell.
constexpr static const size_t CELL_BYTES = 4096;

// Words in the arguments of a kernel's collective.
constexpr static const size_t ARGUMENT_WORDS = 4;

// The most orders in a batch.
constexpr static const size_t INBOX_ORDERS = 512;

// The most bytes of an order that a waiting thread takes at once. It leaves a longer order
// to the service kernel, for as long as that kernel may still start.
constexpr static const size_t WAITER_BYTES = 128;

// Headers and library must agree on this. Raise it with any change to a layout in the generated
// header, or to the entry points and kernels that the headers name.
constexpr static const uint32_t ABI_VERSION = 9;

// How many of the library's own spaces a kernel can address.
constexpr static const size_t SPACE_COUNT = 3;

// The lowest index of a created space. Its index is its id modulo `INDEX_COUNT`.
constexpr static const size_t FIRST_CREATED = (SPACE_COUNT + 1);

constexpr static const size_t INDEX_COUNT = 256;

// One of the library's spaces that is not all pinned on every PE of the node has two more entries.
// That at its index plus `OWN_ONLY` is for what is pinned only in this PE's own copy, and that at
// its index plus `UNPINNED` is for the rest.
constexpr static const size_t OWN_ONLY = INDEX_COUNT;

constexpr static const size_t UNPINNED = (OWN_ONLY + SPACE_COUNT);

constexpr static const size_t ENTRY_COUNT = (UNPINNED + SPACE_COUNT);

// The length of `SpaceTable::pinned`.
constexpr static const size_t PIECE_COUNT = 64;

// Set in `Space::size` while direct operations are counted. It shares that word so that one load
// gives a call both.
constexpr static const uint64_t COUNTED = 9223372036854775808ull;

// Set in `Space::size` by a kernel that polls, and cleared by the next call that does anything
// else there. So while it stays set, kernels have only polled.
constexpr static const uint64_t ONLY_POLLED = 4611686018427387904;

// An address is in slot `(address / SLOT_BYTES) as u32 % DIRECTORY_SLOTS` of the directory. The
// count is prime, since spaces tend to lie a power of two apart.
constexpr static const size_t DIRECTORY_SLOTS = 4093;

constexpr static const size_t SLOT_BYTES = 2097152;

// The unit in which `SpaceTable::extents` gives starts and lengths.
constexpr static const size_t EXTENT_BYTES = 4096;

// The team with handle `h` is at index `(h - 1) % TEAM_COUNT`.
constexpr static const size_t TEAM_COUNT = 2048;

// The context with handle `h`, unless it is the default one, is at index `h % CONTEXT_COUNT`.
constexpr static const size_t CONTEXT_COUNT = 16384;

// Each team has an *area* on each member, for its kernels' collectives. Area `a` is this many
// bytes, from offset `a * AREA_BYTES` of `State::areas`. It is all zeros when its team is made.
constexpr static const size_t AREA_BYTES = 4096;

// Each of the first this many areas also has a *scratch*, where its team's data can land.
constexpr static const size_t SCRATCH_COUNT = 15;

// Area `a`'s scratch is at offset `SCRATCH_OFFSET + a * SCRATCH_BYTES` of `State::areas`.
constexpr static const size_t SCRATCH_OFFSET = (TEAM_COUNT * AREA_BYTES);

// The words in a set of notices, one for each member. A larger team sends none.
constexpr static const size_t NOTICE_COUNT = 256;

// A half holds 256 KiB, and the gaps that line each member's data up with the arrays.
constexpr static const size_t SCRATCH_HALF_BYTES = (262144 + (16 * NOTICE_COUNT));

// A scratch has two sets of notices, which are zeros when its team is made, and then two halves.
constexpr static const size_t SCRATCH_BYTES = (2 * ((8 * NOTICE_COUNT) + SCRATCH_HALF_BYTES));

// How many long waits kernels can record at once.
constexpr static const size_t WAIT_COUNT = 32;

// How many samples of polls the log keeps.
constexpr static const size_t POLL_COUNT = 256;

// On a platform with no clock, blocks count their polls in this many counters.
constexpr static const size_t POLL_COUNTERS = 64;

// The threads in a block of the service kernel.
constexpr static const uint32_t SERVICE_THREADS = 256;

// Set in a collective's signature if its exchange carries the call's arguments.
constexpr static const uint64_t HAS_ARGUMENTS = 32768;

// Set in a reduction's signature, beside the type, if each member gets one piece of the result.
constexpr static const uint32_t SCATTERED = 256;

// Set in a team's handle if its low half is a vendor's number that names no team.
constexpr static const uint64_t NUMBERED = 9223372036854775808ull;

// The most members whose arrays one kernel combines.
constexpr static const size_t FOLD_MEMBERS = 1024;

// How much of each array a block combines at a time.
constexpr static const size_t FOLD_TILE_BYTES = 8192;

// The most blocks in a launch. With this many, `FoldScratch` fits in two of a GPU's 2 MiB pages.
constexpr static const size_t FOLD_BLOCKS = 250;

// The threads in each block.
constexpr static const uint32_t FOLD_THREADS = 256;

// A block's room for one running total. The total is offset to line up with the arrays.
constexpr static const size_t FOLD_TOTAL_BYTES = (FOLD_TILE_BYTES + 128);

// What a descriptor asks for.
enum class Op : uint8_t {
  Put = 1,
  Get = 2,
  // An atomic whose old value nobody wants. A signal is one of these.
  Atomic = 3,
  FetchAtomic = 4,
  // Rings only: orders what follows after what came before.
  Fence = 5,
  // Wire only: a part of a two-sided transfer. `space` is its channel, and `offset` says how
  // many of its bytes follow.
  Send = 6,
  // Wire only: asks for the key of the segment at `offset`, to use RMA on it.
  Locate = 7,
  // Wire only: the answer to the request whose number is in `offset`.
  Reply = 8,
  // Rings only: a kernel asks for what only the host can do. See `ring::host_call`.
  HostCall = 9,
  // Rings only: a get into a space, and then a signal on this PE. The signal applies `amo` with
  // the operand `payload[1]`, at offset `payload[2]` of the space in the low half of
  // `payload[3]`.
  GetSignal = 10,
};

// An atomic memory operation on a word of 4 or 8 bytes.
enum class Amo : uint8_t {
  Load = 0,
  Swap = 1,
  CompareSwap = 2,
  Add = 3,
  And = 4,
  Or = 5,
  Xor = 6,
};

// Where the kernel's side of a transfer is. The proxy cannot read a kernel's own memory.
enum class Local : uint8_t {
  // A put's bytes are the payload. Also for entries that have no local side.
  Inline = 0,
  // A put's bytes are in the slot's bounce buffer.
  Bounce = 1,
  // Either direction: space `local_index` of this PE, at offset `payload[0]`. The high
  // half of `payload[3]` holds the high 32 bits of the length.
  Space = 2,
  // A get or a fetching atomic delivers to cell `local_index`, which the kernel holds.
  Cell = 3,
};

enum class OrderKind : uint8_t {
  // Copies `len` bytes from the address `operand` to `dest`.
  Copy = 0,
  // Stores `operand` in each unit of `dest`. For units of 16 bytes, `operand` is 0.
  Fill = 1,
  // Applies `amo` to the word at `dest`, and leaves the old value in `results`.
  Atomic = 2,
};

// The call that a kernel made. Its name in the headers is this one in snake case.
enum class Routine : uint8_t {
  Put,
  PutNbi,
  Get,
  GetNbi,
  P,
  G,
  Iput,
  Iget,
  Ibput,
  Ibget,
  PutSignal,
  PutSignalNbi,
  GetSignalNbi,
  SignalSet,
  SignalAdd,
  SignalFetch,
  SignalWaitUntil,
  AtomicSet,
  AtomicFetch,
  AtomicFetchNbi,
  AtomicSwap,
  AtomicSwapNbi,
  AtomicCompareSwap,
  AtomicCompareSwapNbi,
  AtomicInc,
  AtomicFetchInc,
  AtomicFetchIncNbi,
  AtomicAdd,
  AtomicFetchAdd,
  AtomicFetchAddNbi,
  AtomicAnd,
  AtomicFetchAnd,
  AtomicFetchAndNbi,
  AtomicOr,
  AtomicFetchOr,
  AtomicFetchOrNbi,
  AtomicXor,
  AtomicFetchXor,
  AtomicFetchXorNbi,
  WaitUntil,
  WaitUntilAll,
  WaitUntilAllVector,
  WaitUntilAny,
  WaitUntilAnyVector,
  WaitUntilSome,
  WaitUntilSomeVector,
  Test,
  TestAll,
  TestAllVector,
  TestAny,
  TestAnyVector,
  TestSome,
  TestSomeVector,
  Fence,
  Quiet,
  Ptr,
  TeamPtr,
  TeamMyPe,
  TeamNPes,
  TeamTranslatePe,
  Sync,
  SyncAll,
  Barrier,
  BarrierAll,
  Broadcast,
  Collect,
  Fcollect,
  Alltoall,
  Alltoalls,
  AndReduce,
  OrReduce,
  XorReduce,
  MaxReduce,
  MinReduce,
  SumReduce,
  ProdReduce,
  SumInscan,
  SumExscan,
};

// What was wrong with the call.
enum class Fault : uint8_t {
  // Values: the PE, sign-extended, and the size of the team.
  NoSuchPe,
  // Values: the address and the length of a range that no space holds.
  Range,
  // Values: the address and the width of the word.
  Misaligned,
  // Values: the number of elements and the size of one.
  Overflow,
  // Values: the comparison.
  Comparison,
  // Values: the signal operation.
  SignalOp,
  // Values: the handle.
  NoSuchTeam,
  // Values: the handle.
  NoSuchContext,
  // Values: the address of symmetric memory that the kernel must touch itself, and cannot.
  Unreachable,
  // The local side of a transfer is null.
  NullArray,
  NullIndices,
  NullValues,
  NullFetch,
  // Members of a team made different calls. Values: this PE's signature, and that of the entry's
  // PE. From the low end, a signature has 15 bits of a size, `HAS_ARGUMENTS`, 32 bits for a
  // root, a type or a width, and a `Routine`. The arguments are `dest`, the whole size, and then
  // `source` or the two strides.
  Mismatch,
  // No fault: the kernel ends the job. Values: the status.
  GlobalExit,
  // Values: NVSHMEM's handle.
  NoSuchQueuePair,
  // Values: the elements in a gather's destination tile, and in all of its sources.
  GatheredTile,
  // Values: the threads in the block.
  ShortWarpgroup,
};

// Which result each member gets.
enum class FoldKind : uint8_t {
  Reduction,
  InclusiveScan,
  ExclusiveScan,
};

// Half of a slot. Each word has its lap's tag in the low byte.
struct Half {
  uint64_t words[4];
};

// One cache line, written by kernels. Ticket `t` uses slot `t % RING_SLOTS`. The first half has
// the entry's descriptor, PE and first word of payload, and the second has the rest.
struct Slot {
  Half halves[2];
};

// One ring. The padding gives each side's words cache lines of their own.
struct Ring {
  // Written by the proxy: tickets below this are issued in order, and their slots are free.
  uint64_t consumed;
  // Written by the proxy: tickets below this have taken effect, and their results are delivered.
  uint64_t completed;
  // Written by the proxy, for the hang monitor: the operations so far, less those that fetch one
  // word and so may be polls.
  uint64_t changes;
  uint64_t proxy_padding[13];
  // Written by kernels: it is set to 1 before the ring's first entry.
  uint64_t in_use;
  uint64_t kernel_padding[15];
  // Written by kernels: `t / MARK_COUNT + 1` once ticket `t` is published, for a host's quiet.
  uint64_t marks[MARK_WORDS];
  Slot slots[RING_SLOTS];
  uint8_t bounce[RING_SLOTS][BOUNCE_BYTES];
};

// Names a space on every PE. The low byte is its index and the high byte its generation, so
// that a late descriptor for a destroyed space cannot land in the next one at that index.
using SpaceId = uint16_t;

// An operation and the symmetric bytes that it acts on. Every bit pattern is a valid value,
// because descriptors come from kernels and from the network; readers check the fields.
struct Descriptor {
  // An `Op`.
  uint8_t op;
  // An `Amo`, for the two atomic operations.
  uint8_t amo;
  SpaceId space;
  // Bytes to move, or the width of an atomic's word.
  uint32_t len;
  uint64_t offset;
};

// One request from a kernel. An atomic's operand is `payload[0]`, its comparand `payload[1]`.
struct Entry {
  Descriptor descriptor;
  uint32_t pe;
  // A `Local`.
  uint16_t local;
  uint16_t local_index;
  uint64_t payload[PAYLOAD_WORDS];
};

// The report of the first kernel that is given bad input.
struct Report {
  // 1 once the rest is written. It is stored last, with release.
  uint64_t stamp;
  Entry entry;
  // If members disagree in a collective: this PE's arguments, and the other member's.
  uint64_t arguments[2][ARGUMENT_WORDS];
};

// All that one platform's kernels share with the proxy. Allocate it zeroed and page-aligned.
struct Rings {
  Ring rings[RING_COUNT];
  // Written by the proxy, and read by the kernel that holds the cell once its ticket completes.
  uint8_t cells[CELL_COUNT][CELL_BYTES];
  Report fault;
  uint64_t fault_padding[16];
  // Written by kernels on host threads, before they yield in a wait for a ring's `completed`:
  // the position that they wait for, times `RING_COUNT`, plus the ring. It is only a hint.
  uint64_t awaited;
};

// The kernels' own end of one ring, on a cache line of its own.
struct Producer {
  // The next ticket to hand out.
  uint64_t tickets;
  // Tickets below this have a free slot. It caches the ring's `consumed` plus `RING_SLOTS`,
  // since reading that may cross a bus. It is 0 until the ring is in use.
  uint64_t room;
  // A cached copy of the ring's `completed`, which may be stale.
  uint64_t completed;
  uint64_t padding[13];
};

// The counters and locks that only kernels write, so they can be in a GPU's memory. They start as
// zeros.
struct KernelCounters {
  Producer producers[RING_COUNT];
  // A bit for each ring, set from before its first entry.
  uint32_t rings_in_use;
  // 1 while a kernel holds the result cell of the same index.
  uint32_t cell_locks[CELL_COUNT];
  // 1 while a kernel holds the `Wait` of the same index.
  uint32_t wait_locks[WAIT_COUNT];
  // Counts the operations by the direct route while `COUNTED` is set.
  uint64_t direct;
  // Counts the calls of the `any` routines, so that each starts its search at a different word.
  uint32_t searches;
  // 1 for ever, once a kernel has begun to report bad input.
  uint32_t fault_lock;
  // 1 while a kernel writes to the log of polls.
  uint32_t poll_lock;
  // That lock's holder keeps here a copy of `PollLog::written`, and the last question answered.
  uint32_t polls_logged;
  uint32_t question_answered;
  // Each counter is the first word of a cache line's worth.
  uint32_t poll_counts[POLL_COUNTERS][32];
};

// The record of a kernel's wait that has lasted long, for the hang monitor. Only the holder of its
// lock in `KernelCounters::wait_locks` writes it.
struct Wait {
  // Odd while the record is valid. It grows by one, with release, when a wait has been written
  // here and when the wait ends.
  uint32_t sequence;
  // A `Routine`.
  uint8_t routine;
  // A `SHMEM_CMP_` constant, or 0 in a collective.
  uint8_t compare;
  // The bytes in a word, or 0 in a wait for the rest of a group.
  uint8_t width;
  uint8_t is_signed;
  // The first word that is awaited.
  uint64_t address;
  // What that word is compared with. In a collective, the team's handle.
  uint64_t value;
  // How many words are awaited. In a collective, the PE that is awaited. In a group, its size.
  uint64_t count;
};

// One copy, fill or atomic for the GPU to carry out. Addresses are as the GPU sees them.
struct InboxOrder {
  uint64_t dest;
  // An atomic on 4 bytes uses the low halves of `operand` and `comparand`.
  uint64_t operand;
  uint64_t comparand;
  // The order starts once this many are done. Orders with the same `after` run side by side.
  uint32_t after;
  uint32_t len;
  OrderKind kind;
  // An `Amo`.
  uint8_t amo;
  // The bytes in a unit, which is one access: 1 to 16. The addresses and `len` are multiples of
  // it.
  uint8_t width;
  uint8_t padding[29];
};

// Order `n` and its result are at index `n % INBOX_ORDERS`. All zeros is the initial state.
// Numbers have 32 bits and wrap round, which saves every waiting kernel registers.
struct Inbox {
  // Written by the host, with release: the orders below this are ready for the GPU.
  uint32_t published;
  uint32_t host_padding[31];
  // Written by the GPU, with release: the orders below this have taken effect, with their
  // results.
  uint32_t applied;
  // Written by the GPU: 1 if a waiting kernel finished the last batch, 0 if the service kernel
  // did.
  uint32_t by_waiter;
  uint32_t gpu_padding[30];
  InboxOrder orders[INBOX_ORDERS];
  // Written by the GPU: the old value of each atomic order's word.
  uint64_t results[INBOX_ORDERS];
};

// How far kernels have got with the inbox. It is in the GPU's memory, and starts as zeros.
struct InboxProgress {
  // How many orders have been claimed, and how many have taken effect.
  uint32_t next;
  uint32_t done;
  // A recent copy of the inbox's `published`.
  uint32_t published;
  // 1 while a waiting kernel checks the inbox.
  uint32_t lock;
  // 1 if the last check found unclaimed orders.
  uint32_t has_backlog;
  // How often waiting kernels have left an order to the service kernel since that last ran.
  uint32_t deferrals;
  // Counts the polls that found nothing.
  uint32_t polls;
};

// How kernels reach the inbox.
struct InboxAccess {
  // Null unless the platform's GPU holds a heap.
  Inbox *shared;
  InboxProgress *progress;
  // A wait first checks the inbox after this many polls, and from then on whenever their count
  // has no bit of `check_mask`.
  uint32_t first_check;
  uint32_t check_mask;
};

// One member of a team.
struct Member {
  // Its number in the world.
  uint32_t pe;
  // The area that it keeps for the team's collectives.
  uint32_t area;
};

// Which algorithms a team's collectives use. Every member has the same.
// A team that lacks a scratch on some member, or runs several executables, has all zeros.
struct Tuning {
  // The most bytes that a broadcast sends eagerly.
  uint32_t eager_broadcast;
  // The same for a reduction or a scan.
  uint32_t eager_reduce;
  // The same for what one member gets from another in an fcollect, an alltoall or a
  // reduce-scatter.
  uint32_t eager_each;
  // 1 if a large collective ends with a notice to each member, and 0 if with an exchange.
  uint32_t ends_with_notices;
};

// A team that this PE is in.
struct Team {
  // Its `shmem_team_t`, or 0 if there is no team here.
  uint64_t handle;
  // The members, in rank order.
  const Member *members;
  uint32_t size;
  uint32_t rank;
  // How many nodes its members are on.
  uint32_t nodes;
  // This PE's own area, which is also the team's index.
  uint32_t area;
  Tuning tuning;
};

// A context that the host has created.
struct Context {
  // Its `shmem_ctx_t`, or 0 if there is no context here.
  uint64_t handle;
  // The index of its team. The context's calls name a PE by its rank there.
  uint32_t team;
  // Its own ring, or 0 if it uses the shared ones.
  uint32_t ring;
};

// A space as kernels see it. An unused one has size zero. It fills the 32 bytes that a GPU's cache
// fetches at once.
struct Space {
  // Where the program sees this PE's own copy.
  uint64_t base;
  // The bytes that are valid now, with the flags `COUNTED` and `ONLY_POLLED`. It may change
  // while kernels run.
  uint64_t size;
  SpaceId id;
  // Whether a kernel's read-modify-write on this PE's own copy is atomic against all others.
  bool own_atomics;
  // The same for a neighbour's copy.
  bool neighbour_atomics;
  uint32_t padding[3];
};

// All that can change about spaces while kernels run.
struct SpaceTable {
  // The spaces by index: the library's, the teams' areas, the created ones, and then the entries
  // from `OWN_ONLY` on.
  Space spaces[ENTRY_COUNT];
  // 1 for ever, once some of this PE's own symmetric memory may be out of kernels' reach.
  uint64_t is_partial;
  // The start and the end of each pinned piece of this PE's own copies, and then zeros.
  uint64_t pinned[PIECE_COUNT][2];
  // For each index, a created space's start in the low half, truncated, and its length in the
  // high half, both in `EXTENT_BYTES`; or 0. Being one word, it is safe to read while that space
  // comes or goes.
  uint64_t extents[INDEX_COUNT];
  // For each slot, the range of indices of the created spaces that may be there: the first in
  // the low 16 bits, and one past the last in the next 16.
  uint64_t directory[DIRECTORY_SLOTS];
};

// A sample of a call that found nothing, or changed nothing. Its fields are as a `Wait`'s.
struct Poll {
  uint8_t routine;
  // 0 for a fetch, which has no `is_signed`, `value` or `count`.
  uint8_t compare;
  uint8_t width;
  uint8_t is_signed;
  // The PE whose word was polled, by its number in the world.
  uint32_t pe;
  uint64_t address;
  uint64_t value;
  uint64_t count;
  // The value that the poll saw, or a hash of the values if it tested several words.
  uint64_t seen;
};

// The log of sampled polls. Only the holder of `KernelCounters::poll_lock` writes the kernels'
// part. All zeros is the initial state.
struct PollLog {
  // The host adds one to ask whether kernels have done more than poll since their last answer.
  uint32_t question;
  uint32_t host_padding[31];
  // Twice the latest question that has been answered, plus 1 if kernels have done more than
  // poll.
  uint32_t answer;
  // How many samples have been logged, stored with release. Sample `n` is at index `n %
  // POLL_COUNT`.
  uint32_t written;
  Poll polls[POLL_COUNT];
};

// One platform's view of the PE. It does not change from attach to finalize, so a CUDA module has
// a copy in constant memory, where a running kernel would see no change.
struct State {
  // 1 from attach to finalize. Nothing else here is valid while it is 0.
  uint64_t attached;
  uint32_t me;
  uint32_t npes;
  Rings *rings;
  KernelCounters *counters;
  // `WAIT_COUNT` records, in host memory.
  Wait *waits;
  InboxAccess inbox;
  const Team *teams;
  const Context *contexts;
  SpaceTable *table;
  // At `index * npes + pe`: 1 more than the distance from this PE's copy of a space to that
  // PE's, or 0 if kernels cannot reach that one. Even this PE's own may be out of reach.
  const uint64_t *distances;
  // The bases of the library's spaces, as in the table.
  uint64_t bases[SPACE_COUNT];
  // The base of the teams' areas. Kernels can always reach their own PE's copy.
  uint64_t areas;
  // The log is in host memory.
  PollLog *polls;
};

// The service kernel's argument. It needs no state, so it can run in any context.
struct Service {
  InboxAccess inbox;
  // One past the last order of its batch.
  uint32_t end;
  uint32_t padding;
};

// The addresses of one member's arrays. A member that gets no result has a `dest` of 0.
struct FoldMember {
  uint64_t source;
  uint64_t dest;
};

// How the host and the kernel agree whether a launch acts. It is in host memory, and starts as
// zeros. Launches are numbered by tickets, from 1.
struct FoldControl {
  // Written by the GPU: the latest launch that has begun to run.
  uint64_t arrived;
  // Written by the GPU, with release: the latest launch whose results are all stored.
  uint64_t finished;
  uint64_t gpu_padding[14];
  // Written by the host, with release: twice the latest ticket that it has answered, plus 1 if
  // that launch may act.
  uint64_t answer;
  uint64_t host_padding[15];
  // Written by the host, in rank order.
  FoldMember members[FOLD_MEMBERS];
};

// The kernel's working memory. It is on the GPU, and starts as zeros.
struct FoldScratch {
  // How many tiles blocks have taken, indexed by the ticket's parity. A launch clears the next
  // one's.
  uint64_t taken[2];
  // How many they have finished, indexed in the same way.
  uint64_t finished[2];
  uint64_t padding[12];
  // Two running totals for each block.
  uint8_t totals[FOLD_BLOCKS][2][FOLD_TOTAL_BYTES];
};

// The kernel's argument.
struct FoldLaunch {
  // The address of the `FoldControl`.
  uint64_t control;
  // The address of the `FoldScratch`.
  uint64_t scratch;
  uint64_t ticket;
  // The length of each array.
  uint64_t bytes;
  uint32_t members;
  // A `FoldKind`.
  uint8_t kind;
  // The fields of an `Arithmetic`.
  uint8_t reduction;
  uint8_t number;
  uint8_t width;
};

}  // namespace detail
}  // namespace symheap
