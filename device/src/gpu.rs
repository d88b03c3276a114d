//! Attaching a GPU that holds a heap.

use std::sync::Arc;

use symheap::raw::{Error, GpuMemory, GpuParts, Pe, Result, Routine};
use symheap_proxy::gpu::{Copier, Inbox, STAGING_BYTES};

use crate::kernels::Kernels;
use crate::runtime::Runtime;

/// Opens the GPU heap and attaches the GPU's kernels. It is collective, and if `open` fails on any
/// PE, all get that error. The PE has no GPU yet.
pub fn attach<B: Runtime + GpuMemory + Copier>(
    pe: &Pe,
    routine: Routine,
    open: impl FnOnce() -> Result<B>,
) -> Result<()> {
    let opened = open().map(Arc::new).and_then(|backend| {
        let staging = backend.allocate_shared(STAGING_BYTES)?;
        let inbox = backend.allocate_shared(size_of::<Inbox>())?.cast();
        Ok((backend, staging, inbox))
    });
    let kept = opened.as_ref().ok().map(|(backend, _, inbox)| (backend.clone(), *inbox));
    let parts = opened.map(|(backend, staging, inbox)| GpuParts {
        memory: backend.clone(),
        copier: backend,
        staging,
        inbox,
    });
    // SAFETY: the back end has just made the two allocations, and frees them only when dropped.
    unsafe { pe.open_gpu(routine, parts) }?;
    let (backend, inbox) = kept.expect("the heap opened, so the back end did");
    Kernels::attach(pe, backend, Some(inbox))?;
    // A peer's atomic needs this PE's service kernel, which needs the state.
    pe.barrier_all(routine)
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
