//! The open endpoint, as a [`Provider`]: posts work, and turns completions into events.
//!
//! It meets whatever modes the provider demands, such as `FI_CONTEXT` and `FI_MR_LOCAL`, so that
//! the engine need not know of them.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fmt;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::rc::Rc;

use symheap_libfabric_sys::*;

use super::catalog::{Catalog, Class, Port};
use super::contexts::{Context, Contexts};
use super::domain::{Domain, Registration};
use super::info::{API_VERSION, Extras, core_name};
use super::library::{check, error, keeping_signal_handlers, outcome};
use super::object::{Object, call};
use super::queue::{CompletionQueue, Completions};
use super::quirks::Quirks;
use crate::buffer::{Dest, Mapped, Side, Source};
use crate::fabric::{LONG_MESSAGE_BYTES, MESSAGE_BYTES};
use crate::pinning;
use crate::provider::{
    Accelerator, Event, Limits, NoGpuRma, Order, Posted, Provider, Region, Result, Work,
};

/// Any peer, as the source of a receive.
const FI_ADDR_UNSPEC: fi_addr_t = fi_addr_t::MAX;
/// Asks that a write complete only once its data is in the target's memory.
const DELIVERED: u64 = (FI_COMPLETION | FI_DELIVERY_COMPLETE) as u64;
/// The most sends, writes and reads that are unfinished at once.
const TRANSMITS: usize = 480;
/// The receives to keep posted: the least, and the most where their number follows the job's size.
const RECEIVES: [usize; 2] = [32, 512];
/// The completion queue has room for so many writes from each peer, beside those of our own posts.
const WRITES_PER_PEER: usize = 8;

/// What a job asks of an endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub npes: u32,
    /// Whether RMA should reach GPU memory, if it can.
    pub gpu_rma: bool,
    /// Whether to offload writes, if the provider orders them. By default they are if the NIC
    /// carries them out.
    pub offload: Option<bool>,
    /// Whether Linux tells libfabric's cache of registrations when memory is unmapped.
    pub has_kernel_monitor: bool,
}

/// A libfabric endpoint on one NIC.
pub struct Endpoint {
    // Fields drop in this order: registrations close before the endpoint, the endpoint before what
    // it is bound to, and all of them before the contexts are freed.
    /// The message buffers, under `FI_MR_LOCAL`.
    buffers: Option<Rc<Registration>>,
    /// By their first address.
    exposed: BTreeMap<usize, Rc<Registration>>,
    object: Object<fid_ep>,
    addresses: Object<fid_av>,
    queue: CompletionQueue,
    domain: Rc<Domain>,
    contexts: Contexts,
    /// Indexed by PE.
    peers: Vec<fi_addr_t>,
    inject_size: usize,
    limits: Limits,
    port: Port,
    spare_pins: usize,
    wants_gpus: bool,
    /// Why RMA may not be tried on GPU memory.
    gpu_obstacle: Option<&'static str>,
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

fn limits(domain: &Domain, options: Options) -> Limits {
    let offer = domain.info.first();
    let (quirks, [least, most]) = (offer.quirks(), RECEIVES);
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
        receives: if quirks.matches_in_nic {
            (2 * options.npes as usize).clamp(least, most)
        } else {
            least
        },
        needs_registration: domain.has_mode(FI_MR_LOCAL),
        // By default the cache watches only libc's functions. After a system call that goes round
        // them, it would have the NIC use the old pages.
        takes_private_host: match quirks.caches_registrations {
            true => options.has_kernel_monitor,
            false => !domain.has_mode(FI_MR_LOCAL),
        },
        takes_private_gpu: quirks.caches_registrations,
        order: offer.order(),
        offloads: options.offload.unwrap_or(quirks.has_rdma) && offer.order() != Order::None,
        completes_early: quirks.completes_early,
    }
}

impl Endpoint {
    /// Opens one of the catalog's ports.
    pub fn open(catalog: &Catalog, port: &Port, options: Options) -> Result<Self> {
        let quirks = Quirks::of(core_name(&port.provider));
        let wanted = Extras {
            // Software providers that claim `FI_HMEM` copy with calls that wait for kernels.
            gpus: options.gpu_rma && port.class() == Class::Hardware,
            ordered_writes: options.offload.unwrap_or(quirks.has_rdma) || quirks.completes_early,
        };
        keeping_signal_handlers(|| {
            let domain = Domain::open(catalog.library, catalog.offer(port, wanted)?)?;
            Self::open_on(domain, port, options, wanted)
        })
    }

    fn open_on(domain: Rc<Domain>, port: &Port, options: Options, wanted: Extras) -> Result<Self> {
        let (npes, limits) = (options.npes, limits(&domain, options));
        let posts = TRANSMITS + limits.receives;
        let size = posts + (WRITES_PER_PEER * npes as usize).max(posts);
        let queue = CompletionQueue::open(&domain, size)?;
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
        let gpu_obstacle = match offer.reaches_gpus() {
            _ if port.class() != Class::Hardware => Some("has no RDMA"),
            _ if !wanted.gpus => Some("was told not to reach it, by SYMHEAP_GPU_STAGING"),
            false => Some("offers no FI_HMEM; use a libfabric that was built for this GPU"),
            true if may_call_cuda && !forbid_cuda_calls(&object) => {
                Some("has no GPUDirect RDMA on this machine")
            }
            true => None,
        };
        object.bind("fi_ep_bind", &addresses, 0)?;
        object.bind("fi_ep_bind", &queue.object, FI_TRANSMIT | FI_RECV)?;
        object.enable("fi_enable")?;
        let all = (0..posts).map(|_| Context::default()).collect();
        Ok(Self {
            buffers: None,
            exposed: BTreeMap::new(),
            object,
            addresses,
            queue,
            inject_size: offer.inject_size,
            domain,
            contexts: Contexts { all, spare: (0..posts).collect() },
            peers: vec![FI_ADDR_UNSPEC; npes as usize],
            limits,
            port: port.clone(),
            spare_pins: 0,
            wants_gpus: wanted.gpus,
            gpu_obstacle,
            gpu: None,
        })
    }

    /// Keeps registrations from taking the last so many bytes of `ulimit -l`.
    pub fn leave_pins(&mut self, bytes: usize) {
        self.spare_pins = bytes;
    }

    /// This endpoint's address, which peers pass to `add_peers`.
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

    /// Notes the addresses of some PEs. The connection to each is made on first use. opx goes through
    /// all earlier addresses at each call, so one call should have them all.
    ///
    /// # Safety
    /// Each address came from an endpoint of the same provider.
    pub unsafe fn add_peers(&mut self, peers: &[(u32, &[u8])]) -> Result<()> {
        let addresses = Vec::from_iter(peers.iter().flat_map(|(_, address)| *address).copied());
        let mut handles = vec![FI_ADDR_UNSPEC; peers.len()];
        let (addresses, out) = (addresses.as_ptr().cast(), handles.as_mut_ptr());
        // SAFETY: so many addresses go in, in the provider's format, and as many handles come out.
        let status = unsafe {
            call!(self.addresses, ops.insert(addresses, peers.len(), out, 0, null_mut()))
        };
        check("fi_av_insert", status)?;
        for ((pe, _), handle) in peers.iter().zip(handles) {
            if handle == FI_ADDR_UNSPEC {
                return Err(error("fi_av_insert", Some(*pe), libc::EADDRNOTAVAIL));
            }
            self.peers[*pe as usize] = handle;
        }
        Ok(())
    }

    fn register(&self, memory: Source, access: u32) -> Result<Rc<Registration>> {
        let gpu = self.gpu.filter(|_| memory.side() == Side::Gpu);
        if gpu.is_none() && self.spare_pins != 0 && pinning::room() < memory.len() + self.spare_pins
        {
            return Err(error("fi_mr_regattr", None, libc::ENOMEM));
        }
        Registration::new(&self.domain, &self.object, memory, gpu, access).map(Rc::new)
    }

    /// The registration for a read's or a write's local memory: one that is kept, or else a new one.
    fn registration(&self, local: Source, access: u32) -> Result<Rc<Registration>> {
        let before = self.exposed.range(..=local.address().addr()).next_back();
        let mut kept = self.buffers.iter().chain(before.map(|(_, segment)| segment));
        kept.find(|kept| kept.covers(local))
            .cloned()
            .map_or_else(|| self.register(local, access), Ok)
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
        out.debug_struct("Endpoint").field("port", &self.port).finish_non_exhaustive()
    }
}

// SAFETY: libfabric has finished with a post's buffer at its one completion, and with registered
// memory when the registration closes. Each completion's tag is that of its own post's context.
unsafe impl Provider for Endpoint {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn nic(&self) -> &str {
        &self.port.device
    }

    fn use_buffers(&mut self, buffers: Dest) -> Result<()> {
        if self.limits.needs_registration {
            self.buffers =
                Some(self.register(buffers.source(), FI_SEND | FI_RECV | FI_WRITE | FI_READ)?);
        }
        Ok(())
    }

    fn use_gpu(&mut self, gpu: Accelerator, sample: Mapped) -> std::result::Result<(), NoGpuRma> {
        let Self { domain, object, port: Port { provider, device, .. }, .. } = self;
        let refusal = |why: &str| NoGpuRma {
            reason: format!("{provider} on {device} {why}"),
            is_expected: !self.wants_gpus,
        };
        self.gpu_obstacle.map_or(Ok(()), |why| Err(refusal(why)))?;
        // A provider offers the capability even where the kernel module for it is missing.
        Registration::new(domain, object, sample.source(), Some(gpu), FI_REMOTE_WRITE).map_err(
            |error| {
                refusal(&format!(
                    "cannot register it ({}); load nvidia-peermem, or use a GPU driver and a \
                     libfabric that have dma-buf",
                    error.reason
                ))
            },
        )?;
        self.gpu = Some(gpu);
        Ok(())
    }

    fn expose(&mut self, memory: Mapped) -> Result<Region> {
        let access = FI_REMOTE_READ | FI_REMOTE_WRITE | FI_READ | FI_WRITE;
        let (registration, start) = (self.register(memory.source(), access)?, memory.address());
        let key = registration.key();
        self.exposed.insert(start.addr(), registration);
        let is_virtual = self.domain.has_mode(FI_MR_VIRT_ADDR);
        Ok(Region { key, address: if is_virtual { start as u64 } else { 0 } })
    }

    fn withdraw(&mut self, Region { key, address }: Region) {
        // A provider's cache may give neighbouring segments one key, but then addresses are virtual.
        self.exposed
            .retain(|start, kept| kept.key() != key || ![0, *start as u64].contains(&address));
    }

    fn post(&mut self, work: Work, tag: u64) -> Result<Posted> {
        let (call, pe, local, access) = match work {
            Work::Receive { dest } => ("fi_recv", None, dest.source(), None),
            Work::Send { pe, source } => ("fi_send", Some(pe), source, None),
            Work::Write { pe, source, cq_data, .. } => {
                let call = if cq_data.is_some() { "fi_writedata" } else { "fi_writemsg" };
                (call, Some(pe), source, Some(FI_WRITE))
            }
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
        let needed = access.filter(|_| is_on_gpu || self.limits.needs_registration);
        let registration = match needed.map(|access| self.registration(local, access)).transpose() {
            Ok(registration) => registration,
            Err(error) => return Ok(Posted::Unregistered(error.into())),
        };
        let desc = registration.as_ref().or(self.buffers.as_ref());
        let desc = desc.map_or(null_mut(), |registration| registration.descriptor());
        let slot = &mut self.contexts.all[index];
        (slot.tag, slot.what) = (tag, (call, pe));
        let slot = self.contexts.all.as_mut_ptr().wrapping_add(index);
        let context = slot.cast();
        // SAFETY: the buffer and the context stay valid until the completion, and only a `Dest` is
        // written.
        let status = unsafe {
            match work {
                Work::Receive { .. } => call!(endpoint, msg.recv(start, len, desc, peer, context)),
                Work::Send { .. } => call!(endpoint, msg.send(start, len, desc, peer, context)),
                Work::Write { remote: Region { address, key }, cq_data: Some(data), .. } => call!(
                    endpoint,
                    rma.writedata(start, len, desc, data, peer, address, key, context)
                ),
                Work::Write { remote, cq_data: None, .. } => {
                    let message = Context::message(slot, (local, desc), (peer, remote));
                    call!(endpoint, rma.writemsg(&message, DELIVERED))
                }
                Work::Read { remote: Region { address, key }, .. } => {
                    call!(endpoint, rma.read(start, len, desc, peer, address, key, context))
                }
            }
        };
        match outcome(call, pe, status) {
            Ok(true) => {}
            Ok(false) => return Ok(Posted::Refused),
            // A provider that takes no descriptor has just tried to register the memory itself.
            Err(error) if access.is_some() && matches!(error.code, libc::EFAULT | libc::ENOMEM) => {
                return Ok(Posted::Unregistered(error.into()));
            }
            Err(error) => return Err(error),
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
