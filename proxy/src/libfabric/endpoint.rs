//! The open endpoint, as a [`Provider`]: posts work, and turns completions into events.
//!
//! It meets whatever modes the provider demands, such as `FI_CONTEXT` and `FI_MR_LOCAL`, so that
//! the engine need not know of them.

use std::ffi::c_void;
use std::fmt;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::rc::Rc;

use symheap_libfabric_sys::*;

use super::catalog::{Catalog, Port};
use super::domain::{Domain, Registration};
use super::info::API_VERSION;
use super::library::{check, error, keeping_signal_handlers, outcome};
use super::object::{Object, call};
use super::queue::{CompletionQueue, Completions, QUEUE_SIZE};
use crate::buffer::{Dest, Mapped, Side, Source};
use crate::fabric::{LONG_MESSAGE_BYTES, MESSAGE_BYTES};
use crate::provider::{Accelerator, Event, Limits, Posted, Provider, Region, Result, Work};

/// Any peer, as the source of a receive.
const FI_ADDR_UNSPEC: fi_addr_t = fi_addr_t::MAX;
/// The most posts that are unfinished at once. The queue's other half is left for peers' writes.
const CONTEXTS: usize = QUEUE_SIZE / 2;

/// What is kept for an unfinished post. Its completion points back to it.
#[repr(C)]
#[derive(Default)]
struct Context {
    /// The provider's own, under `FI_CONTEXT` and `FI_CONTEXT2`.
    scratch: fi_context2,
    tag: u64,
    /// The libfabric call and the peer, for the message if the work fails.
    what: (&'static str, Option<u32>),
    /// The transfer's local buffer, where the provider needs that registered.
    registration: Option<Registration>,
}

struct Contexts {
    /// Never resized, since the provider holds pointers into it.
    all: Vec<Context>,
    /// The indices of those that no post has.
    spare: Vec<usize>,
}

impl Contexts {
    /// Frees the context that a completion points to, and returns it.
    fn recycle(&mut self, context: *mut c_void) -> Option<&Context> {
        let index = context.addr().checked_sub(self.all.as_ptr().addr())? / size_of::<Context>();
        let context = self.all.get_mut(index)?;
        context.registration = None;
        self.spare.push(index);
        Some(context)
    }
}

/// One PE's libfabric endpoint.
pub struct Endpoint {
    // Fields drop in this order: registrations close before the endpoint, the endpoint before what
    // it is bound to, and all of them before the contexts are freed.
    /// The message buffers, under `FI_MR_LOCAL`.
    buffers: Option<Registration>,
    exposed: Vec<Registration>,
    object: Object<fid_ep>,
    addresses: Object<fid_av>,
    queue: CompletionQueue,
    domain: Rc<Domain>,
    contexts: Contexts,
    /// Indexed by PE.
    peers: Vec<fi_addr_t>,
    inject_size: usize,
    /// Whether RMA may be tried on GPU memory.
    reaches_gpus: bool,
    /// The GPU on whose memory RMA has been found to work.
    gpu: Option<Accelerator>,
}

// SAFETY: `FI_THREAD_DOMAIN` allows any thread, one at a time. Every object of the domain, and
// every `Rc` of it, is inside the endpoint and moves with it.
unsafe impl Send for Endpoint {}

/// Where its device cannot reach a GPU, efa would copy with CUDA calls, which may wait for the
/// program's kernels. Returns whether it can do without them.
fn forbid_cuda_calls(endpoint: &Object<fid_ep>) -> bool {
    let (level, option, permitted) = (FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, false);
    // SAFETY: the endpoint is open, and the option is a `bool`.
    unsafe { call!(endpoint, ops.setopt(level, option, (&raw const permitted).cast(), 1)) == 0 }
}

impl Endpoint {
    /// Opens one of the catalog's ports. With `gpu_rma`, RMA reaches GPU memory if it can.
    pub fn open(catalog: &Catalog, port: &Port, npes: u32, gpu_rma: bool) -> Result<Self> {
        keeping_signal_handlers(|| {
            Self::open_on(Domain::open(catalog.library, catalog.offer(port, gpu_rma)?)?, npes)
        })
    }

    fn open_on(domain: Rc<Domain>, npes: u32) -> Result<Self> {
        let queue = CompletionQueue::open(&domain)?;
        let mut attr =
            fi_av_attr { type_: FI_AV_TABLE, count: npes as usize, ..Default::default() };
        // SAFETY: the domain is open, and the attributes outlive the call.
        let addresses = Object::open("fi_av_open", |out| unsafe {
            call!(domain.object, ops.av_open(&mut attr, out, null_mut()))
        })?;
        // SAFETY: the domain is open, and was opened from this offer.
        let object = Object::open("fi_endpoint", |out| unsafe {
            call!(domain.object, ops.endpoint(domain.info.as_ptr(), out, null_mut()))
        })?;
        let offer = domain.info.first();
        let may_call_cuda = offer.core_name() == "efa" && domain.version >= API_VERSION;
        let reaches_gpus = offer.reaches_gpus() && (!may_call_cuda || forbid_cuda_calls(&object));
        object.bind("fi_ep_bind", &addresses, 0)?;
        object.bind("fi_ep_bind", &queue.object, FI_TRANSMIT | FI_RECV)?;
        object.enable("fi_enable")?;
        let all = (0..CONTEXTS).map(|_| Context::default()).collect();
        Ok(Self {
            buffers: None,
            exposed: Vec::new(),
            object,
            addresses,
            queue,
            inject_size: offer.inject_size,
            domain,
            contexts: Contexts { all, spare: (0..CONTEXTS).collect() },
            peers: vec![FI_ADDR_UNSPEC; npes as usize],
            reaches_gpus,
            gpu: None,
        })
    }

    /// This endpoint's address, which peers pass to `add_peer`.
    pub fn address(&self) -> Result<Vec<u8>> {
        let mut address = vec![0u8; 512];
        let mut len = address.len();
        // SAFETY: the endpoint is open, and `len` says how much room there is.
        check("fi_getname", unsafe {
            call!(self.object, cm.getname(address.as_mut_ptr().cast(), &mut len))
        })?;
        address.truncate(len);
        Ok(address)
    }

    /// Notes a PE's address. The connection to it is made on first use.
    ///
    /// # Safety
    /// `address` came from an endpoint of the same provider.
    pub unsafe fn add_peer(&mut self, pe: u32, address: &[u8]) -> Result<()> {
        let (address, peer) = (address.as_ptr().cast(), &mut self.peers[pe as usize]);
        // SAFETY: one address goes in, in the provider's format, and one handle comes out.
        match unsafe { call!(self.addresses, ops.insert(address, 1, peer, 0, null_mut())) } {
            1 => Ok(()),
            0 => Err(error("fi_av_insert", Some(pe), libc::EADDRNOTAVAIL)),
            status => Err(error("fi_av_insert", Some(pe), status)),
        }
    }

    fn register(&self, memory: Source, access: u32) -> Result<Registration> {
        let gpu = self.gpu.filter(|_| memory.side() == Side::Gpu);
        Registration::new(&self.domain, &self.object, memory, gpu, access)
    }

    /// Turns a failed completion into an error, unless a stranger can have caused it.
    #[cold]
    fn explain(&mut self, failure: fi_cq_err_entry) -> Result<Event> {
        match self.contexts.recycle(failure.op_context) {
            // No PE sends more than a buffer holds, so a truncated message is a stranger's. The
            // engine drops an empty one.
            Some(&Context { tag, what: (_, None), .. })
                if failure.err.abs() == FI_ETRUNC as i32 =>
            {
                Ok(Event::Completed { tag, len: 0 })
            }
            Some(&Context { what: (call, pe), .. }) => Err(error(call, pe, failure.err)),
            None => Err(error("a transfer", None, failure.err)),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // The registrations of unfinished transfers must close before the endpoint, too.
        self.contexts.all.iter_mut().for_each(|context| context.registration = None);
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let provider = self.domain.info.first().name();
        out.debug_struct("Endpoint").field("provider", &provider).finish_non_exhaustive()
    }
}

// SAFETY: libfabric has finished with a post's buffer at its one completion, and with registered
// memory when the registration closes. Each completion's tag is that of its own post's context.
unsafe impl Provider for Endpoint {
    fn limits(&self) -> Limits {
        let offer = self.domain.info.first();
        // TCP with no layer above it has no eager limit.
        let is_stream = offer.endpoint.protocol == FI_PROTO_XNET;
        Limits {
            max_message: if is_stream { LONG_MESSAGE_BYTES } else { MESSAGE_BYTES },
            max_transfer: offer.endpoint.max_msg_size,
            cq_data_mask: match offer.write_data_size() {
                ..4 => 0,
                4..8 => u32::MAX.into(),
                8.. => u64::MAX,
            },
        }
    }

    fn use_buffers(&mut self, buffers: Dest) -> Result<()> {
        if self.domain.has_mode(FI_MR_LOCAL) {
            self.buffers = Some(self.register(buffers.source(), FI_SEND | FI_RECV)?);
        }
        Ok(())
    }

    fn use_gpu(&mut self, gpu: Accelerator, sample: Mapped) -> bool {
        // A provider offers the capability even where the kernel module for it is missing.
        let Self { domain, object, .. } = self;
        let register =
            || Registration::new(domain, object, sample.source(), Some(gpu), FI_REMOTE_WRITE);
        self.gpu = (self.reaches_gpus && register().is_ok()).then_some(gpu);
        self.gpu.is_some()
    }

    fn expose(&mut self, memory: Mapped) -> Result<Region> {
        let registration = self.register(memory.source(), FI_REMOTE_READ | FI_REMOTE_WRITE)?;
        let key = registration.key();
        self.exposed.push(registration);
        let is_virtual = self.domain.has_mode(FI_MR_VIRT_ADDR);
        Ok(Region { key, address: if is_virtual { memory.address() as u64 } else { 0 } })
    }

    fn withdraw(&mut self, Region { key, .. }: Region) {
        self.exposed.retain(|registration| registration.key() != key);
    }

    fn post(&mut self, work: Work, tag: u64) -> Result<Posted> {
        let (call, pe, local, access) = match work {
            Work::Receive { dest } => ("fi_recv", None, dest.source(), None),
            Work::Send { pe, source } => ("fi_send", Some(pe), source, None),
            Work::Write { pe, source, .. } => ("fi_writedata", Some(pe), source, Some(FI_WRITE)),
            Work::Read { pe, dest, .. } => ("fi_read", Some(pe), dest.source(), Some(FI_READ)),
        };
        let is_on_gpu = local.side() == Side::Gpu;
        assert!(!is_on_gpu || access.is_some() && self.gpu.is_some(), "{call} of GPU memory");
        let (start, len) = (local.address().cast_mut().cast::<c_void>(), local.len());
        let endpoint = &self.object;
        let peer = pe.map_or(FI_ADDR_UNSPEC, |pe| self.peers[pe as usize]);
        if matches!(work, Work::Send { .. }) && len <= self.inject_size {
            // SAFETY: the source is valid host memory, and is copied before the call returns.
            let status = unsafe { call!(endpoint, msg.inject(start, len, peer)) };
            let is_sent = outcome("fi_inject", pe, status)?;
            return Ok(if is_sent { Posted::Copied } else { Posted::Refused });
        }

        let Some(&index) = self.contexts.spare.last() else { return Ok(Posted::Refused) };
        // Providers that need this keep a cache of registrations, so repeating it is cheap.
        let access = access.filter(|_| is_on_gpu || self.domain.has_mode(FI_MR_LOCAL));
        let registration = access.map(|access| self.register(local, access)).transpose()?;
        let desc = registration.as_ref().or(self.buffers.as_ref());
        let desc = desc.map_or(null_mut(), Registration::descriptor);
        let slot = &mut self.contexts.all[index];
        (slot.tag, slot.what) = (tag, (call, pe));
        let context = self.contexts.all.as_mut_ptr().wrapping_add(index).cast();
        // SAFETY: the buffer and the context stay valid until the completion, and only a `Dest` is
        // written.
        let status = unsafe {
            match work {
                Work::Receive { .. } => call!(endpoint, msg.recv(start, len, desc, peer, context)),
                Work::Send { .. } => call!(endpoint, msg.send(start, len, desc, peer, context)),
                Work::Write { remote: Region { address, key }, cq_data, .. } => call!(
                    endpoint,
                    rma.writedata(start, len, desc, cq_data, peer, address, key, context)
                ),
                Work::Read { remote: Region { address, key }, .. } => {
                    call!(endpoint, rma.read(start, len, desc, peer, address, key, context))
                }
            }
        };
        if !outcome(call, pe, status)? {
            return Ok(Posted::Refused);
        }
        self.contexts.all[index].registration = registration;
        self.contexts.spare.pop();
        Ok(Posted::Started)
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let entries = match self.queue.read()? {
            Completions::Succeeded(entries) => entries,
            Completions::Failed(failure) => {
                return self.explain(failure).map(|event| events.push(event));
            }
        };
        for entry in entries {
            if entry.flags & u64::from(FI_REMOTE_WRITE) != 0 {
                events.push(Event::RemoteWrite { cq_data: entry.data });
            } else if let Some(context) = self.contexts.recycle(entry.op_context) {
                events.push(Event::Completed { tag: context.tag, len: entry.len });
            }
        }
        Ok(())
    }

    fn wait_fd(&self) -> Option<RawFd> {
        self.queue.wait_fd
    }

    fn may_sleep(&mut self) -> Result<bool> {
        self.queue.may_sleep()
    }
}
