//! Modules that the program loads through the driver, which no constructor registers.

use std::ffi::c_void;

use symheap_core::{Error, Pe, Result};

use super::driver::call;
use super::embedded::STATE;
use super::{attached, state};
use crate::state::State;

#[derive(Clone, Copy)]
pub enum Loaded {
    Module(*mut c_void),
    Library(*mut c_void),
}

/// Gives a module the state, or detaches it. Finalize cannot do that, as the module may be gone.
///
/// # Safety
/// The handle is a live `CUmodule` of the attached context, or a live `CUlibrary`.
pub unsafe fn point(pe: &Pe, loaded: Loaded, at_state: bool) -> Result<()> {
    let cuda = attached(pe).ok_or_else(|| {
        Error::Device("CUDA is not attached, so no module has been initialized".into())
    })?;
    cuda.context.enter(|| {
        let (mut address, mut bytes, name) = (0, 0, STATE.as_ptr());
        // SAFETY: by the contract, and the pointers are to locals.
        let found = unsafe {
            match loaded {
                Loaded::Module(handle) => {
                    call!(cuModuleGetGlobal_v2(&mut address, &mut bytes, handle.cast(), name))
                }
                Loaded::Library(handle) => {
                    call!(cuLibraryGetGlobal(&mut address, &mut bytes, handle.cast(), name))
                }
            }
        };
        found.map_err(|failure| {
            Error::Device(format!(
                "{failure}; build the module from sources that include this library's nvshmem.h"
            ))
        })?;
        if bytes != size_of::<State>() {
            return Err(Error::Device(
                "the module was built with another version's headers; rebuild it with this \
                 library's oshc++"
                    .into(),
            ));
        }
        let state = State { attached: at_state.into(), ..*state(pe) };
        // SAFETY: the address is that of the module's state.
        unsafe { cuda.install(address as usize, &state) }
    })
}
