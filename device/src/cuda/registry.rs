//! The list of the program's CUDA modules, each of which needs its own copy of the state.
//!
//! Each translation unit that nvcc compiles is a module. It registers from a static constructor, so
//! this code may run before `main`.

use std::ffi::c_int;
use std::ptr;

use parking_lot::Mutex;
use symheap_base::{Error, Result};

use super::driver::{Context, Version};
use crate::abi::check_abi;
use crate::outcome::{self, Outcome};
use crate::region::Region;
use crate::state::State;

/// A callback that gives the device address of a module's copy of the state, in the current
/// context.
pub type Locate = unsafe extern "C" fn(address: &mut usize) -> Outcome;

#[derive(Clone, Copy)]
struct Module {
    abi: u32,
    toolkit: Version,
    locate: Locate,
    /// The address of its copy of the state, while that copy is attached.
    attached_at: Option<usize>,
}

static MODULES: Mutex<Vec<Module>> = Mutex::new(Vec::new());
/// Held while a module's callback runs, so that the module cannot unregister. It is not the list's
/// lock, because a callback may load a library, and a constructor registers with the loader's lock
/// held.
static CALLING: Mutex<()> = Mutex::new(());

/// `abi` is the module's `ABI_VERSION`, and `toolkit` its `CUDART_VERSION`.
///
/// # Safety
/// `locate` can be called until it is unregistered.
pub unsafe fn register(abi: u32, toolkit: c_int, locate: Locate) {
    MODULES.lock().push(Module { abi, toolkit: Version(toolkit), locate, attached_at: None });
}

pub fn unregister(locate: Locate) {
    let _calling = CALLING.lock();
    MODULES.lock().retain(|module| !ptr::fn_addr_eq(module.locate, locate));
}

impl Module {
    /// Loads the module, and returns the address of its state. `CALLING` is held.
    fn load(&self, context: &Context) -> Result<usize> {
        check_abi(self.abi)?;
        let mut address = 0;
        // SAFETY: the module cannot be unloaded while `CALLING` is held.
        let Err(reason) = outcome::check(unsafe { (self.locate)(&mut address) }) else {
            return Ok(address);
        };
        Err(Error::Device(format!(
            "cannot load the program's kernels: {reason}; they were built with {}, and the driver \
             supports {}; build them for this GPU, with a toolkit no newer than the driver",
            self.toolkit, context.driver
        )))
    }
}

/// Loads every module. The context is current.
pub fn load(context: &Context) -> Result<()> {
    let _calling = CALLING.lock();
    let modules = MODULES.lock().clone();
    modules.iter().try_for_each(|module| module.load(context).map(drop))
}

/// Calls `write` with the copy of the state of each module that must be attached, or detached. The
/// others are left alone, since their kernels may be running. The context is current.
pub fn install(
    context: &Context,
    attaches: bool,
    write: impl Fn(Region) -> Result<()>,
) -> Result<()> {
    let _calling = CALLING.lock();
    // SAFETY: each address is that of a module's state, and no module goes while `CALLING` is held.
    let write = |address| write(unsafe { Region::new(address, size_of::<State>()) });
    let modules = MODULES.lock().clone();
    // While `CALLING` is held the list only grows, so indices stay valid.
    let update = |(index, module): (usize, &Module)| match (module.attached_at, attaches) {
        (None, true) => {
            let address = module.load(context)?;
            write(address).map(|()| MODULES.lock()[index].attached_at = Some(address))
        }
        (Some(address), false) => {
            MODULES.lock()[index].attached_at = None;
            write(address)
        }
        _ => Ok(()),
    };
    // One failure must not leave a later module marked as attached.
    modules.iter().enumerate().map(update).fold(Ok(()), Result::and)
}
