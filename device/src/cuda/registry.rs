//! The program's modules. Each translation unit that nvcc compiles has its own pointer to the
//! state, and registers from its static constructor, so this may run before `main`.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use parking_lot::Mutex;
use symheap::raw::{Error, Result};

use super::driver::{Context, Version};

/// Gives the device address of a module's pointer to the state, in the current context. Returns
/// null, or says why it failed.
pub type Locate = unsafe extern "C" fn(address: &mut usize) -> *const c_char;

#[derive(Clone, Copy)]
struct Module {
    abi: u32,
    toolkit: Version,
    locate: Locate,
}

static MODULES: Mutex<Vec<Module>> = Mutex::new(Vec::new());
/// Held while modules' code is called. It is not the list's lock, because that code may load a
/// library, and a constructor registers with the loader's lock held.
static CALLING: Mutex<()> = Mutex::new(());

/// `abi` is the module's `ABI_VERSION`, and `toolkit` its `CUDART_VERSION`.
///
/// # Safety
/// `locate` can be called until it is unregistered.
pub unsafe fn register(abi: u32, toolkit: c_int, locate: Locate) {
    MODULES.lock().push(Module { abi, toolkit: Version(toolkit), locate });
}

pub fn unregister(locate: Locate) {
    let _calling = CALLING.lock();
    MODULES.lock().retain(|module| !ptr::fn_addr_eq(module.locate, locate));
}

/// Where the modules keep their pointers to the state. The context is current.
pub fn state_pointers(context: &Context) -> Result<Vec<usize>> {
    let _calling = CALLING.lock();
    let modules = MODULES.lock().clone();
    let locate = |Module { abi, toolkit, locate }| {
        crate::check_abi(abi)?;
        let mut address = 0;
        // SAFETY: the module cannot be unloaded while `CALLING` is held.
        let reason = unsafe { locate(&mut address) };
        if reason.is_null() {
            return Ok(address);
        }
        // SAFETY: likewise, and the reason is a static string.
        let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
        Err(Error::Device(format!(
            "cannot load the program's kernels: {reason}; they were built with {toolkit}, and the \
             driver supports {}; build them for this GPU, with a toolkit no newer than the driver",
            context.driver
        )))
    };
    modules.into_iter().map(locate).collect()
}
