//! What the CUDA headers call on the host. `symheap/device/attach_cuda.hpp` declares these.

use std::ptr::NonNull;

use symheap_device::State;

use crate::device::{ATTACH, attach};

#[unsafe(no_mangle)]
extern "C" fn symheap_device_attach_cuda(abi: u32) -> NonNull<State> {
    attach(abi, |pe| symheap_device::attach_cuda(pe, ATTACH.into()))
}
