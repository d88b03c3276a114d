//! Attaches a GPU that holds a heap, which the CUDA and Level Zero back ends both do.
//!
//! Beyond what `kernels` gives every platform, such a GPU has the heap, an inbox that `service`
//! launches kernels for, and a `reducer`.

use std::sync::Arc;

use symheap_base::{Error, Result, Routine};
use symheap_memory::GpuMemory;
use symheap_runtime::collective::barrier_all;
use symheap_runtime::{GpuParts, Pe};

use crate::kernels::Kernels;
use crate::reducer::{self, FoldBackend};
use crate::runtime::Runtime;
use crate::service::{self, ServiceBackend};
use crate::state::InboxAccess;

/// When a waiting kernel checks the inbox, as `InboxAccess::first_check` and `check_mask`. If other
/// PEs' signals come through the inbox, it checks at every poll after the first few microseconds.
const EAGER: (u32, u32) = (16, 0);
/// If only the host's calls come through the inbox, a check mostly delays a neighbour's signal.
const LAZY: (u32, u32) = (64, 15);

/// A GPU that can tell the hang monitor when it has nothing running or queued.
pub trait IdleCheck {
    /// Gives `Platforms::add_gpu` a function that waits for all of the GPU's work, if the driver
    /// has one.
    fn register_idle_check(&self, pe: &Pe);
}

/// Opens the GPU heap and attaches the GPU's kernels. It is collective, and if `open` fails on any
/// PE, all get that error. The PE has no GPU yet.
pub fn attach<B: Runtime + GpuMemory + ServiceBackend + FoldBackend + IdleCheck>(
    pe: &Pe,
    routine: Routine,
    open: impl FnOnce() -> Result<B>,
) -> Result<()> {
    let mut kept = None;
    // Loading kernels and allocating may wait for those that the program has launched.
    let parts = pe.call(routine).in_driver(|| {
        let backend = Arc::new(open()?);
        let reducer = reducer::open(&backend)?;
        let (resources, inbox) = service::open(&backend)?;
        kept = Some((backend.clone(), inbox));
        Ok(GpuParts { memory: backend, reducer, resources })
    });
    pe.heaps.open_gpu(pe.call(routine), &pe.reductions, parts)?;
    let (backend, inbox) = kept.expect("the heap opened, so the back end did");
    backend.register_idle_check(pe);
    let is_direct =
        pe.teams.shared().size() == pe.transport.npes() && backend.has_neighbour_atomics();
    let (first_check, check_mask) = if is_direct { LAZY } else { EAGER };
    Kernels::attach(pe, backend, Some(InboxAccess { first_check, check_mask, ..inbox }))?;
    // No PE may go on to address a GPU heap that is not yet open.
    barrier_all(pe.call(routine), pe.teams.world())
}

/// Refuses a created space that is larger than its GPU could ever allocate.
pub fn check_space_size(bytes: usize, limit: usize) -> Result<()> {
    (bytes <= limit).then_some(()).ok_or_else(|| {
        Error::Device(format!(
            "a space of {bytes} bytes, with its padding, is over this GPU's limit of {limit}; ask \
             for less"
        ))
    })
}
