//! The layout of all that kernels read to find everything else: the `State`, the tables of spaces,
//! teams and contexts, the kernels' own counters, and the records that they write for the hang
//! monitor.
//!
//! The headers' `layout.hpp` is generated from this file, with its comments.

use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use symheap_proxy::descriptor::SpaceId;
use symheap_proxy::gpu::Inbox;
use symheap_proxy::ring::{CELL_COUNT, RING_COUNT, Rings};

/// Headers and library must agree on this. Raise it with any change to a layout in the generated
/// header, or to the entry points and kernels that the headers name.
pub const ABI_VERSION: u32 = 9;
/// How many of the library's own spaces a kernel can address.
pub const SPACE_COUNT: usize = 3;
/// The lowest index of a created space. Its index is its id modulo `INDEX_COUNT`.
pub const FIRST_CREATED: usize = SPACE_COUNT + 1;
pub const INDEX_COUNT: usize = 256;
/// One of the library's spaces that is not all pinned on every PE of the node has two more entries.
/// That at its index plus `OWN_ONLY` is for what is pinned only in this PE's own copy, and that at
/// its index plus `UNPINNED` is for the rest.
pub const OWN_ONLY: usize = INDEX_COUNT;
pub const UNPINNED: usize = OWN_ONLY + SPACE_COUNT;
pub const ENTRY_COUNT: usize = UNPINNED + SPACE_COUNT;
/// The length of `SpaceTable::pinned`.
pub const PIECE_COUNT: usize = 64;
/// Set in `Space::size` while direct operations are counted. It shares that word so that one load
/// gives a call both.
pub const COUNTED: u64 = 0x8000_0000_0000_0000;
/// Set in `Space::size` by a kernel that polls, and cleared by the next call that does anything
/// else there. So while it stays set, kernels have only polled.
#[allow(dead_code, reason = "only the headers use it")]
pub const ONLY_POLLED: u64 = 0x4000_0000_0000_0000;
/// An address is in slot `(address / SLOT_BYTES) as u32 % DIRECTORY_SLOTS` of the directory. The
/// count is prime, since spaces tend to lie a power of two apart.
pub const DIRECTORY_SLOTS: usize = 4093;
pub const SLOT_BYTES: usize = 2097152;
/// The unit in which `SpaceTable::extents` gives starts and lengths.
pub const EXTENT_BYTES: usize = 4096;
/// The team with handle `h` is at index `(h - 1) % TEAM_COUNT`.
pub const TEAM_COUNT: usize = 2048;
/// The context with handle `h`, unless it is the default one, is at index `h % CONTEXT_COUNT`.
pub const CONTEXT_COUNT: usize = 16384;
/// Each team has an *area* on each member, for its kernels' collectives. Area `a` is this many
/// bytes, from offset `a * AREA_BYTES` of `State::areas`. It is all zeros when its team is made.
pub const AREA_BYTES: usize = 4096;
/// Each of the first this many areas also has a *scratch*, where its team's data can land.
pub const SCRATCH_COUNT: usize = 15;
/// Area `a`'s scratch is at offset `SCRATCH_OFFSET + a * SCRATCH_BYTES` of `State::areas`.
pub const SCRATCH_OFFSET: usize = TEAM_COUNT * AREA_BYTES;
/// The words in a set of notices, one for each member. A larger team sends none.
pub const NOTICE_COUNT: usize = 256;
/// A half holds 256 KiB, and the gaps that line each member's data up with the arrays.
pub const SCRATCH_HALF_BYTES: usize = 262144 + 16 * NOTICE_COUNT;
/// A scratch has two sets of notices, which are zeros when its team is made, and then two halves.
pub const SCRATCH_BYTES: usize = 2 * (8 * NOTICE_COUNT + SCRATCH_HALF_BYTES);
/// How many long waits kernels can record at once.
pub const WAIT_COUNT: usize = 32;
/// How many samples of polls the log keeps.
pub const POLL_COUNT: usize = 256;
/// On a platform with no clock, blocks count their polls in this many counters.
pub const POLL_COUNTERS: usize = 64;
/// The threads in a block of the service kernel.
pub const SERVICE_THREADS: u32 = 256;

/// A space as kernels see it. An unused one has size zero. It fills the 32 bytes that a GPU's cache
/// fetches at once.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Space {
    /// Where the program sees this PE's own copy.
    pub base: u64,
    /// The bytes that are valid now, with the flags `COUNTED` and `ONLY_POLLED`. It may change
    /// while kernels run.
    pub size: u64,
    pub id: SpaceId,
    /// Whether a kernel's read-modify-write on this PE's own copy is atomic against all others.
    pub own_atomics: bool,
    /// The same for a neighbour's copy.
    pub neighbour_atomics: bool,
    pub padding: [u32; 3],
}

/// One member of a team.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Member {
    /// Its number in the world.
    pub pe: u32,
    /// The area that it keeps for the team's collectives.
    pub area: u32,
}

/// Which algorithms a team's collectives use. Every member has the same.
/// A team that lacks a scratch on some member, or runs several executables, has all zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// The most bytes that a broadcast sends eagerly.
    pub eager_broadcast: u32,
    /// The same for a reduction or a scan.
    pub eager_reduce: u32,
    /// The same for what one member gets from another in an fcollect, an alltoall or a
    /// reduce-scatter.
    pub eager_each: u32,
    /// 1 if a large collective ends with a notice to each member, and 0 if with an exchange.
    pub ends_with_notices: u32,
}

/// A team that this PE is in.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Team {
    /// Its `shmem_team_t`, or 0 if there is no team here.
    pub handle: u64,
    /// The members, in rank order.
    pub members: *const Member,
    pub size: u32,
    pub rank: u32,
    /// How many nodes its members are on.
    pub nodes: u32,
    /// This PE's own area, which is also the team's index.
    pub area: u32,
    pub tuning: Tuning,
}

/// A context that the host has created.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    /// Its `shmem_ctx_t`, or 0 if there is no context here.
    pub handle: u64,
    /// The index of its team. The context's calls name a PE by its rank there.
    pub team: u32,
    /// Its own ring, or 0 if it uses the shared ones.
    pub ring: u32,
}

/// The record of a kernel's wait that has lasted long, for the hang monitor. Only the holder of its
/// lock in `KernelCounters::wait_locks` writes it.
#[repr(C)]
pub struct Wait {
    /// Odd while the record is valid. It grows by one, with release, when a wait has been written
    /// here and when the wait ends.
    pub sequence: AtomicU32,
    /// A `Routine`.
    pub routine: AtomicU8,
    /// A `SHMEM_CMP_` constant, or 0 in a collective.
    pub compare: AtomicU8,
    /// The bytes in a word, or 0 in a wait for the rest of a group.
    pub width: AtomicU8,
    pub is_signed: AtomicU8,
    /// The first word that is awaited.
    pub address: AtomicU64,
    /// What that word is compared with. In a collective, the team's handle.
    pub value: AtomicU64,
    /// How many words are awaited. In a collective, the PE that is awaited. In a group, its size.
    pub count: AtomicU64,
}

/// A sample of a call that found nothing, or changed nothing. Its fields are as a `Wait`'s.
#[repr(C)]
pub struct Poll {
    pub routine: AtomicU8,
    /// 0 for a fetch, which has no `is_signed`, `value` or `count`.
    pub compare: AtomicU8,
    pub width: AtomicU8,
    pub is_signed: AtomicU8,
    /// The PE whose word was polled, by its number in the world.
    pub pe: AtomicU32,
    pub address: AtomicU64,
    pub value: AtomicU64,
    pub count: AtomicU64,
    /// The value that the poll saw, or a hash of the values if it tested several words.
    pub seen: AtomicU64,
}

/// The log of sampled polls. Only the holder of `KernelCounters::poll_lock` writes the kernels'
/// part. All zeros is the initial state.
#[repr(C)]
pub struct PollLog {
    /// The host adds one to ask whether kernels have done more than poll since their last answer.
    pub question: AtomicU32,
    pub host_padding: [u32; 31],
    /// Twice the latest question that has been answered, plus 1 if kernels have done more than
    /// poll.
    pub answer: AtomicU32,
    /// How many samples have been logged, stored with release. Sample `n` is at index `n %
    /// POLL_COUNT`.
    pub written: AtomicU32,
    pub polls: [Poll; POLL_COUNT],
}

/// The kernels' own end of one ring, on a cache line of its own.
#[repr(C)]
pub struct Producer {
    /// The next ticket to hand out.
    pub tickets: u64,
    /// Tickets below this have a free slot. It caches the ring's `consumed` plus `RING_SLOTS`,
    /// since reading that may cross a bus. It is 0 until the ring is in use.
    pub room: u64,
    /// A cached copy of the ring's `completed`, which may be stale.
    pub completed: u64,
    pub padding: [u64; 13],
}

/// How far kernels have got with the inbox. It is in the GPU's memory, and starts as zeros.
#[repr(C)]
pub struct InboxProgress {
    /// How many orders have been claimed, and how many have taken effect.
    pub next: u32,
    pub done: u32,
    /// A recent copy of the inbox's `published`.
    pub published: u32,
    /// 1 while a waiting kernel checks the inbox.
    pub lock: u32,
    /// 1 if the last check found unclaimed orders.
    pub has_backlog: u32,
    /// How often waiting kernels have left an order to the service kernel since that last ran.
    pub deferrals: u32,
    /// Counts the polls that found nothing.
    pub polls: u32,
}

/// How kernels reach the inbox.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InboxAccess {
    /// Null unless the platform's GPU holds a heap.
    pub shared: *mut Inbox,
    pub progress: *mut InboxProgress,
    /// A wait first checks the inbox after this many polls, and from then on whenever their count
    /// has no bit of `check_mask`.
    pub first_check: u32,
    pub check_mask: u32,
}

// SAFETY: its pointers are only addresses for kernels, to memory that belongs to no one thread.
unsafe impl Send for InboxAccess {}
// SAFETY: as for `Send`.
unsafe impl Sync for InboxAccess {}

impl InboxAccess {
    /// cbindgen:ignore
    pub const NONE: Self =
        Self { shared: ptr::null_mut(), progress: ptr::null_mut(), first_check: 0, check_mask: 0 };
}

/// The service kernel's argument. It needs no state, so it can run in any context.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Service {
    pub inbox: InboxAccess,
    /// One past the last order of its batch.
    pub end: u32,
    pub padding: u32,
}

/// The counters and locks that only kernels write, so they can be in a GPU's memory. They start as
/// zeros.
#[repr(C)]
pub struct KernelCounters {
    pub producers: [Producer; RING_COUNT],
    /// A bit for each ring, set from before its first entry.
    pub rings_in_use: u32,
    /// 1 while a kernel holds the result cell of the same index.
    pub cell_locks: [u32; CELL_COUNT],
    /// 1 while a kernel holds the `Wait` of the same index.
    pub wait_locks: [u32; WAIT_COUNT],
    /// Counts the operations by the direct route while `COUNTED` is set.
    pub direct: AtomicU64,
    /// Counts the calls of the `any` routines, so that each starts its search at a different word.
    pub searches: u32,
    /// 1 for ever, once a kernel has begun to report bad input.
    pub fault_lock: u32,
    /// 1 while a kernel writes to the log of polls.
    pub poll_lock: u32,
    /// That lock's holder keeps here a copy of `PollLog::written`, and the last question answered.
    pub polls_logged: u32,
    pub question_answered: u32,
    /// Each counter is the first word of a cache line's worth.
    pub poll_counts: [[u32; 32]; POLL_COUNTERS],
}

/// All that can change about spaces while kernels run.
#[repr(C)]
pub struct SpaceTable {
    /// The spaces by index: the library's, the teams' areas, the created ones, and then the entries
    /// from `OWN_ONLY` on.
    pub spaces: [Space; ENTRY_COUNT],
    /// 1 for ever, once some of this PE's own symmetric memory may be out of kernels' reach.
    pub is_partial: u64,
    /// The start and the end of each pinned piece of this PE's own copies, and then zeros.
    pub pinned: [[u64; 2]; PIECE_COUNT],
    /// For each index, a created space's start in the low half, truncated, and its length in the
    /// high half, both in `EXTENT_BYTES`; or 0. Being one word, it is safe to read while that space
    /// comes or goes.
    pub extents: [u64; INDEX_COUNT],
    /// For each slot, the range of indices of the created spaces that may be there: the first in
    /// the low 16 bits, and one past the last in the next 16.
    pub directory: [u64; DIRECTORY_SLOTS],
}

/// One platform's view of the PE. It does not change from attach to finalize, so a CUDA module has
/// a copy in constant memory, where a running kernel would see no change.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct State {
    /// 1 from attach to finalize. Nothing else here is valid while it is 0.
    pub attached: u64,
    pub me: u32,
    pub npes: u32,
    pub rings: *mut Rings,
    pub counters: *mut KernelCounters,
    /// `WAIT_COUNT` records, in host memory.
    pub waits: *mut Wait,
    pub inbox: InboxAccess,
    pub teams: *const Team,
    pub contexts: *const Context,
    pub table: *mut SpaceTable,
    /// At `index * npes + pe`: 1 more than the distance from this PE's copy of a space to that
    /// PE's, or 0 if kernels cannot reach that one. Even this PE's own may be out of reach.
    pub distances: *const u64,
    /// The bases of the library's spaces, as in the table.
    pub bases: [u64; SPACE_COUNT],
    /// The base of the teams' areas. Kernels can always reach their own PE's copy.
    pub areas: u64,
    /// The log is in host memory.
    pub polls: *mut PollLog,
}

// SAFETY: as for `InboxAccess`.
unsafe impl Send for State {}
// SAFETY: as for `InboxAccess`.
unsafe impl Sync for State {}
