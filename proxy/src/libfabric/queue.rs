//! An endpoint's completion queue, and the file descriptor on which the proxy sleeps for it.

use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::rc::Rc;

use symheap_libfabric_sys::*;

use super::domain::Domain;
use super::library::{check, outcome};
use super::object::{Object, call};
use crate::provider::Result;

/// The completions that the queue has room for.
pub const QUEUE_SIZE: usize = 1024;
/// The most completions that one read takes.
const READ_SIZE: usize = 32;

/// What a read of the queue found.
pub enum Completions<'a> {
    Succeeded(&'a [fi_cq_data_entry]),
    Failed(fi_cq_err_entry),
}

/// The fields are in the order that they must close in.
pub struct CompletionQueue {
    pub object: Object<fid_cq>,
    wait_set: Option<Object<fid_wait>>,
    domain: Rc<Domain>,
    /// `None` if the provider has none. The proxy then polls on a timer.
    pub wait_fd: Option<RawFd>,
    entries: [fi_cq_data_entry; READ_SIZE],
}

impl CompletionQueue {
    pub fn open(domain: &Rc<Domain>) -> Result<Self> {
        // In releases 1.x this protocol's `fi_trywait` does nothing, so its file descriptor stays
        // readable for ever. Waiting on a wait set does clear it, but 2.x deprecates those.
        let needs_wait_set =
            domain.version >> 16 == 1 && domain.info.first().endpoint.protocol == FI_PROTO_XNET;
        let wait_set = needs_wait_set.then(|| {
            let mut attr = fi_wait_attr { wait_obj: FI_WAIT_FD, flags: 0 };
            // SAFETY: the fabric is open, and the attributes outlive the call.
            Object::open("fi_wait_open", |out| unsafe {
                call!(domain.fabric, ops.wait_open(&mut attr, out))
            })
        });
        let wait_set = wait_set.transpose()?;

        let open = |wait_obj| {
            let (size, format) = (QUEUE_SIZE, FI_CQ_FORMAT_DATA);
            let wait_set = wait_set.as_ref().map_or(null_mut(), Object::as_ptr);
            let mut attr = fi_cq_attr { size, format, wait_obj, wait_set, ..Default::default() };
            // SAFETY: the domain is open, and so is the wait set if there is one.
            Object::open("fi_cq_open", |out| unsafe {
                call!(domain.object, ops.cq_open(&mut attr, out, null_mut()))
            })
        };
        let object = match wait_set {
            Some(_) => open(FI_WAIT_SET)?,
            None => open(FI_WAIT_FD).or_else(|_| open(FI_WAIT_NONE))?,
        };
        let mut fd: RawFd = -1;
        let (command, out) = (FI_GETWAIT as i32, (&raw mut fd).cast());
        // SAFETY: the queue is open, and for `FI_WAIT_FD` the command writes one file descriptor.
        let status = unsafe { call!(object.fid(), ops.control(command, out)) };
        let wait_fd = (status >= 0 && fd >= 0).then_some(fd);
        let entries = [fi_cq_data_entry::default(); READ_SIZE];
        Ok(Self { object, wait_set, domain: domain.clone(), wait_fd, entries })
    }

    /// Lets the provider make progress, and takes the next completions, of which there may be none.
    #[inline]
    pub fn read(&mut self) -> Result<Completions<'_>> {
        let entries = self.entries.as_mut_ptr().cast();
        // SAFETY: the queue writes at most that many entries, in the format that it was opened
        // with.
        let count = unsafe { call!(self.object, ops.read(entries, READ_SIZE)) };
        if count == -(FI_EAVAIL as isize) {
            return self.read_failure();
        }
        let count = if outcome("fi_cq_read", None, count)? { count as usize } else { 0 };
        Ok(Completions::Succeeded(&self.entries[..count]))
    }

    /// Takes the failure at the head of the queue, which holds up all behind it.
    #[cold]
    fn read_failure(&mut self) -> Result<Completions<'_>> {
        let mut failure = fi_cq_err_entry::default();
        // SAFETY: the entry has the layout of the interface version that was asked for.
        let status = unsafe { call!(self.object, ops.readerr(&mut failure, 0)) };
        let has_read = outcome("fi_cq_readerr", None, status)?;
        Ok(if has_read { Completions::Failed(failure) } else { Completions::Succeeded(&[]) })
    }

    /// Arms `wait_fd`. False means that work is waiting already.
    pub fn may_sleep(&mut self) -> Result<bool> {
        if let Some(set) = &self.wait_set {
            // SAFETY: the set is open. With no time allowed, the call only arms it.
            let status = unsafe { call!(set, ops.wait(0)) };
            let is_idle = status == -(FI_ETIMEDOUT as i32);
            return if is_idle { Ok(true) } else { check("fi_wait", status).map(|()| false) };
        }
        if self.wait_fd.is_none() {
            return Ok(true);
        }
        let mut queue = self.object.fid().as_ptr();
        // SAFETY: the fabric is open, and the list holds one of its open queues.
        let status = unsafe { call!(self.domain.fabric, ops.trywait(&mut queue, 1)) };
        outcome("fi_trywait", None, status as isize)
    }
}
