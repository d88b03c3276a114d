//! Every error that a call can return. Each message gives the bad value and then the remedy.
//! `message::report` adds the PE and the routine.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A result that fits in registers, for collectives. A `Result` is as large as an `Error` even when
/// it is `Ok`, and copying that from one future to the next takes a third of a barrier's time.
pub type SmallResult<T> = Result<T, Box<Error>>;

/// Why a call was refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the library is not initialized; call shmem_init first")]
    NotInitialized,

    #[error("the library has been finalized; make this call before shmem_finalize")]
    Finalized,

    #[error("a kernel ended the job with status {0}")]
    GlobalExit(i32),

    #[error("this process is a forked child, not a PE; make the call in the parent")]
    Forked,

    #[error("PE {pe} is out of range; use a PE from 0 to {}", .npes - 1)]
    NoSuchPe { pe: i64, npes: u32 },

    #[error(
        "address {address:#x} is not symmetric; use memory from shmem_malloc that is not yet \
         freed, or a global or static variable of the executable (not const, to be written)"
    )]
    NotSymmetric { address: usize },

    #[error(
        "{len} bytes at {address:#x} run past the end of {space}, which has {room} bytes from \
         there; pass a smaller count, or allocate more"
    )]
    PastTheEnd { address: usize, len: usize, space: &'static str, room: usize },

    #[error("address {address:#x} is misaligned for a word of {width} bytes; align it to {width}")]
    Misaligned { address: usize, width: usize },

    #[error("{count} elements of {size} bytes overflow size_t; check for a negative count")]
    Overflow { count: usize, size: usize },

    #[error("{what} is a null pointer; pass the address of valid memory")]
    Null { what: &'static str },

    #[error("{what} is in GPU memory, where a host call cannot use it; keep it in host memory")]
    OnGpu { what: &'static str },

    #[error("{0} is not a comparison; use SHMEM_CMP_EQ, _NE, _GT, _GE, _LT or _LE")]
    Comparison(i32),

    #[error("{0} is not a signal operation; use SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD")]
    SignalOp(i32),

    #[error("alignment {0} is not a power of two; pass one that is, such as 64")]
    Alignment(usize),

    #[error("alignment {alignment} is over the limit of {most}; ask for less")]
    OverAligned { alignment: usize, most: usize },

    #[error(
        "{address:#x} is not a live block of the symmetric heap; pass what shmem_malloc \
         returned, and free it only once"
    )]
    NotABlock { address: usize },

    #[error(
        "cannot allocate {asked} bytes aligned to {alignment}: {free} of the heap's {capacity} \
         bytes are free; ask for less, or raise SHMEM_SYMMETRIC_SIZE if the machine has the memory"
    )]
    OutOfMemory { asked: u128, alignment: usize, free: usize, capacity: usize },

    #[error(
        "cannot allocate {asked} bytes: blocks would lack {needed} bytes of memory in a cgroup of \
         {pes} PEs that has {room} left of its limit of {limit} ({file}); ask for less, or give the \
         job more memory"
    )]
    MemoryLimit { asked: usize, needed: usize, pes: usize, room: usize, limit: usize, file: String },

    #[error(
        "cannot map {bytes} bytes for each of the node's {pes} PEs: {cause}; ask for less, raise \
         ulimit -v (or ulimit -l, after mlockall), or lower SYMHEAP_PES_PER_NODE"
    )]
    CannotMap { bytes: usize, pes: usize, cause: io::Error },

    #[error(
        "the program's {bytes} bytes of static data must fit in a memory file, which ulimit -f \
         forbids; raise that, or move the large arrays to shmem_malloc"
    )]
    StaticsTooLarge { bytes: usize },

    #[error(
        "mismatch: this PE is in {ours}, and PE {pe} is in {theirs}; every PE of a team must \
         make the same collective calls, in the same order"
    )]
    Mismatch { ours: String, pe: u32, theirs: String },

    #[error(
        "mismatch in an earlier call: this PE was in {ours}, and PE {pe} was in {theirs}; every PE \
         of a team must make the same collective calls, in the same order"
    )]
    EarlierMismatch { ours: String, pe: u32, theirs: String },

    #[error(
        "mismatch: PE {sender} sends {sent} bytes to PE {receiver}, which expects {expected}; give \
         both sides the same size"
    )]
    MessageSize { sender: u32, sent: usize, receiver: u32, expected: usize },

    #[error(
        "{what} has timed out, waiting for {awaited}; check that it makes the call, or give a \
         longer timeout"
    )]
    TimedOut { what: String, awaited: String },

    #[error(
        "start {start}, logPE_stride {log_stride} and size {size} are not an active set that \
         holds this PE, among {npes}; call it only on the set's members"
    )]
    ActiveSet { start: i32, log_stride: i32, size: i32, npes: u32 },

    #[error(
        "{arguments} do not split a team of {size} PEs; name each PE at most once, and only members"
    )]
    Split { arguments: String, size: u32 },

    #[error("PE {pe} is in {limit} teams, which is the limit; destroy some")]
    TooManyTeams { pe: u32, limit: usize },

    #[error(
        "this PE already holds the lock at {address:#x}, or it did not start as 0; \
         zero it on every PE, and clear it before setting it again"
    )]
    LockHeld { address: usize },

    #[error("this PE does not hold the lock at {address:#x}; set it first")]
    LockNotHeld { address: usize },

    #[error(
        "the team's members have no index free among the {limit} that a PE has for spaces, which is the limit; destroy some"
    )]
    TooManySpaces { limit: usize },

    #[error(
        "a space of {bytes} bytes is over the limit of {limit}; ask for less, or raise SHMEM_SYMMETRIC_SIZE if the machine has the memory"
    )]
    SpaceTooLarge { bytes: usize, limit: usize },

    #[error(
        "cannot allocate {asked} bytes: {free} of the space's {capacity} bytes are free, perhaps in pieces; ask for less, or create a larger space"
    )]
    SpaceFull { asked: usize, free: usize, capacity: usize },

    #[error(
        "{address:#x} is not a live block of this space; pass what shmemx_space_malloc returned for it, and free it only once"
    )]
    NotInSpace { address: usize },

    #[error(
        "address {address:#x} is in a space that has been destroyed; finish with a space before shmemx_space_destroy"
    )]
    Destroyed { address: usize },

    #[error(
        "PE {pe} is outside the team of the space that holds {address:#x}; name only its members, by their numbers in the context's team"
    )]
    Outsider { pe: u32, address: usize },

    #[error(
        "address {address:#x} is static data, and PE {pe} runs a different executable; between executables use memory from shmem_malloc"
    )]
    OtherProgram { pe: u32, address: usize },

    #[error("{limit} triggers are armed, which is the limit; let some fire, or cancel some")]
    TooManyTriggers { limit: u64 },

    #[error("the counter cannot be used: {0}")]
    Counter(Box<Error>),

    #[error("a predefined team cannot be destroyed; destroy only what a split made")]
    PredefinedTeam,

    #[error("the destination's length is {dest}, but must be {needed}; slice it to fit")]
    Length { dest: usize, needed: usize },

    /// An argument that the call does not take, with the remedy.
    #[error("{0}")]
    Argument(String),

    #[error("{name}={value:?} is invalid; set it to {accepted}")]
    Setting { name: &'static str, value: String, accepted: String },

    /// The job could not be formed.
    #[error("{0}")]
    Launch(String),

    /// The network could not be opened, or has failed.
    #[error("{0}")]
    Network(String),

    /// One member's part of a collective failed, and so it fails on all.
    #[error("on PE {pe}, {cause}")]
    Refused { pe: u32, cause: String },

    /// A GPU or its driver could not be used.
    #[error("{0}")]
    Device(String),

    #[error("cannot {action}: {cause}; check the process's limits (ulimit -a)")]
    System { action: &'static str, cause: io::Error },
}

/// What sort of error it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call refused an argument, and did nothing.
    InvalidInput,
    /// Memory, teams, spaces or triggers ran out. Every PE in the call gets this, and the job can
    /// go on.
    Exhausted,
    /// PEs disagreed in a collective. The job cannot go on, and every later collective fails too.
    Mismatch,
    /// The settings, the launcher, the network, the GPU or the system failed. If that is for lack
    /// of a GPU, every PE in the call gets this, and the job can go on.
    Environment,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            OutOfMemory { .. }
            | OverAligned { .. }
            | TooManyTeams { .. }
            | TooManySpaces { .. }
            | SpaceFull { .. }
            | TooManyTriggers { .. }
            | Refused { .. } => ErrorKind::Exhausted,
            CannotMap { .. } | StaticsTooLarge { .. } => ErrorKind::Environment,
            Mismatch { .. } | EarlierMismatch { .. } | MessageSize { .. } => ErrorKind::Mismatch,
            Setting { .. }
            | Launch(_)
            | Network(_)
            | Device(_)
            | System { .. }
            | TimedOut { .. } => ErrorKind::Environment,
            _ => ErrorKind::InvalidInput,
        }
    }

    /// For `map_err` after a system call. `action` completes "cannot ...".
    pub fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }

    pub fn cannot_map(bytes: usize, pes: usize, cause: nix::Error) -> Self {
        Self::CannotMap { bytes, pes, cause: cause.into() }
    }

    pub fn network(cause: impl fmt::Display) -> Self {
        Self::Network(cause.to_string())
    }
}

impl From<Box<Self>> for Error {
    fn from(error: Box<Self>) -> Self {
        *error
    }
}

/// The bytes in `count` elements.
#[inline(always)]
pub fn bytes(count: usize, size: usize) -> Result<usize> {
    match count.checked_mul(size) {
        Some(bytes) => Ok(bytes),
        None => Err(Error::Overflow { count, size }),
    }
}
