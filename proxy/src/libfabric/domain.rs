//! An open fabric and domain, and the memory that is registered with them.
//!
//! Whatever is opened on a domain keeps it alive with an `Rc`, so the domain closes last.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use symheap_libfabric_sys::*;

use super::info::Info;
use super::library::error;
use super::object::{Object, call};
use crate::buffer::Source;
use crate::provider::{Accelerator, Result};

/// How often a registration is tried, since a short random key may be in use already.
const KEY_ATTEMPTS: usize = 16;

/// The fields are in the order that they must close in.
pub struct Domain {
    pub object: Object<fid_domain>,
    pub fabric: Object<fid_fabric>,
    /// The offer that it was opened with.
    pub info: Info,
    /// libfabric's release, as `fi_version` gives it.
    pub version: u32,
    mr_mode: u32,
    key_bytes: usize,
}

impl Domain {
    pub fn open(library: &Library, info: Info) -> Result<Rc<Self>> {
        // SAFETY: the attributes are those of a live offer.
        let fabric = Object::open("fi_fabric", |out| unsafe {
            (library.fi_fabric)(info.first().fabric_attributes(), out, null_mut())
        })?;
        // SAFETY: the fabric is open, and was opened from this offer.
        let object = Object::open("fi_domain", |out| unsafe {
            call!(fabric, ops.domain(info.as_ptr(), out, null_mut()))
        })?;
        let attributes = info.first().domain;
        let (mr_mode, key_bytes) = (attributes.mr_mode as u32, attributes.mr_key_size.max(1));
        let version = (library.fi_version)();
        Ok(Rc::new(Self { object, fabric, info, version, mr_mode, key_bytes }))
    }

    /// Whether the provider demands this bit of `mr_mode`.
    pub fn has_mode(&self, bit: u32) -> bool {
        self.mr_mode & bit != 0
    }

    /// A key that keeps out whoever has not been told it. Some providers choose their own instead.
    fn random_key(&self) -> Result<u64> {
        let random = getrandom::u64()
            .map_err(|cause| error("getrandom", None, cause.raw_os_error().unwrap_or(0)))?;
        Ok(random >> (64 - 8 * self.key_bytes))
    }
}

/// Registered memory. Dropping this closes the registration.
pub struct Registration {
    object: Object<fid_mr>,
    memory: Source,
    _domain: Rc<Domain>,
}

impl Registration {
    /// Registers host memory, or that of `gpu`, for use through `endpoint`. The memory is in use
    /// until the result is dropped. Only memory that is a view of a `Dest` is written through it.
    pub fn new(
        domain: &Rc<Domain>,
        endpoint: &Object<fid_ep>,
        memory: Source,
        gpu: Option<Accelerator>,
        access: u32,
    ) -> Result<Self> {
        let range = iovec { iov_base: memory.address().cast_mut().cast(), iov_len: memory.len() };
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
        let object = loop {
            attr.requested_key = domain.random_key()?;
            let mut status = 0;
            let object = Object::open("fi_mr_regattr", |out| {
                // SAFETY: the domain is open, and the memory is valid while this operation uses it.
                status = unsafe { call!(domain.object, mr.regattr(&attr, 0, out)) };
                status
            });
            if status != -(FI_ENOKEY as i32) || attempts.next().is_none() {
                break object?;
            }
        };
        if domain.has_mode(FI_MR_ENDPOINT) {
            object.bind("fi_mr_bind", endpoint, 0)?;
            object.enable("fi_mr_enable")?;
        }
        Ok(Self { object, memory, _domain: domain.clone() })
    }

    fn fields(&self) -> &fid_mr {
        // SAFETY: the registration is open, and libfabric sets these fields only while `new` runs.
        unsafe { &*self.object.as_ptr() }
    }

    pub fn covers(&self, part: Source) -> bool {
        let offset = part.address().addr().checked_sub(self.memory.address().addr());
        offset.is_some_and(|offset| self.memory.try_slice(offset, part.len()).is_some())
    }

    /// What a post passes with a buffer in this memory.
    pub fn descriptor(&self) -> *mut c_void {
        self.fields().mem_desc
    }

    /// What a peer needs to reach this memory.
    pub fn key(&self) -> u64 {
        self.fields().key
    }
}
