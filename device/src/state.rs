//! What a kernel reads to find everything else. The device headers' copy is generated from it.

use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64};

use symheap_proxy::descriptor::SpaceId;
use symheap_proxy::gpu::Inbox;
use symheap_proxy::ring::{CELL_COUNT, RING_COUNT, Rings};

/// Headers and library must agree on this. Raise it with any change to the generated header.
pub const ABI_VERSION: u32 = 6;
/// The library's spaces that a kernel can address.
pub const SPACE_COUNT: usize = 3;
/// A created space's index is the low byte of its id, from this up.
pub const FIRST_CREATED: usize = SPACE_COUNT + 1;
pub const INDEX_COUNT: usize = 256;
/// A library's space that is not all pinned on every PE of the node has two more entries, at its
/// index plus these. One is for what is pinned only in this PE's own copy, and one for the rest.
pub const OWN_ONLY: usize = INDEX_COUNT;
pub const UNPINNED: usize = OWN_ONLY + SPACE_COUNT;
pub const ENTRY_COUNT: usize = UNPINNED + SPACE_COUNT;
/// Room for `SpaceTable::pinned`.
pub const PIECE_COUNT: usize = 64;
/// Set in `Space::size` while direct operations are counted. So one load gives a call both.
pub const COUNTED: u64 = 0x8000_0000_0000_0000;
/// Set there by a kernel that polls, and cleared by the next that does anything else.
#[allow(dead_code, reason = "only the headers use it")]
pub const WATCHED: u64 = 0x4000_0000_0000_0000;
/// An address is in slot `(address / SLOT_BYTES) as u32 % DIRECTORY_SLOTS` of the directory. The
/// count is prime, since spaces tend to lie a power of two apart.
pub const DIRECTORY_SLOTS: usize = 4093;
pub const SLOT_BYTES: usize = 2097152;
/// The unit of an extent.
pub const EXTENT_BYTES: usize = 4096;
/// The team with handle `h` is at index `(h - 1) % TEAM_COUNT`.
pub const TEAM_COUNT: usize = 2048;
/// The context with handle `h`, unless it is the default one, is at index `h % CONTEXT_COUNT`.
pub const CONTEXT_COUNT: usize = 16384;
/// Area `a` is this many bytes, from offset `a * AREA_BYTES` of `State::areas`. It is all zeros
/// when its team is made.
pub const AREA_BYTES: usize = 4096;
/// Lasting waits that can be on show at once.
pub const WAIT_COUNT: usize = 32;
/// The samples of polls that the log keeps.
pub const POLL_COUNT: usize = 256;
/// Blocks spread over these to count their polls, where they have no clock.
pub const POLL_COUNTERS: usize = 64;
/// The threads in a block of the service kernel.
pub const SERVICE_THREADS: u32 = 256;

/// A space as kernels see it. An unused one has size zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Space {
    /// Where the program sees this PE's own copy.
    pub base: u64,
    /// Bytes that are valid now, `COUNTED` and `WATCHED`. It may change while kernels run.
    pub size: u64,
    pub id: SpaceId,
    /// Whether a kernel's read-modify-write on this PE's own copy is atomic against all others.
    pub own_atomics: bool,
    /// Likewise on a neighbour's.
    pub neighbour_atomics: bool,
    pub padding: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Member {
    /// Its number in the world.
    pub pe: u32,
    /// The area that it keeps for the team's collectives.
    pub area: u32,
}

/// A team that this PE is in. Its index is also this PE's own area.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Team {
    /// Its `shmem_team_t`, or 0 if there is no team here.
    pub handle: u64,
    /// By rank.
    pub members: *const Member,
    pub size: u32,
    pub rank: u32,
    /// How many nodes its members are on.
    pub nodes: u32,
    pub padding: u32,
}

/// A context that the host has created.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    /// Its `shmem_ctx_t`, or 0 if there is no context here.
    pub handle: u64,
    /// The index of its team, whose ranks it takes for PEs.
    pub team: u32,
    /// Its own ring, or 0 if it uses the shared ones.
    pub ring: u32,
}

/// A kernel's wait that has lasted, on show for the host's reports. Only the holder of its lock
/// writes it.
#[repr(C)]
pub struct Wait {
    /// Grows by one, with release, when a wait has been written here and when it ends.
    pub turn: AtomicU32,
    /// A `Routine`.
    pub routine: u8,
    /// A `SHMEM_CMP_` constant, or 0 in a collective.
    pub compare: u8,
    /// The bytes in a word, or 0 in a wait for the rest of a group.
    pub width: u8,
    pub is_signed: u8,
    /// The first word that is awaited.
    pub address: u64,
    /// What that word is compared with. In a collective, the team's handle.
    pub value: u64,
    /// How many words are watched. In a collective, the PE that is awaited. In a group, its size.
    pub count: u64,
}

/// A sample of a call that found nothing, or changed nothing. Its fields are as a `Wait`'s.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Poll {
    pub routine: u8,
    /// 0 for a fetch, which has no `is_signed`, `value` or `count`.
    pub compare: u8,
    pub width: u8,
    pub is_signed: u8,
    /// Whose word it is, in the world.
    pub pe: u32,
    pub address: u64,
    pub value: u64,
    pub count: u64,
    /// The word, or a hash of the words.
    pub seen: u64,
}

/// Only the holder of `poll_lock` writes the kernels' part. All zeros is the initial state.
#[repr(C)]
pub struct PollLog {
    /// By the host: it grows to ask whether kernels have done more than poll since the last answer.
    pub question: AtomicU32,
    pub host_padding: [u32; 31],
    /// Twice the latest question that has been answered, plus 1 if they have.
    pub answer: AtomicU32,
    /// The samples so far, with release. Sample `n` is at index `n % POLL_COUNT`.
    pub written: AtomicU32,
    pub polls: [Poll; POLL_COUNT],
}

/// The kernels' own end of one ring, on a cache line of its own.
#[repr(C)]
pub struct Producer {
    /// The next ticket to hand out.
    pub tickets: u64,
    /// `RING_SLOTS` more than a value that the ring's `consumed` has had, since reading the real
    /// one may cross a bus. It is 0 until the ring is in use.
    pub room: u64,
    /// A value that the ring's `completed` has had.
    pub completed: u64,
    pub padding: [u64; 13],
}

/// The kernels' own end of the inbox, in the GPU's memory. It starts as zeros.
#[repr(C)]
pub struct InboxWords {
    /// The orders that are claimed, and those that have taken effect.
    pub next: u32,
    pub done: u32,
    /// A value that the inbox's `published` has had lately.
    pub published: u32,
    /// 1 while a waiter looks at the inbox.
    pub lock: u32,
    /// 1 if the last to look found orders unclaimed.
    pub has_backlog: u32,
    /// How often waiters have left an order to the service kernel since that last ran.
    pub looks: u32,
    /// Counts the polls that found nothing.
    pub polls: u32,
}

/// How kernels reach the inbox.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InboxAccess {
    /// Null unless the platform's GPU holds a heap.
    pub shared: *mut Inbox,
    pub words: *mut InboxWords,
    /// A wait first looks after this many polls, and then whenever their count has no bit of the mask.
    pub first_look: u32,
    pub look_mask: u32,
}

impl InboxAccess {
    /// cbindgen:ignore
    pub const NONE: Self =
        Self { shared: ptr::null_mut(), words: ptr::null_mut(), first_look: 0, look_mask: 0 };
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

/// The words that only kernels write, so they can be in a GPU's memory. They start as zeros.
#[repr(C)]
pub struct KernelWords {
    pub producers: [Producer; RING_COUNT],
    /// A bit for each ring, set from before its first entry.
    pub rings_in_use: u32,
    /// 1 while a kernel holds the cell of the same index.
    pub cell_locks: [u32; CELL_COUNT],
    /// Likewise for the waits.
    pub wait_locks: [u32; WAIT_COUNT],
    /// Operations by the direct route while `COUNTED` was set.
    pub direct: AtomicU64,
    /// Counts the searches for any word, so that each starts at a different one.
    pub draws: u32,
    /// 1 for ever, once a kernel has begun to report bad input.
    pub fault_lock: u32,
    /// 1 while a kernel writes to the log of polls.
    pub poll_lock: u32,
    /// The holder's copies of `PollLog::written`, and of the question that was last answered.
    pub polls_logged: u32,
    pub question_answered: u32,
    /// Each counter is the first word of a cache line's worth.
    pub poll_counts: [[u32; 32]; POLL_COUNTERS],
}

/// All that can change about spaces while kernels run.
#[repr(C)]
pub struct SpaceTable {
    /// 1 for ever, once some of this PE's own symmetric memory may be out of kernels' reach.
    pub is_partial: u64,
    /// By index: the library's spaces, the teams' areas, the created spaces, and `OWN_ONLY` on.
    pub spaces: [Space; ENTRY_COUNT],
    /// The start and the end of each pinned piece of this PE's own copies, and then zeros.
    pub pinned: [[u64; 2]; PIECE_COUNT],
    /// By index: a created space's start in the low half, cut to fit, and its length in the high
    /// half; or 0. Being one word, it is safe to read while that space comes or goes.
    pub extents: [u64; INDEX_COUNT],
    /// By slot: the created spaces there have indices from its low 16 bits to below the next 16.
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
    pub words: *mut KernelWords,
    /// `WAIT_COUNT` of them, in host memory.
    pub waits: *mut Wait,
    pub inbox: InboxAccess,
    pub teams: *const Team,
    pub contexts: *const Context,
    pub table: *mut SpaceTable,
    /// At `index * npes + pe`: 1 more than the distance from this PE's copy of a space to that PE's,
    /// or 0 if kernels cannot reach that one. Even this PE's own may be out of reach.
    pub distances: *const u64,
    /// Those of the library's spaces, as in the table.
    pub bases: [u64; SPACE_COUNT],
    /// The base of the teams' areas. Kernels can always reach their own PE's copy.
    pub areas: u64,
    /// In host memory.
    pub polls: *mut PollLog,
}
