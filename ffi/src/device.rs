//! What the device headers call on the host. `symheap/device/base.hpp` declares these.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use symheap::raw::Error;
use symheap_device::{Kernels, State};

use crate::with_pe;

const ATTACH: &CStr = c"symheap::attach";

fn attach(abi: u32, kernels: Kernels) -> NonNull<State> {
    with_pe(ATTACH, |pe| symheap_device::attach(pe, abi, kernels))
}

#[unsafe(no_mangle)]
extern "C" fn symheap_device_attach_host(abi: u32) -> NonNull<State> {
    attach(abi, Kernels::HostThreads)
}

#[unsafe(no_mangle)]
extern "C" fn symheap_device_attach_sycl(
    abi: u32,
    device: u64,
    native_atomics: bool,
    drain: extern "C" fn(),
) -> NonNull<State> {
    attach(abi, Kernels::Sycl { device, native_atomics, drain })
}

#[unsafe(no_mangle)]
extern "C" fn symheap_device_attach_cuda(abi: u32) -> NonNull<State> {
    attach(abi, Kernels::Cuda)
}

/// Ends the job because the headers could not attach.
///
/// # Safety
/// `reason` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_device_refuse(reason: *const c_char) {
    // SAFETY: by the contract.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy().into_owned();
    with_pe(ATTACH, |_| Err(Error::Device(reason)))
}
