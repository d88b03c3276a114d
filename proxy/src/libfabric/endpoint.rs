//! Posts work to an open endpoint and reads its completions.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::{NonNull, null_mut};

use symheap_libfabric_sys::*;

use super::catalog::{Catalog, Port};
use super::library::{check, error, keeping_signal_handlers};
use super::object::{Object, call};
use super::open::{Objects, QUEUE_SIZE};
use crate::memory::Side;
use crate::provider::{Accelerator, Event, Limits, Post, Posted, Provider, Region, Result, Work};

/// Any peer, as the source of a receive.
const FI_ADDR_UNSPEC: fi_addr_t = fi_addr_t::MAX;
const AGAIN: isize = -(FI_EAGAIN as isize);

/// What a completion points back to.
#[repr(C)]
#[derive(Default)]
struct Context {
    /// The provider's own, under `FI_CONTEXT` and `FI_CONTEXT2`.
    scratch: fi_context2,
    tag: u64,
    /// For the message, should the work fail.
    what: (&'static str, Option<u32>),
    /// The transfer's local side, where the provider needs that registered.
    registration: Option<Object<fid_mr>>,
}

/// Registrations must close before the objects, and the objects before the contexts are freed.
pub struct Endpoint {
    registrations: Vec<Object<fid_mr>>,
    exposed: Vec<Object<fid_mr>>,
    objects: Objects,
    /// Never resized, since the provider holds pointers into it.
    contexts: Box<[Context]>,
    spare: Vec<usize>,
    /// By PE.
    peers: Vec<fi_addr_t>,
    /// The message buffers' descriptor, under `FI_MR_LOCAL`.
    buffers: *mut c_void,
    inject_size: usize,
    /// The GPU whose memory RMA reaches.
    gpu: Option<Accelerator>,
}

// SAFETY: the raw pointers are libfabric's, and `FI_THREAD_DOMAIN` allows one thread at a time.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Opens one of the catalog's ports. With `gpu_rma`, RMA reaches GPU memory if it can.
    pub fn open(catalog: &Catalog, port: &Port, npes: u32, gpu_rma: bool) -> Result<Self> {
        let open = || Objects::open(catalog.library, catalog.offer(port, gpu_rma)?, npes);
        let objects = keeping_signal_handlers(open)?;
        // Half of the queue is left for the notices of peers' writes.
        let contexts = QUEUE_SIZE / 2;
        Ok(Self {
            registrations: Vec::new(),
            exposed: Vec::new(),
            inject_size: objects.info.first().inject_size(),
            objects,
            contexts: (0..contexts).map(|_| Context::default()).collect(),
            spare: (0..contexts).collect(),
            peers: vec![FI_ADDR_UNSPEC; npes as usize],
            buffers: null_mut(),
            gpu: None,
        })
    }

    /// What peers pass to `add_peer`.
    pub fn address(&self) -> Result<Vec<u8>> {
        self.objects.own_address()
    }

    /// Connections are made on first use, not here.
    ///
    /// # Safety
    /// `address` came from an endpoint of the same provider.
    pub unsafe fn add_peer(&mut self, pe: u32, address: &[u8]) -> Result<()> {
        let (address, peer) = (address.as_ptr().cast(), &mut self.peers[pe as usize]);
        // SAFETY: one address goes in, in the provider's format, and one handle comes out.
        match unsafe { call!(self.objects.addresses, ops.insert(address, 1, peer, 0, null_mut())) }
        {
            1 => Ok(()),
            0 => Err(error("fi_av_insert", Some(pe), libc::EADDRNOTAVAIL)),
            status => Err(error("fi_av_insert", Some(pe), status)),
        }
    }

    /// Frees the context that a completion points to, and returns it.
    fn recycle(&mut self, context: *mut c_void) -> Option<&Context> {
        let index =
            context.addr().checked_sub(self.contexts.as_ptr().addr())? / size_of::<Context>();
        let context = self.contexts.get_mut(index)?;
        context.registration = None;
        self.spare.push(index);
        Some(context)
    }

    /// `-FI_EAVAIL` stays until the failure has been read.
    #[cold]
    fn read_failure(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let mut failure = fi_cq_err_entry::default();
        // SAFETY: the entry has the layout of the interface version that was asked for.
        let status = unsafe { call!(self.objects.queue, ops.readerr(&mut failure, 0)) };
        if status < 0 {
            return outcome("fi_cq_readerr", None, status).map(drop);
        }
        match self.recycle(failure.op_context) {
            // No PE sends more than a buffer holds, so this is a stranger's. Empty, it is dropped.
            Some(&Context { tag, what: (_, None), .. })
                if failure.err.abs() == FI_ETRUNC as i32 =>
            {
                events.push(Event::Completed { tag, len: 0 });
                Ok(())
            }
            Some(&Context { what: (call, pe), .. }) => Err(error(call, pe, failure.err)),
            None => Err(error("a transfer", None, failure.err)),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.contexts.iter_mut().for_each(|context| context.registration = None);
    }
}

/// Whether a call went through. `-FI_EAGAIN` is no error.
#[inline]
fn outcome(call: &'static str, pe: Option<u32>, status: isize) -> Result<bool> {
    match status {
        0.. => Ok(true),
        AGAIN => Ok(false),
        _ => Err(error(call, pe, status as i32)),
    }
}

fn descriptor(registration: &Object<fid_mr>) -> *mut c_void {
    // SAFETY: the registration is open.
    unsafe { (*registration.as_ptr()).mem_desc }
}

impl Provider for Endpoint {
    fn limits(&self) -> Limits {
        let offer = self.objects.info.first();
        Limits {
            max_transfer: offer.endpoint().max_msg_size,
            notice_mask: match offer.write_data_size() {
                ..4 => 0,
                4..8 => u32::MAX.into(),
                8.. => u64::MAX,
            },
        }
    }

    unsafe fn use_buffers(&mut self, buffers: NonNull<[u8]>) -> Result<()> {
        if self.objects.has_mode(FI_MR_LOCAL) {
            // SAFETY: passed on from the caller.
            let registration = unsafe { self.objects.register(buffers, None, FI_SEND | FI_RECV) }?;
            self.buffers = descriptor(&registration);
            self.registrations.push(registration);
        }
        Ok(())
    }

    unsafe fn use_gpu(&mut self, gpu: Accelerator, sample: NonNull<[u8]>) -> bool {
        // A provider offers the capability even where the kernel module for it is missing.
        // SAFETY: the registration closes at once.
        let registers =
            || unsafe { self.objects.register(sample, Some(gpu), FI_REMOTE_WRITE) }.is_ok();
        self.gpu = (self.objects.reaches_gpus && registers()).then_some(gpu);
        self.gpu.is_some()
    }

    unsafe fn expose(&mut self, memory: NonNull<[u8]>, side: Side) -> Result<Region> {
        let gpu = self.gpu.filter(|_| side == Side::Gpu);
        // SAFETY: passed on from the caller.
        let registration =
            unsafe { self.objects.register(memory, gpu, FI_REMOTE_READ | FI_REMOTE_WRITE) }?;
        // SAFETY: the registration is open.
        let key = unsafe { (*registration.as_ptr()).key };
        self.exposed.push(registration);
        let address =
            if self.objects.has_mode(FI_MR_VIRT_ADDR) { memory.addr().get() as u64 } else { 0 };
        Ok(Region { key, address })
    }

    fn withdraw(&mut self, Region { key, .. }: Region) {
        // SAFETY: the registrations are open.
        let is_other =
            |registration: &Object<fid_mr>| unsafe { (*registration.as_ptr()).key } != key;
        self.exposed.retain(is_other);
    }

    unsafe fn post(&mut self, Post { work, local, side, tag }: Post) -> Result<Posted> {
        let (start, len) = (local.as_ptr().cast::<c_void>(), local.len());
        let endpoint = &self.objects.endpoint;
        let (call, pe, access) = match work {
            Work::Receive => ("fi_recv", None, None),
            Work::Send { pe } => ("fi_send", Some(pe), None),
            Work::Write { pe, .. } => ("fi_writedata", Some(pe), Some(FI_WRITE)),
            Work::Read { pe, .. } => ("fi_read", Some(pe), Some(FI_READ)),
        };
        let peer = pe.map_or(FI_ADDR_UNSPEC, |pe| self.peers[pe as usize]);
        if matches!(work, Work::Send { .. }) && len <= self.inject_size {
            // SAFETY: the message is copied before this returns.
            let sent =
                outcome("fi_inject", pe, unsafe { call!(endpoint, msg.inject(start, len, peer)) })?;
            return Ok(if sent { Posted::Copied } else { Posted::Refused });
        }

        let Some(&index) = self.spare.last() else { return Ok(Posted::Refused) };
        // Providers that need this keep a cache of registrations, so repeating it is cheap.
        let gpu = self.gpu.filter(|_| side == Side::Gpu);
        let access = access.filter(|_| gpu.is_some() || self.objects.has_mode(FI_MR_LOCAL));
        // SAFETY: the registration closes at the completion, until which the memory is lent.
        let registration = access
            .map(|access| unsafe { self.objects.register(local, gpu, access) })
            .transpose()?;
        let desc = registration.as_ref().map_or(self.buffers, descriptor);
        let slot = &mut self.contexts[index];
        (slot.tag, slot.what) = (tag, (call, pe));
        let context = (&raw mut *slot).cast();
        // SAFETY: the memory and the context stay valid until the completion.
        let status = unsafe {
            match work {
                Work::Receive => call!(endpoint, msg.recv(start, len, desc, peer, context)),
                Work::Send { .. } => call!(endpoint, msg.send(start, len, desc, peer, context)),
                Work::Write { remote: Region { address, key }, notice, .. } => {
                    call!(
                        endpoint,
                        rma.writedata(start, len, desc, notice, peer, address, key, context)
                    )
                }
                Work::Read { remote: Region { address, key }, .. } => {
                    call!(endpoint, rma.read(start, len, desc, peer, address, key, context))
                }
            }
        };
        if !outcome(call, pe, status)? {
            return Ok(Posted::Refused);
        }
        self.contexts[index].registration = registration;
        self.spare.pop();
        Ok(Posted::Started)
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let mut entries = [const { MaybeUninit::<fi_cq_data_entry>::uninit() }; 32];
        // SAFETY: the queue writes at most that many entries, in the format it was opened with.
        let count = unsafe {
            call!(self.objects.queue, ops.read(entries.as_mut_ptr().cast(), entries.len()))
        };
        if count == -(FI_EAVAIL as isize) {
            return self.read_failure(events);
        }
        if !outcome("fi_cq_read", None, count)? {
            return Ok(());
        }
        for entry in &entries[..count as usize] {
            // SAFETY: the queue wrote `count` entries.
            let entry = unsafe { entry.assume_init_ref() };
            if entry.flags & u64::from(FI_REMOTE_WRITE) != 0 {
                events.push(Event::Landed { notice: entry.data });
            } else if let Some(context) = self.recycle(entry.op_context) {
                events.push(Event::Completed { tag: context.tag, len: entry.len });
            }
        }
        Ok(())
    }

    fn wait_fd(&self) -> Option<RawFd> {
        self.objects.wait_fd
    }

    fn may_sleep(&mut self) -> Result<bool> {
        if let Some(set) = &self.objects.wait_set {
            // SAFETY: the set is open. With no time allowed, the call only arms it.
            let status = unsafe { call!(set, ops.wait(0)) };
            let idle = status == -(FI_ETIMEDOUT as i32);
            return if idle { Ok(true) } else { check("fi_wait", status).map(|()| false) };
        }
        if self.objects.wait_fd.is_none() {
            return Ok(true);
        }
        let mut queue = self.objects.queue.fid().as_ptr();
        // SAFETY: the list holds one open queue.
        outcome("fi_trywait", None, unsafe {
            call!(self.objects.fabric, ops.trywait(&mut queue, 1))
        } as isize)
    }
}
