//! Lists Level Zero's devices, and asks what the program's device can do.

use std::ptr;

use symheap_level_zero_sys::*;

use super::loader::{self, Result, ze};
use crate::inventory::{Inventory, text};

/// What `sycl::get_native` gives for a queue's platform, context and device. Only C++ makes this,
/// so the handles belong together, and stay valid until the process ends.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handles {
    driver: ze_driver_handle_t,
    context: ze_context_handle_t,
    device: ze_device_handle_t,
}

// SAFETY: the specification lets any threads use these three kinds of handle at once.
unsafe impl Send for Handles {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handles {}

impl Handles {
    pub fn has_same_device(self, other: Self) -> bool {
        self.device == other.device
    }
}

/// Names a device or sub-device in every process.
pub type Uuid = [u8; 16];

/// Makes a call that first counts its answers, and then writes them over copies of `blank`.
fn list<T: Clone>(blank: T, call: impl Fn(&mut u32, *mut T) -> Result<()>) -> Result<Vec<T>> {
    let mut count = 0;
    call(&mut count, ptr::null_mut())?;
    let mut answers = vec![blank; count as usize];
    if count > 0 {
        call(&mut count, answers.as_mut_ptr())?;
    }
    answers.truncate(count as usize);
    Ok(answers)
}

/// A driver's handle, from the loader or from `Handles`.
#[derive(Clone, Copy)]
struct Driver(&'static Library, ze_driver_handle_t);

impl Driver {
    fn version(self) -> Result<ze_api_version_t> {
        let (Self(library, driver), mut version) = (self, 0);
        // SAFETY: the handle is valid, and the pointer is to a local.
        unsafe { ze!(library.zeDriverGetApiVersion(driver, &mut version)) }.map(|()| version)
    }

    fn devices(self) -> Result<impl Iterator<Item = Device>> {
        let Self(library, driver) = self;
        // SAFETY: the handle is valid, and `list` passes null or room for `count`.
        let devices = list(ptr::null_mut(), |count, out| unsafe {
            ze!(library.zeDeviceGet(driver, count, out))
        });
        Ok(devices?.into_iter().map(move |device| Device(library, device)))
    }
}

/// A device's handle, from a driver or from `Handles`.
#[derive(Clone, Copy)]
struct Device(&'static Library, ze_device_handle_t);

impl Device {
    fn properties(self) -> Result<ze_device_properties_t> {
        let (Self(library, device), stype) = (self, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        let mut properties = ze_device_properties_t { stype, ..Default::default() };
        // SAFETY: the handle is valid, and the structure names its own type.
        unsafe { ze!(library.zeDeviceGetProperties(device, &mut properties)) }.map(|()| properties)
    }

    fn sub_devices(self) -> Result<impl Iterator<Item = Self>> {
        let Self(library, device) = self;
        // SAFETY: the handle is valid, and `list` passes null or room for `count`.
        let parts = list(ptr::null_mut(), |count, out| unsafe {
            ze!(library.zeDeviceGetSubDevices(device, count, out))
        });
        Ok(parts?.into_iter().map(move |part| Self(library, part)))
    }
}

/// The newest driver's version, and a line for each GPU.
pub fn inventory() -> Result<Inventory> {
    let (library, mut newest, mut gpus) = (loader::load()?, 0, Vec::new());
    // SAFETY: `list` passes null, or room for `count`.
    let drivers =
        list(ptr::null_mut(), |count, out| unsafe { ze!(library.zeDriverGet(count, out)) });
    for driver in drivers?.into_iter().map(|driver| Driver(library, driver)) {
        newest = newest.max(driver.version()?);
        for device in driver.devices()? {
            gpus.push(text(&device.properties()?.name));
        }
    }
    Ok(Inventory { version: format!("Level Zero {}", loader::dotted(newest)), gpus })
}

/// The program's device, in the program's context.
#[derive(Clone, Copy)]
pub struct Gpu {
    library: &'static Library,
    handles: Handles,
}

impl Gpu {
    pub fn open(handles: Handles) -> Result<Self> {
        let library = loader::load()?;
        loader::require_version("driver", Driver(library, handles.driver).version()?)?;
        Ok(Self { library, handles })
    }

    /// The library, the context and the device, for this folder's other calls.
    pub(super) fn raw(&self) -> (&'static Library, ze_context_handle_t, ze_device_handle_t) {
        (self.library, self.handles.context, self.handles.device)
    }

    fn properties(&self) -> Result<ze_device_properties_t> {
        Device(self.library, self.handles.device).properties()
    }

    pub fn uuid(&self) -> Result<Uuid> {
        Ok(self.properties()?.uuid.id)
    }

    /// An allocation must be smaller than this.
    pub fn allocation_limit(&self) -> Result<usize> {
        Ok(self.properties()?.maxMemAllocSize as usize)
    }

    /// The size of the memory that allocations come from, which is the first.
    pub fn memory_size(&self) -> Result<usize> {
        let stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES;
        let blank = ze_device_memory_properties_t { stype, ..Default::default() };
        // SAFETY: `list` passes null, or room for `count`.
        let memories = list(blank, |count, out| unsafe {
            ze!(self.library.zeDeviceGetMemoryProperties(self.handles.device, count, out))
        })?;
        Ok(memories.first().map_or(0, |memory| memory.totalSize as usize))
    }

    /// What kernels can do with memory that Level Zero did not allocate.
    pub fn system_access(&self) -> Result<ze_memory_access_cap_flags_t> {
        let stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES;
        let mut access = ze_device_memory_access_properties_t { stype, ..Default::default() };
        let device = self.handles.device;
        // SAFETY: the structure names its own type.
        unsafe { ze!(self.library.zeDeviceGetMemoryAccessProperties(device, &mut access)) }?;
        Ok(access.sharedSystemAllocCapabilities)
    }

    /// The group of engines to copy with. One that cannot run kernels is best, since a copy that
    /// queues behind a waiting kernel might never start.
    pub fn copy_group(&self) -> Result<u32> {
        let stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
        let blank = ze_command_queue_group_properties_t { stype, ..Default::default() };
        let device = self.handles.device;
        // SAFETY: `list` passes null, or room for `count`.
        let groups = list(blank, |count, out| unsafe {
            ze!(self.library.zeDeviceGetCommandQueueGroupProperties(device, count, out))
        })?;
        (0..)
            .zip(groups)
            .filter(|(_, group)| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY != 0)
            .min_by_key(|(_, group)| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE)
            .map(|(ordinal, _)| ordinal)
            .ok_or_else(|| "this Level Zero device has no engine that copies; use a GPU".into())
    }

    /// The place of this device in the driver's list, or that of its parent if it is a sub-device.
    pub fn index(&self) -> Result<Option<i32>> {
        Ok(self.find(self.uuid()?)?.map(|(index, _)| index))
    }

    /// The index and the handle of a device or sub-device, if this process can see it.
    fn find(&self, uuid: Uuid) -> Result<Option<(i32, Device)>> {
        for (index, whole) in (0..).zip(Driver(self.library, self.handles.driver).devices()?) {
            for device in [whole].into_iter().chain(whole.sub_devices()?) {
                if device.properties()?.uuid.id == uuid {
                    return Ok(Some((index, device)));
                }
            }
        }
        Ok(None)
    }

    /// A function that waits for all of the device's work, and returns whether it could. It needs
    /// `zeDeviceSynchronize`, which is newer than the bindings and than the oldest loader allowed.
    pub fn synchronizer(self) -> Option<impl Fn() -> bool + Send + Sync> {
        type Synchronize = unsafe extern "C" fn(ze_device_handle_t) -> ze_result_t;
        // SAFETY: the loader is loaded already and stays so, and that is the call's type.
        let synchronize: Synchronize =
            unsafe { *libloading::Library::new(SONAME).ok()?.get(b"zeDeviceSynchronize").ok()? };
        // SAFETY: the device stays valid until the process ends.
        Some(move || unsafe { synchronize(self.raw().2) } == ZE_RESULT_SUCCESS)
    }

    /// What this device can do with the memory of another process's device. If that device is
    /// hidden from this process, assume access without atomics: only opening its memory can tell
    /// more.
    pub fn peer_access(&self, owner: Uuid) -> Result<ze_device_p2p_property_flags_t> {
        if owner == self.uuid()? {
            return Ok(ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS | ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS);
        }
        let Some((_, Device(_, peer))) = self.find(owner)? else {
            return Ok(ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS);
        };
        let stype = ZE_STRUCTURE_TYPE_DEVICE_P2P_PROPERTIES;
        let mut link = ze_device_p2p_properties_t { stype, ..Default::default() };
        // SAFETY: both devices are the driver's, and the structure names its own type.
        unsafe {
            ze!(self.library.zeDeviceGetP2PProperties(self.handles.device, peer, &mut link))
        }?;
        Ok(link.flags)
    }

    pub fn is_device_memory(&self, address: usize) -> bool {
        let stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
        let mut found = ze_memory_allocation_properties_t { stype, ..Default::default() };
        let (context, address) = (self.handles.context, address as *const _);
        // SAFETY: any address may be asked about, and the structure names its own type.
        let result = unsafe {
            self.library.zeMemGetAllocProperties(context, address, &mut found, ptr::null_mut())
        };
        result == ZE_RESULT_SUCCESS && found.type_ == ZE_MEMORY_TYPE_DEVICE
    }
}
