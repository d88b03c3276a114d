//! Entry points for the CUDA headers: attaching CUDA, registering each module of the program that
//! needs the kernels' state, and launching the library's own kernels on a stream.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;
use std::slice;

use symheap_base::Routine;
use symheap_device::State;
use symheap_device::cuda::registry::{self, Locate};

use crate::current::with_pe;
use crate::device::{ATTACH, attach};

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_attach_cuda(abi: u32) -> NonNull<State> {
    attach(abi, |pe| symheap_device::attach_cuda(pe, ATTACH.into()))
}

/// # Safety
/// As for `registry::register`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_device_register_cuda(abi: u32, toolkit: c_int, locate: Locate) {
    // SAFETY: by the contract.
    unsafe { registry::register(abi, toolkit, locate) }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_unregister_cuda(locate: Locate) {
    registry::unregister(locate);
}

/// Launches a kernel of the embedded PTX, whose only parameter is the argument, and returns.
///
/// # Safety
/// `kernel` is a C string, the argument has that many bytes, and `stream` is a `cudaStream_t`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_device_launch_cuda(
    routine: Routine,
    kernel: *const c_char,
    argument: *const u8,
    argument_bytes: usize,
    blocks: c_uint,
    threads: c_uint,
    stream: *mut c_void,
) {
    // SAFETY: by the contract.
    with_pe(routine, |pe| unsafe {
        let argument = slice::from_raw_parts(argument, argument_bytes);
        symheap_device::cuda::launch(
            pe,
            CStr::from_ptr(kernel),
            argument,
            (blocks, threads),
            stream,
        )
    })
}
