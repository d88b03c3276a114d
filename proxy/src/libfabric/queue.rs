//! An endpoint's completion queue, and the file descriptor on which the proxy sleeps for it.

use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::rc::Rc;

use symheap_libfabric_sys::*;

use super::domain::Domain;
use super::library::outcome;
use super::object::{Object, call};
use crate::provider::Result;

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
    /// A second queue, which stays empty and only lends its file descriptor. See `open`.
    sockets: Option<Object<fid_cq>>,
    domain: Rc<Domain>,
    /// `None` if the provider has none that works. The proxy then polls.
    pub wait_fd: Option<RawFd>,
    entries: [fi_cq_data_entry; READ_SIZE],
}

impl CompletionQueue {
    /// Opens a queue with room for `size` completions.
    pub fn open(domain: &Rc<Domain>, size: usize) -> Result<Self> {
        let open = |size, wait_obj| {
            let format = FI_CQ_FORMAT_DATA;
            let mut attr = fi_cq_attr { size, format, wait_obj, ..Default::default() };
            // SAFETY: the domain is open, and the attributes outlive the call.
            Object::open("fi_cq_open", |out| unsafe {
                call!(domain.object, ops.cq_open(&mut attr, out, null_mut()))
            })
        };
        // In releases 1.x, this protocol's descriptor watches all of the domain's sockets, and a
        // pipe that each completion writes to. That costs system calls, and `fi_trywait` never
        // empties the pipe. Completions arise only within our own calls, so the sockets are enough,
        // and the descriptor of a queue that has no completions watches just those.
        let is_xnet =
            domain.version >> 16 == 1 && domain.info.first().endpoint.protocol == FI_PROTO_XNET;
        let sockets = is_xnet.then(|| open(1, FI_WAIT_FD)).transpose()?;
        let can_wait = !is_xnet && domain.info.first().quirks().announces_arrivals;
        let waitable = can_wait.then(|| open(size, FI_WAIT_FD).ok()).flatten();
        let wait_fd = sockets.as_ref().or(waitable.as_ref()).and_then(|queue| {
            let mut fd: RawFd = -1;
            let (command, out) = (FI_GETWAIT as i32, (&raw mut fd).cast());
            // SAFETY: the queue is open, and for `FI_WAIT_FD` the command writes one descriptor.
            let status = unsafe { call!(queue.fid(), ops.control(command, out)) };
            (status >= 0 && fd >= 0).then_some(fd)
        });
        let object = match waitable {
            Some(object) => object,
            None => open(size, FI_WAIT_NONE)?,
        };
        let entries = [fi_cq_data_entry::default(); READ_SIZE];
        Ok(Self { object, sockets, domain: domain.clone(), wait_fd, entries })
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
        if self.sockets.is_some() {
            // SAFETY: the queue is open, and a read of no entries writes nothing.
            let status = unsafe { call!(self.object, ops.read(null_mut(), 0)) };
            // Such a read fails with `FI_EAGAIN` only if the queue is empty.
            return Ok(status != -(FI_EAVAIL as isize) && !outcome("fi_cq_read", None, status)?);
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
