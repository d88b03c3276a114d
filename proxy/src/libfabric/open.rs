//! Opens the chain of objects that an endpoint needs, and registers memory with them.

use std::os::fd::RawFd;
use std::ptr::{NonNull, null_mut};

use symheap_libfabric_sys::*;

use super::info::{API_VERSION, Info};
use super::library::{check, error};
use super::object::{Object, call};
use crate::provider::{Accelerator, Result};

/// Completions that the queue has room for.
pub const QUEUE_SIZE: usize = 1024;
/// A short random key may be in use already.
const KEY_ATTEMPTS: usize = 16;

/// The fields are in the order that they must close in.
pub struct Objects {
    pub endpoint: Object<fid_ep>,
    pub addresses: Object<fid_av>,
    pub queue: Object<fid_cq>,
    pub wait_set: Option<Object<fid_wait>>,
    domain: Object<fid_domain>,
    pub fabric: Object<fid_fabric>,
    pub info: Info,
    pub wait_fd: Option<RawFd>,
    /// Whether RMA may be tried on GPU memory.
    pub reaches_gpus: bool,
}

/// Where its device cannot reach a GPU, efa would copy with CUDA calls, which may wait for the
/// program's kernels. Returns whether it can do without them.
fn forbid_cuda_calls(endpoint: &Object<fid_ep>) -> bool {
    let (level, option, permitted) = (FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, false);
    // SAFETY: the endpoint is open, and the option is a `bool`.
    unsafe { call!(endpoint, ops.setopt(level, option, (&raw const permitted).cast(), 1)) == 0 }
}

impl Objects {
    pub fn open(library: &Library, info: Info, npes: u32) -> Result<Self> {
        // SAFETY: for each constructor here, the parent is open and the attributes outlive the call.
        let fabric = Object::open("fi_fabric", |out| unsafe {
            (library.fi_fabric)(info.first().fabric(), out, null_mut())
        })?;
        // SAFETY: as above.
        let domain = Object::open("fi_domain", |out| unsafe {
            call!(fabric, ops.domain(info.as_ptr(), out, null_mut()))
        })?;

        // In early releases this protocol's `fi_trywait` does nothing, so its descriptor stays
        // readable for ever. Waiting on a wait set does clear it; 2.x deprecates those.
        // SAFETY: `fi_version` has no conditions.
        let version = unsafe { (library.fi_version)() };
        let early = version >> 16 == 1;
        let wait_set = (early && info.first().endpoint().protocol == FI_PROTO_XNET).then(|| {
            let mut attr = fi_wait_attr { wait_obj: FI_WAIT_FD, flags: 0 };
            // SAFETY: as above.
            Object::open("fi_wait_open", |out| unsafe {
                call!(fabric, ops.wait_open(&mut attr, out))
            })
        });
        let wait_set = wait_set.transpose()?;

        let open_queue = |wait_obj, wait_set| {
            let format = FI_CQ_FORMAT_DATA;
            let mut attr =
                fi_cq_attr { size: QUEUE_SIZE, format, wait_obj, wait_set, ..Default::default() };
            // SAFETY: as above.
            Object::open("fi_cq_open", |out| unsafe {
                call!(domain, ops.cq_open(&mut attr, out, null_mut()))
            })
        };
        let queue = match &wait_set {
            Some(set) => open_queue(FI_WAIT_SET, set.as_ptr())?,
            // A provider that has no descriptor is polled on a timer.
            None => open_queue(FI_WAIT_FD, null_mut())
                .or_else(|_| open_queue(FI_WAIT_NONE, null_mut()))?,
        };
        let mut fd: RawFd = -1;
        // SAFETY: for `FI_WAIT_FD` the command writes one descriptor.
        let has_fd =
            unsafe { queue.control("fi_control", FI_GETWAIT, (&raw mut fd).cast()) }.is_ok();

        let mut attr =
            fi_av_attr { type_: FI_AV_TABLE, count: npes as usize, ..Default::default() };
        // SAFETY: as above.
        let addresses = Object::open("fi_av_open", |out| unsafe {
            call!(domain, ops.av_open(&mut attr, out, null_mut()))
        })?;
        // SAFETY: as above.
        let endpoint = Object::open("fi_endpoint", |out| unsafe {
            call!(domain, ops.endpoint(info.as_ptr(), out, null_mut()))
        })?;
        let may_call_cuda = info.first().core_name() == "efa" && version >= API_VERSION;
        let reaches_gpus =
            info.first().reaches_gpus() && (!may_call_cuda || forbid_cuda_calls(&endpoint));
        endpoint.bind("fi_ep_bind", &addresses, 0)?;
        endpoint.bind("fi_ep_bind", &queue, FI_TRANSMIT | FI_RECV)?;
        // SAFETY: the command takes no argument.
        unsafe { endpoint.control("fi_enable", FI_ENABLE, null_mut()) }?;

        let wait_fd = (has_fd && fd >= 0).then_some(fd);
        Ok(Self {
            endpoint,
            addresses,
            queue,
            wait_set,
            domain,
            fabric,
            info,
            wait_fd,
            reaches_gpus,
        })
    }

    pub fn has_mode(&self, mr_mode: u32) -> bool {
        #[cfg(test)]
        if crate::planted::Bug::ModeIgnored(mr_mode).is_on() {
            return false;
        }
        self.info.first().domain().mr_mode as u32 & mr_mode != 0
    }

    /// It keeps out whoever has not been told it. Some providers choose their own instead.
    fn random_key(&self) -> Result<u64> {
        let random = getrandom::u64()
            .map_err(|cause| error("getrandom", None, cause.raw_os_error().unwrap_or(0)))?;
        Ok(random >> (64 - 8 * self.info.first().domain().mr_key_size.max(1)))
    }

    /// Registers host memory, or that of `gpu`.
    ///
    /// # Safety
    /// The memory outlives the registration.
    pub unsafe fn register(
        &self,
        memory: NonNull<[u8]>,
        gpu: Option<Accelerator>,
        access: u32,
    ) -> Result<Object<fid_mr>> {
        let range = iovec { iov_base: memory.as_ptr().cast(), iov_len: memory.len() };
        let mut attr = fi_mr_attr {
            mr_iov: &range,
            iov_count: 1,
            access: access.into(),
            ..Default::default()
        };
        match gpu {
            Some(Accelerator::Cuda { ordinal }) => {
                (attr.iface, attr.device.cuda) = (FI_HMEM_CUDA, ordinal)
            }
            Some(Accelerator::LevelZero { index }) => {
                (attr.iface, attr.device.ze) = (FI_HMEM_ZE, index)
            }
            None => {}
        }
        let mut attempts = 1..KEY_ATTEMPTS;
        let region = loop {
            attr.requested_key = self.random_key()?;
            let mut status = 0;
            let region = Object::open("fi_mr_regattr", |out| {
                // SAFETY: the domain is open, and the caller vouches for the memory.
                status = unsafe { call!(self.domain, mr.regattr(&attr, 0, out)) };
                status
            });
            if status != -(FI_ENOKEY as i32) || attempts.next().is_none() {
                break region?;
            }
        };
        if self.has_mode(FI_MR_ENDPOINT) {
            region.bind("fi_mr_bind", &self.endpoint, 0)?;
            // SAFETY: the command takes no argument.
            unsafe { region.control("fi_mr_enable", FI_ENABLE, null_mut()) }?;
        }
        Ok(region)
    }

    pub fn own_address(&self) -> Result<Vec<u8>> {
        let mut address = vec![0u8; 512];
        let mut len = address.len();
        // SAFETY: `len` says how much room there is.
        check("fi_getname", unsafe {
            call!(self.endpoint, cm.getname(address.as_mut_ptr().cast(), &mut len))
        })?;
        address.truncate(len);
        Ok(address)
    }
}
