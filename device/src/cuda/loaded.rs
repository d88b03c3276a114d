//! Modules that the program loads through the driver, which no constructor registers.

use std::ffi::c_void;

use symheap::raw::{Error, Pe, Result};

use super::attached;
use super::driver::call;
use super::embedded::STATE_POINTER;

#[derive(Clone, Copy)]
pub enum Loaded {
    Module(*mut c_void),
    Library(*mut c_void),
}

/// Points a module at the state, or at nothing.
///
/// # Safety
/// The handle is a live `CUmodule` of the attached context, or a live `CUlibrary`.
pub unsafe fn point(pe: &Pe, loaded: Loaded, at_state: bool) -> Result<()> {
    let cuda = attached(pe).ok_or_else(|| {
        Error::Device("CUDA is not attached, so no module has been initialized".into())
    })?;
    cuda.context.enter(|| {
        let (mut address, mut bytes, name) = (0, 0, STATE_POINTER.as_ptr());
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
        let state = if at_state { cuda.state as u64 } else { 0 };
        // SAFETY: the address is that of a pointer in device memory.
        unsafe { cuda.control.write(address as usize, &[state]) }.map_err(Error::from)
    })
}
