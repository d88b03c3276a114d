//! The functions of `<symheap/binding.h>`, but for the reduction, which is in the C layer.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::slice;

use symheap_base::binding::{self, Failure, Language};
use symheap_base::{Error, ErrorKind, Routine, report};
use symheap_device::cuda;
use symheap_process as process;
use symheap_runtime::collective::{Kind, merge_ahead_of};

use crate::current::with_pe;
use crate::handles::Handle;
use crate::teams::team;

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

#[unsafe(no_mangle)]
extern "C" fn symheap_binding_call(
    routine: Routine,
    body: extern "C-unwind" fn(*mut c_void),
    context: *mut c_void,
) -> c_int {
    if let Some(cause) = binding::breakage() {
        let error = format_args!("the job cannot go on after {cause}");
        let message = report(process::own_number(), routine, error);
        return status_of(Failure { kind: Some(ErrorKind::Mismatch), message });
    }
    binding::call(routine, || body(context)).map_or_else(|failure| status_of(*failure), |()| 0)
}

/// Keeps the message, and returns the `SYMHEAP_BINDING_` constant.
#[cold]
fn status_of(Failure { kind, message }: Failure) -> c_int {
    MESSAGE.set(CString::new(message.replace('\0', "")).unwrap_or_default());
    match kind {
        Some(ErrorKind::InvalidInput) => 1,
        Some(ErrorKind::Exhausted) => 2,
        Some(ErrorKind::Mismatch) => 3,
        Some(_) => 4,
        None => 5,
    }
}

#[unsafe(no_mangle)]
extern "C" fn symheap_binding_error() -> *const c_char {
    MESSAGE.with_borrow(|message| message.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn symheap_binding_set_language(language: &Language) {
    binding::set_language(*language);
}

/// # Safety
/// `bits` has `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_binding_merge(
    handle: Handle,
    bits: *mut u8,
    size: usize,
    next: c_int,
    bytes: usize,
) {
    use Kind::*;
    // In the order of the header's constants.
    const KINDS: [Kind; 7] = [Allocate, Free, Finalize, Broadcast, Fcollect, Alltoall, Reduce];
    let routine = Routine::from(c"symheap_binding_merge");
    // SAFETY: by the contract.
    let bits = unsafe { slice::from_raw_parts_mut(bits, size) };
    with_pe(routine, |pe| {
        let unknown =
            || Error::Argument(format!("{next} is not a call; use a SYMHEAP_BINDING_ constant"));
        let kind = *KINDS.get(next as usize).ok_or_else(unknown)?;
        merge_ahead_of(pe.call(routine), team(pe, handle)?, bits, (kind, bytes))
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_attach_cuda() -> c_int {
    let routine = Routine::from(c"symheap_binding_attach_cuda");
    with_pe(routine, |pe| cuda::attached_gpu(pe).map_or_else(|| attach_cuda(pe, routine), Ok))
}

fn attach_cuda(pe: &symheap_runtime::Pe, routine: Routine) -> symheap_base::Result<c_int> {
    symheap_device::attaching(symheap_device::ABI_VERSION, || {
        symheap_device::attach_cuda(pe, routine)
    })?;
    Ok(cuda::attached_gpu(pe).expect("CUDA has attached"))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_drain() {
    let routine = Routine::from(c"symheap_binding_drain");
    with_pe(routine, |pe| pe.platforms.drain(pe.call(routine)));
}

#[unsafe(no_mangle)]
extern "C" fn symheap_binding_keep_memory(keeps: bool) {
    process::keep_memory(keeps);
}

#[unsafe(no_mangle)]
extern "C" fn symheap_binding_exit() -> ! {
    crate::messaging::settle(0, 0);
    process::exit_without_handlers()
}
