//! Loads the driver, lists the GPUs, and asks what each can do. None of this needs a context.

use std::ffi::c_int;
use std::fmt;

use cudarc::driver::result;
use cudarc::driver::sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED as LINK_ATOMICS;
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute};
use symheap_base::{Error, Result};

use super::error::{call, named};
use crate::inventory::text;

/// The oldest driver that has every call made here, and that takes the embedded PTX.
const OLDEST_DRIVER: Version = Version(12_000);

/// A release of CUDA, in the driver's encoding.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Version(pub c_int);

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "CUDA {}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

/// Whether libcuda can be loaded. Any call to the driver panics if it cannot.
pub fn is_installed() -> bool {
    // SAFETY: libcuda's constructors have no conditions.
    unsafe { sys::is_culib_present() }
}

/// Loads and starts the driver, and returns the newest release that it supports.
pub fn load() -> Result<Version> {
    if !is_installed() {
        return Err(Error::Device(format!(
            "cannot load libcuda.so.1, the NVIDIA driver; run on a machine that has a GPU and a \
             driver for {OLDEST_DRIVER} or later"
        )));
    }
    let mut version = Version(0);
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDriverGetVersion(&mut version.0)) }?;
    if version < OLDEST_DRIVER {
        return Err(Error::Device(format!(
            "the NVIDIA driver supports {version}, but {OLDEST_DRIVER} or later is needed; update \
             the driver"
        )));
    }
    named("cuInit", result::init())?;
    Ok(version)
}

/// A GPU, by its number in this process. The driver checks the number in every call.
#[derive(Clone, Copy, PartialEq)]
pub struct Device(pub CUdevice);

impl Device {
    /// The GPUs that this process can see.
    pub fn all() -> Result<Vec<Self>> {
        let count = named("cuDeviceGetCount", result::device::get_count())?;
        (0..count)
            .map(|index| Ok(Self(named("cuDeviceGet", result::device::get(index))?)))
            .collect()
    }

    /// The GPU's model, and its address on the bus.
    pub fn name_and_address(self) -> Result<(String, String)> {
        let (mut name, mut address) = ([0; 256], [0; 32]);
        // SAFETY: the pointers are to locals, of the lengths given.
        unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, self.0))?;
            call!(cuDeviceGetPCIBusId(address.as_mut_ptr(), address.len() as c_int, self.0))?;
        }
        Ok((text(&name), text(&address)))
    }

    pub fn total_memory(self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, self.0)) }?;
        Ok(bytes)
    }

    /// Unlike the GPU's number, this is the same in every process.
    pub fn uuid(self) -> Result<[u8; 16]> {
        let mut uuid = [0u8; 16];
        // SAFETY: a `CUuuid` is 16 bytes.
        unsafe { call!(cuDeviceGetUuid_v2(uuid.as_mut_ptr().cast(), self.0)) }?;
        Ok(uuid)
    }

    pub fn attribute(self, attribute: CUdevice_attribute) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.0)) }?;
        Ok(value)
    }

    pub fn has(self, attribute: CUdevice_attribute) -> Result<bool> {
        Ok(self.attribute(attribute)? != 0)
    }

    /// Whether this GPU's atomics on `owner`'s memory are atomic against `owner`'s own.
    pub fn has_atomics_on(self, owner: Self) -> Result<bool> {
        let mut native = 1;
        if owner != self {
            // SAFETY: the pointer is to a local.
            unsafe { call!(cuDeviceGetP2PAttribute(&mut native, LINK_ATOMICS, self.0, owner.0)) }?;
        }
        Ok(native != 0)
    }

    /// Whether this process has started the GPU's primary context, as the CUDA runtime does.
    pub fn is_in_use(self) -> Result<bool> {
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuDevicePrimaryCtxGetState(self.0, &mut flags, &mut is_active)) }?;
        Ok(is_active != 0)
    }
}
