//! Entry points that *attach* host threads, SYCL or HIP: they start serving that platform's
//! kernels, and return the state that those read. `cuda` and `level_zero` attach through the
//! helpers here. The headers under `symheap/device/` declare these.

use std::ffi::CStr;
use std::ptr::NonNull;

use symheap_base::{Error, Result, Routine, ThinCStr};
use symheap_device::{HipCalls, State, check_abi, names};
use symheap_runtime::Pe;

use crate::current::with_pe;

pub const ATTACH: &CStr = c"symheap::attach";

/// Runs one of the device crate's attach functions, for headers of version `abi`.
pub fn attach(abi: u32, attach: impl FnOnce(&Pe) -> Result<NonNull<State>>) -> NonNull<State> {
    attach_as(abi, ATTACH.into(), attach)
}

/// As `attach`, when messages should name `routine` as the program's call.
pub fn attach_as(
    abi: u32,
    routine: Routine,
    attach: impl FnOnce(&Pe) -> Result<NonNull<State>>,
) -> NonNull<State> {
    // Headers of another version may have passed no routine.
    if let Err(error) = check_abi(abi) {
        return with_pe(ATTACH, |_| Err(error));
    }
    names::note_attach(routine);
    with_pe(routine, |pe| symheap_device::attaching(abi, || attach(pe)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_attach_host(abi: u32) -> NonNull<State> {
    attach(abi, symheap_device::attach_host_threads)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_attach_sycl(
    abi: u32,
    device: u64,
    native_atomics: bool,
    drain: extern "C" fn(),
    is_cpu: u32,
    routine: Routine,
) -> NonNull<State> {
    attach_as(abi, routine, |pe| {
        symheap_device::attach_sycl(pe, device, native_atomics, drain, is_cpu != 0)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_attach_hip(
    abi: u32,
    device: i32,
    native_atomics: bool,
    calls: &HipCalls,
) -> NonNull<State> {
    attach(abi, |pe| symheap_device::attach_hip(pe, device, native_atomics, *calls))
}

/// Ends the job because the headers could not attach.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_refuse(reason: ThinCStr) {
    let reason = reason.get().to_string_lossy().into_owned();
    with_pe(ATTACH, |_| Err(Error::Device(reason)))
}
