//! The program's device in the program's context, and what the driver says about it.

use std::ptr;

use symheap_level_zero_sys::*;

use super::loader::{self, Result, list, ze};

/// What `sycl::get_native` gives for a queue's platform, context and device.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handles {
    pub driver: ze_driver_handle_t,
    pub context: ze_context_handle_t,
    pub device: ze_device_handle_t,
}

// SAFETY: the specification lets any threads use these three kinds of handle at once.
unsafe impl Send for Handles {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handles {}

/// Names a device or sub-device in every process.
pub type Uuid = [u8; 16];

#[derive(Clone, Copy)]
pub struct Gpu {
    pub library: &'static Library,
    pub handles: Handles,
}

impl Gpu {
    /// # Safety
    /// The handles belong together, and stay valid until the process ends.
    pub unsafe fn open(handles: Handles) -> Result<Self> {
        let library = loader::load()?;
        let mut version = 0;
        // SAFETY: by the contract.
        unsafe { ze!(library.zeDriverGetApiVersion(handles.driver, &mut version)) }?;
        loader::require_version("driver", version)?;
        Ok(Self { library, handles })
    }

    fn properties(&self, device: ze_device_handle_t) -> Result<ze_device_properties_t> {
        let stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES;
        let mut properties = ze_device_properties_t { stype, ..Default::default() };
        // SAFETY: the device is one of the driver's, and the structure names its own type.
        unsafe { ze!(self.library.zeDeviceGetProperties(device, &mut properties)) }?;
        Ok(properties)
    }

    pub fn uuid(&self) -> Result<Uuid> {
        Ok(self.properties(self.handles.device)?.uuid.id)
    }

    /// An allocation must be smaller than this.
    pub fn allocation_limit(&self) -> Result<usize> {
        Ok(self.properties(self.handles.device)?.maxMemAllocSize as usize)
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

    /// The group of engines to copy with. One that cannot run kernels is best, since a copy
    /// behind a waiting kernel might never start.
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

    /// The device or sub-device with that name, if this process can see it, after the place of
    /// the whole device in the driver's list.
    pub fn find(&self, uuid: Uuid) -> Result<Option<(i32, ze_device_handle_t)>> {
        // SAFETY: `list` passes null, or room for `count`.
        let wholes = list(ptr::null_mut(), |count, out| unsafe {
            ze!(self.library.zeDeviceGet(self.handles.driver, count, out))
        })?;
        for (index, whole) in (0..).zip(wholes) {
            // SAFETY: likewise.
            let parts = list(ptr::null_mut(), |count, out| unsafe {
                ze!(self.library.zeDeviceGetSubDevices(whole, count, out))
            })?;
            for device in [whole].into_iter().chain(parts) {
                if self.properties(device)?.uuid.id == uuid {
                    return Ok(Some((index, device)));
                }
            }
        }
        Ok(None)
    }

    /// What this device can do with the memory of another process's. Of a device that is hidden
    /// from this process, only opening its memory can tell more.
    pub fn peer_access(&self, owner: Uuid) -> Result<ze_device_p2p_property_flags_t> {
        if owner == self.uuid()? {
            return Ok(ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS | ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS);
        }
        let Some((_, peer)) = self.find(owner)? else {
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
