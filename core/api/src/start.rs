//! The ways to start the library.

use std::ffi::CStr;
use std::{fmt, io};

use symheap_job::{Bootstrap, ID_BYTES};
use symheap_process::{self as process, Options};

use crate::context::Context;
use crate::error::{Result, as_int, named};
use crate::exit;
use crate::shmem::Shmem;

fn start(name: &'static CStr, bootstrap: Bootstrap) -> Result<Shmem> {
    let options = Options { statics: false, multithreaded: true, implicit_finalize: false };
    symheap_device::install_vendors();
    exit::install_handler();
    named(name, |routine| process::init(routine, options, bootstrap))
        .map(|pe| Shmem(Context::new(pe, None)))
}

/// Starts the library. Every PE must call it. Under no launcher the job is this process alone.
pub fn init() -> Result<Shmem> {
    start(c"init", Bootstrap::Launcher)
}

/// Starts the library as PE `pe` of the `n_pes` processes that call this with the same ID. No
/// launcher is involved.
///
/// ```
/// let bytes = symheap::UniqueId::new()?.to_bytes(); // In one process, which sends them to all.
/// let shmem = symheap::init_with_id(&symheap::UniqueId::from_bytes(bytes), 0, 1)?;
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
pub fn init_with_id(id: &UniqueId, pe: usize, n_pes: usize) -> Result<Shmem> {
    let (pe, npes) = (as_int(pe).into(), as_int(n_pes).into());
    start(c"init_with_id", Bootstrap::Id { id: &id.0, pe, npes })
}

/// Starts the library as PE `pe` of `n_pes`, through the program's own all-gather.
///
/// `all_gather(mine, all)` must fill `all` with every PE's `mine`, in the order of the PEs. It is
/// called on this thread, before this returns.
pub fn init_with_all_gather(
    pe: usize,
    n_pes: usize,
    mut all_gather: impl FnMut(&[u8], &mut [u8]) -> io::Result<()>,
) -> Result<Shmem> {
    let (pe, npes) = (as_int(pe).into(), as_int(n_pes).into());
    start(c"init_with_all_gather", Bootstrap::AllGather { all_gather: &mut all_gather, pe, npes })
}

/// What the processes of one job find each other by. Whoever has it can join that job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId([u8; ID_BYTES]);

impl UniqueId {
    /// The size of its bytes.
    pub const BYTES: usize = ID_BYTES;

    /// Makes an ID for one job. This process need not be a PE, but must run until the job starts.
    pub fn new() -> Result<Self> {
        named(c"UniqueId::new", |_| symheap_job::new_id()).map(Self)
    }

    /// The bytes to send to the other processes.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        self.0
    }

    /// The ID that has these bytes. [`init_with_id`] checks them.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(bytes)
    }
}

/// Leaves the bytes out, since they are a secret.
impl fmt::Debug for UniqueId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("UniqueId").finish_non_exhaustive()
    }
}
