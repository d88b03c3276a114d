//! Attaching a GPU that holds a heap.

use std::ptr::NonNull;
use std::sync::Arc;

use symheap_core::{Error, GpuMemory, GpuParts, Pe, Result, Routine};
use symheap_proxy::gpu::{Inbox, Resources, STAGING_BYTES};

use crate::kernels::Kernels;
use crate::reducer::{self, FoldBackend};
use crate::runtime::Runtime;
use crate::service::{Backend, Launcher};
use crate::state::{InboxAccess, InboxWords};

/// When a wait looks at the inbox, as `InboxAccess::first_look` and `look_mask`. Where other PEs'
/// signals come that way it looks at every poll, once a few microseconds have gone by. Where only
/// the host's calls do, a look would more often delay a neighbour's signal.
const EAGER: (u32, u32) = (16, 0);
const LAZY: (u32, u32) = (64, 15);

pub trait Watched {
    /// Calls `Pe::watch_gpu`.
    fn show_to_watchdog(&self, pe: &Pe);
}

/// Opens the GPU heap and attaches the GPU's kernels. It is collective, and if `open` fails on any
/// PE, all get that error. The PE has no GPU yet.
pub fn attach<B: Runtime + GpuMemory + Backend + FoldBackend + Watched>(
    pe: &Pe,
    routine: Routine,
    open: impl FnOnce() -> Result<B>,
) -> Result<()> {
    let mut kept = None;
    // Loading kernels and allocating may wait for those that the program has launched.
    let parts = pe.in_driver(routine, || {
        let backend = Arc::new(open()?);
        let reducer = reducer::open(&backend)?;
        let (resources, inbox) = open_inbox(backend.clone())?;
        kept = Some((backend.clone(), inbox));
        Ok(GpuParts { memory: backend, reducer, resources })
    });
    // SAFETY: the back end has just made the two allocations, and frees them only when dropped.
    unsafe { pe.open_gpu(routine, parts) }?;
    let (backend, inbox) = kept.expect("the heap opened, so the back end did");
    backend.show_to_watchdog(pe);
    let is_direct = pe.shared().size() == pe.npes() && backend.has_neighbour_atomics();
    let (first_look, look_mask) = if is_direct { LAZY } else { EAGER };
    Kernels::attach(pe, backend, Some(InboxAccess { first_look, look_mask, ..inbox }))?;
    // No PE may go on to address a GPU heap that is not yet open.
    pe.barrier_all(routine)
}

fn open_inbox<B: Runtime + Backend>(backend: Arc<B>) -> Result<(Resources, InboxAccess)> {
    let staging = backend.allocate_shared(STAGING_BYTES)?;
    let inbox: NonNull<Inbox> = backend.allocate_shared(size_of::<Inbox>())?.cast();
    let words = backend.allocate(size_of::<InboxWords>())? as *mut InboxWords;
    let access = InboxAccess { shared: inbox.as_ptr(), words, ..InboxAccess::NONE };
    let staged = staging.addr().get()..staging.addr().get() + STAGING_BYTES;
    // SAFETY: the back end has zeroed the inbox and its words, and frees them only when dropped.
    let launcher = unsafe { Launcher::start(backend, access, staged) }.map_err(Error::Device)?;
    Ok((Resources { device: Arc::new(launcher), staging, inbox }, access))
}

/// Refuses a created space that is larger than its GPU could ever allocate.
pub fn check_slab(bytes: usize, limit: usize) -> Result<()> {
    (bytes <= limit).then_some(()).ok_or_else(|| {
        Error::Device(format!(
            "a space of {bytes} bytes, with its padding, is over this GPU's limit of {limit}; ask \
             for less"
        ))
    })
}
