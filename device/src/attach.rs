//! Lets one thread at a time attach a platform, and attaches CUDA when a program asks for GPU
//! memory without having attached any.

use std::ptr::NonNull;

use parking_lot::Mutex;
use symheap_base::{Result, Routine};
use symheap_proxy::Side;
use symheap_proxy::stack::with_stack;
use symheap_runtime::Pe;

use crate::abi::check_abi;
use crate::kernels::Kernels;
use crate::state::State;
use crate::{cuda, names};

/// Host threads attach at their first call, so many may try at once.
static ATTACHING: Mutex<()> = Mutex::new(());

/// Runs `attach_cuda`, `attach_hip` or their like, under the lock and on a large stack. Each
/// returns the address of its platform's state as kernels see it, and may be called again. `abi` is
/// the headers' `ABI_VERSION`.
pub fn attaching<T>(abi: u32, attach: impl FnOnce() -> Result<T>) -> Result<T> {
    check_abi(abi)?;
    let _attaching = ATTACHING.lock();
    with_stack(attach)
}

/// The first call is collective. A later one gives the state to the modules loaded since.
pub fn attach_cuda(pe: &Pe, routine: Routine) -> Result<NonNull<State>> {
    cuda::attach(pe, routine)?;
    Ok(Kernels::with_heap(pe).expect("CUDA has attached").state())
}

/// The heap that suits the program's kernels. With no platform attached, this attaches CUDA, which
/// is collective.
pub fn kernels_heap(pe: &Pe, routine: Routine) -> Result<Side> {
    let _attaching = ATTACHING.lock();
    if pe.platforms.iter().next().is_none() {
        names::note_attach(routine);
        with_stack(|| cuda::attach(pe, routine))?;
    }
    Ok(if pe.transport.has_gpu() { Side::Gpu } else { Side::Host })
}
