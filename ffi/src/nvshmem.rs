//! Entry points that only the NVSHMEM headers call. `symheap/nvshmem/setup.hpp` declares these.
//!
//! To *bind* is to attach CUDA and open the GPU heap. An NVSHMEM program may choose its GPU after
//! init, so a PE is bound once every PE has chosen one, or at the first call that needs the GPU.

use std::ffi::c_void;

use symheap_base::{Result, Routine};
use symheap_device::cuda::{self, Module};
use symheap_runtime::Pe;

use crate::current::with_pe;

fn attach(pe: &Pe, abi: u32, routine: Routine) -> Result<()> {
    symheap_device::attaching(abi, || symheap_device::attach_cuda(pe, routine).map(drop))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_bind(abi: u32, routine: Routine) {
    with_pe(routine, |pe| if pe.transport.has_gpu() { Ok(()) } else { attach(pe, abi, routine) });
}

/// Binds the GPU if every PE has a current CUDA context. If it is bound already, `again` attaches
/// once more, which gives the kernels' state to the libraries loaded since. An init asks for that.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_bind_if_chosen(abi: u32, routine: Routine, again: bool) {
    if again {
        symheap_device::names::note_attach(routine);
    }
    with_pe(routine, |pe| {
        let is_due = if pe.transport.has_gpu() {
            again
        } else {
            pe.heaps.all_ready_for_gpu(pe.call(routine), cuda::has_context())?
        };
        if is_due { attach(pe, abi, routine) } else { Ok(()) }
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_choose_gpu(routine: Routine, gpu: i32) {
    cuda::choose_gpu(gpu).unwrap_or_else(|error| symheap_process::fail(routine, error));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_is_bound(routine: Routine) -> bool {
    with_pe(routine, |pe| Ok(pe.transport.has_gpu()))
}

/// # Safety
/// As for `cuda::Module::from_raw`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_device_init_module(
    routine: Routine,
    handle: *mut c_void,
    is_library: bool,
    attaches: bool,
) -> bool {
    // SAFETY: the program keeps its module loaded during the call.
    let module = unsafe { Module::from_raw(handle, is_library) };
    with_pe(routine, |pe| {
        let outcome = pe.call(routine).in_driver(|| cuda::init_module(pe, &module, attaches));
        Ok(outcome.inspect_err(|error| pe.call(routine).warn(error)).is_ok())
    })
}
