//! A PE's memory as its NIC sees it: registrations, and GPU addresses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{mem, ptr, slice};

use symheap_libfabric_sys::*;

use crate::profile::Profile;

/// No process has an address with this bit, so a CPU that touches GPU memory crashes.
const GPU_BIT: usize = 1 << 53;

/// The simulated GPU address of some host memory, which then backs that GPU memory.
pub fn on_gpu(backing: *mut u8) -> *mut u8 {
    backing.map_addr(|address| address | GPU_BIT)
}

pub fn is_on_gpu(address: usize) -> bool {
    address & GPU_BIT != 0
}

/// The host memory that backs a host address or a GPU address.
pub fn backing(address: usize) -> *mut u8 {
    (address & !GPU_BIT) as *mut u8
}

/// A mask for the low `bytes` of a word.
pub(crate) fn mask(bytes: usize) -> u64 {
    u64::MAX.checked_shr(64 - 8 * bytes.min(8) as u32).unwrap_or(0)
}

pub(crate) fn is_mapped(range: &Range<usize>) -> bool {
    // SAFETY: asking the page size has no conditions.
    let within = range.start % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page = backing(range.start - within).cast();
    // SAFETY: with this flag the call only looks at the mappings.
    unsafe { libc::msync(page, within + range.len(), libc::MS_ASYNC) == 0 }
}

pub(crate) struct Registration {
    pub range: Range<usize>,
    pub access: u32,
    pub key: u64,
    pub is_bound: bool,
    pub is_enabled: bool,
}

impl Registration {
    fn allows(&self, range: &Range<usize>, access: u32) -> bool {
        self.is_enabled
            && self.access & access != 0
            && self.range.start <= range.start
            && range.end <= self.range.end
    }
}

/// The local buffer of a post.
#[derive(Clone)]
pub(crate) struct Local {
    pub range: Range<usize>,
    pub descriptor: usize,
    pub access: u32,
}

/// The remote side of a read or a write.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub address: u64,
    pub key: u64,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// By descriptor.
    pub registrations: BTreeMap<usize, Registration>,
    /// Writes to GPU memory that are not visible yet, each with its address.
    unflushed: Vec<(usize, Vec<u8>)>,
    pub needs_flush: bool,
}

impl Memory {
    pub fn pinned_bytes(&self) -> usize {
        self.registrations.values().map(|known| known.range.len()).sum()
    }

    /// Whether the buffer has the descriptor that it needs, or none and needs none.
    pub fn admits(&self, profile: &Profile, local: &Local) -> bool {
        if local.descriptor == 0 {
            return profile.mr_mode & FI_MR_LOCAL == 0 && !is_on_gpu(local.range.start);
        }
        let registration = self.registrations.get(&local.descriptor);
        registration.is_some_and(|known| known.allows(&local.range, local.access))
    }

    /// Where a peer's access goes, if its key allows it.
    pub fn find(&self, profile: &Profile, at: Remote, len: usize, access: u32) -> Option<usize> {
        let known = self.registrations.values().find(|known| known.key == at.key)?;
        let base = if profile.mr_mode & FI_MR_VIRT_ADDR == 0 { known.range.start } else { 0 };
        let start = base.checked_add(at.address as usize)?;
        known.allows(&(start..start.checked_add(len)?), access).then_some(start)
    }

    /// # Safety
    /// The range is lent or registered.
    pub unsafe fn load(start: usize, len: usize) -> Vec<u8> {
        // SAFETY: lent or registered memory is live, on either side.
        unsafe { slice::from_raw_parts(backing(start), len) }.to_vec()
    }

    /// # Safety
    /// The range is lent or registered, and on a GPU stays live until any `flush`.
    pub unsafe fn store(&mut self, start: usize, bytes: Vec<u8>) {
        if is_on_gpu(start) && self.needs_flush {
            return self.unflushed.push((start, bytes));
        }
        // SAFETY: lent or registered memory is live, and the bytes are a copy.
        unsafe { ptr::copy(bytes.as_ptr(), backing(start), bytes.len()) };
    }

    pub fn flush(&mut self) {
        for (start, bytes) in mem::take(&mut self.unflushed) {
            // SAFETY: the caller of `store` keeps the range live until this flush.
            unsafe { self.store(backing(start).addr(), bytes) };
        }
    }
}
