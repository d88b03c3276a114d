//! One context's outgoing traffic: turns requests into steps on its links.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::SEGMENT_BYTES;
use super::buffers::{Buffers, Pool};
use super::link::{Cargo, Departure, Link};
use super::message::{Fetch, MAX_PACKED, Record};
use crate::copy::copy;
use crate::descriptor::{Descriptor, Op, Place};
use crate::gpu::{Gpu, Mark};
use crate::memory::{Located, Side};
use crate::outstanding::LinkState;
use crate::provider::{Limits, Region};
use crate::request::{Action, Request};

/// The most replies that a lane waits for at once.
const MAX_AWAITED: usize = 4096;

/// Names the last step of a submitted request, to ask later whether it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) pe: u32,
    pub(super) step: u64,
}

/// Names everything submitted to a lane before some moment.
#[derive(Clone, Copy, Debug)]
pub struct Epoch(u64);

/// A reply that is still to come.
struct Awaited {
    pe: u32,
    step: u64,
    len: usize,
    purpose: Purpose,
}

enum Purpose {
    Data(Located),
    Region(Place),
}

// SAFETY: the caller that submitted a get lends its memory to whichever thread sees the reply.
unsafe impl Send for Purpose {}

pub struct Lane {
    limits: Limits,
    gpu: Arc<Gpu>,
    /// By PE, made on first use.
    links: Vec<Option<Box<Link>>>,
    /// The PEs whose links are not idle. Quiet visits only these.
    active: Vec<u32>,
    /// The PEs whose links have steps to post, or steps that wait for the GPU.
    pub ready: Vec<u32>,
    /// Grows at each fence and quiet.
    epoch: u64,
    /// By request number.
    awaited: Vec<Option<Awaited>>,
    spare_numbers: Vec<usize>,
    /// Peers' segments. `None` while the owner is being asked.
    regions: HashMap<(u32, Place), Option<Region>>,
    /// Requests submitted whole.
    pub operations: u64,
    /// Set when waiting for more to pack would gain nothing: no burst is likely, a message has
    /// filled, or a transfer is queued. Whoever acts on it clears it.
    pub urgent: bool,
}

impl Lane {
    pub fn new(npes: u32, limits: Limits, gpu: Arc<Gpu>) -> Self {
        Self {
            limits,
            gpu,
            links: (0..npes).map(|_| None).collect(),
            active: Vec::with_capacity(npes as usize),
            ready: Vec::with_capacity(npes as usize),
            epoch: 0,
            awaited: Vec::with_capacity(MAX_AWAITED),
            spare_numbers: Vec::with_capacity(MAX_AWAITED),
            regions: HashMap::new(),
            operations: 0,
            urgent: false,
        }
    }

    #[inline]
    pub fn link(&mut self, pe: u32) -> &mut Link {
        self.links[pe as usize].get_or_insert_with(|| Box::new(Link::new()))
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_empty()
    }

    pub fn states(&self, lane: u16) -> impl Iterator<Item = LinkState> {
        self.active.iter().filter_map(move |pe| self.links[*pe as usize].as_ref()?.state(lane, *pe))
    }

    /// Queues as much of the request as there is room for. If that is not all, returns `None`
    /// and leaves the rest in `request`.
    ///
    /// # Safety
    /// `len` is not 0, and the action's pointer is valid until the request has finished, or for
    /// a put, until its memory is released.
    #[inline]
    pub unsafe fn submit(
        &mut self,
        buffers: &Buffers,
        pe: u32,
        request: &mut Request,
    ) -> Option<Receipt> {
        while request.len > 0 {
            let remote = match request.len {
                ..=MAX_PACKED => Region::NONE,
                _ => self.remote(buffers, pe, request)?,
            };
            let len = if remote == Region::NONE {
                // SAFETY: passed on from the caller.
                unsafe { self.pack(buffers, pe, request) }?
            } else {
                self.transfer(pe, request, remote)?
            };
            request.advance(len);
        }
        self.operations += 1;
        Some(Receipt { pe, step: self.link(pe).end() - 1 })
    }

    /// Packs the start of the request, and returns how many bytes that was.
    ///
    /// # Safety
    /// As for `submit`.
    #[inline]
    unsafe fn pack(&mut self, buffers: &Buffers, pe: u32, request: &Request) -> Option<usize> {
        let len = request.len.min(MAX_PACKED);
        let describe = |op| Descriptor::new(op, request.place, len);
        match request.action {
            Action::Put { source } => {
                let payload = self.record(buffers, pe, describe(Op::Put), len)?;
                let source = Located { address: source.cast_mut(), side: request.side };
                // SAFETY: the record has room for `len` bytes; the caller vouches for `source`.
                if let Some(mark) = unsafe { self.copy(Located::host(payload), source, len) } {
                    let link = self.link(pe);
                    link.hold(link.end() - 1, mark);
                }
            }
            Action::Get { dest } => {
                let dest = Located { address: dest, side: request.side };
                self.ask(buffers, pe, describe(Op::Get), &[], Purpose::Data(dest))?;
            }
            Action::Atomic { atomic, old } if old.is_null() => {
                let descriptor = Descriptor { amo: atomic.amo as u8, ..describe(Op::Atomic) };
                let payload = self.record(buffers, pe, descriptor, size_of::<u64>())?;
                // SAFETY: the record has room for one aligned word.
                unsafe { payload.cast::<u64>().write(atomic.operand) };
            }
            Action::Atomic { atomic, old } => {
                let descriptor = Descriptor { amo: atomic.amo as u8, ..describe(Op::FetchAtomic) };
                let fetch =
                    Fetch { operand: atomic.operand, comparand: atomic.comparand, request: 0 };
                let arguments = &bytes_of(&fetch)[..std::mem::offset_of!(Fetch, request)];
                self.ask(buffers, pe, descriptor, arguments, Purpose::Data(Located::host(old)))?;
            }
        }
        Some(len)
    }

    /// Copies at once, or has the GPU do it.
    ///
    /// # Safety
    /// As for `Gpu::copy`, with nothing lent.
    #[inline]
    unsafe fn copy(&self, dest: Located, source: Located, len: usize) -> Option<Mark> {
        // SAFETY: passed on from the caller.
        unsafe {
            if (dest.side, source.side) != (Side::Host, Side::Host) {
                return Some(self.gpu.copy(dest, source, len, false));
            }
            copy(source.address, dest.address, len);
        }
        None
    }

    /// Where RMA finds the start of a request, which is `Region::NONE` if it must be packed. `None`
    /// until the target has answered. Packing is also how GPU memory is staged: the GPU fills or
    /// empties some messages while the network carries others.
    #[cold]
    fn remote(&mut self, buffers: &Buffers, pe: u32, request: &Request) -> Option<Region> {
        // Without notices nothing would tell the target that a write has landed.
        let is_announced =
            self.limits.notice_mask != 0 || matches!(request.action, Action::Get { .. });
        if !is_announced || request.side == Side::Gpu && !self.gpu.has_rma() {
            return Some(Region::NONE);
        }
        let within = request.place.offset % SEGMENT_BYTES;
        let segment = Place { offset: request.place.offset - within, ..request.place };
        let region = self.region(buffers, pe, segment)?;
        Some(Region { address: region.address.saturating_add(within), ..region })
    }

    /// Queues one RMA transfer for the start of the request, and returns its length.
    #[cold]
    fn transfer(&mut self, pe: u32, request: &Request, remote: Region) -> Option<usize> {
        if self.link(pe).is_full() {
            return None;
        }
        let room = SEGMENT_BYTES - request.place.offset % SEGMENT_BYTES;
        let len = request.len.min(room as usize).min(self.limits.max_transfer);
        let start = NonNull::new(request.action.local().cast_mut()).expect("a null buffer");
        let (local, side) = (NonNull::slice_from_raw_parts(start, len), request.side);
        let (cargo, op) = match request.action {
            Action::Put { .. } => (Cargo::Write { local, side, remote }, Op::Put),
            Action::Get { .. } => (Cargo::Read { local, side, remote }, Op::Get),
            Action::Atomic { .. } => unreachable!("an atomic is one word"),
        };
        self.push(pe, cargo, (op, len));
        self.urgent = true;
        Some(len)
    }

    /// A peer's segment, or `None` until its owner has answered.
    fn region(&mut self, buffers: &Buffers, pe: u32, segment: Place) -> Option<Region> {
        if let Some(known) = self.regions.get(&(pe, segment)) {
            return *known;
        }
        let descriptor = Descriptor::new(Op::Locate, segment, size_of::<Region>());
        self.ask(buffers, pe, descriptor, &[], Purpose::Region(segment))?;
        self.regions.insert((pe, segment), None);
        None
    }

    /// Packs a record that the target answers with `descriptor.len` bytes. Its payload is the
    /// arguments and then the request's number.
    fn ask(
        &mut self,
        buffers: &Buffers,
        pe: u32,
        descriptor: Descriptor,
        arguments: &[u8],
        purpose: Purpose,
    ) -> Option<()> {
        if self.spare_numbers.is_empty() && self.awaited.len() == MAX_AWAITED {
            return None;
        }
        let payload = self.record(buffers, pe, descriptor, arguments.len() + size_of::<u64>())?;
        let number = self.spare_numbers.pop().unwrap_or_else(|| {
            self.awaited.push(None);
            self.awaited.len() - 1
        });
        // SAFETY: the record has room for both.
        unsafe {
            payload.copy_from_nonoverlapping(arguments.as_ptr(), arguments.len());
            payload.add(arguments.len()).cast::<u64>().write_unaligned(number as u64);
        }
        let link = self.link(pe);
        let step = link.end() - 1;
        link.expect_reply(step);
        self.awaited[number] = Some(Awaited { pe, step, len: descriptor.len as usize, purpose });
        Some(())
    }

    /// Appends a record to the link's open message or to a new one, and returns where its
    /// payload goes.
    #[inline]
    fn record(
        &mut self,
        buffers: &Buffers,
        pe: u32,
        descriptor: Descriptor,
        payload: usize,
    ) -> Option<*mut u8> {
        let link = self.link(pe);
        let filled = match link.open_packet() {
            Some(packet) if packet.fits(payload) => return Some(packet.push(descriptor, payload)),
            open => open.is_some(),
        };
        if link.is_full() {
            return None;
        }
        let urgent = filled || link.is_idle() && !link.is_bursty;
        self.urgent |= urgent;
        let mut packet = buffers.take(Pool::Requests)?;
        let room = packet.push(descriptor, payload);
        let op = Op::from_byte(descriptor.op).unwrap_or(Op::Put);
        self.push(pe, Cargo::Message(packet), (op, descriptor.len as usize));
        Some(room)
    }

    fn push(&mut self, pe: u32, cargo: Cargo, what: (Op, usize)) {
        let epoch = self.epoch;
        let link = self.link(pe);
        let was_idle = link.is_idle();
        link.push(cargo, what, epoch);
        if was_idle {
            self.active.push(pe);
        }
        self.mark_ready(pe);
    }

    fn mark_ready(&mut self, pe: u32) {
        if !std::mem::replace(&mut self.link(pe).listed, true) {
            self.ready.push(pe);
        }
    }

    /// Ends the current epoch, which is all that a fence needs: the target keeps messages in
    /// order, and `Link::depart` holds RMA back.
    pub fn end_epoch(&mut self) -> Epoch {
        self.epoch += 1;
        Epoch(self.epoch - 1)
    }

    /// Whether all that was submitted up to `epoch` has finished, toward one PE or toward all.
    pub fn is_quiet(&mut self, Epoch(epoch): Epoch, only: Option<u32>) -> bool {
        let mut is_late = |pe: u32| {
            self.links[pe as usize].as_mut().is_some_and(|link| link.keeps_waiting(epoch))
        };
        match only {
            Some(pe) => !is_late(pe),
            // Every link learns that it is waited for.
            None => self.active.iter().filter(|pe| is_late(**pe)).count() == 0,
        }
    }

    /// Lets `change` update a link, and retires what that finishes.
    pub fn update<T>(&mut self, pe: u32, change: impl FnOnce(&mut Link) -> T) -> T {
        let link = self.links[pe as usize].get_or_insert_with(|| Box::new(Link::new()));
        let was_idle = link.is_idle();
        let result = change(link);
        link.retire(&self.gpu);
        if link.awaits_gpu() {
            self.mark_ready(pe);
        } else if link.is_idle() && !was_idle {
            self.active.retain(|active| *active != pe);
        }
        result
    }

    /// Forgets peers' segments of a space that is gone.
    pub fn forget(&mut self, is_gone: impl Fn(&Place) -> bool) {
        self.regions.retain(|(_, place), _| !is_gone(place));
    }

    /// The link's next step to post. With none, the link leaves the ready list if it can.
    #[inline]
    pub fn depart(&mut self, pe: u32) -> Option<Departure> {
        if self.link(pe).awaits_gpu() {
            let finished = self.gpu.finished();
            self.update(pe, |link| link.observe(finished));
        }
        let departure = self.link(pe).depart();
        if departure.is_none() {
            self.put_down(pe);
        }
        departure
    }

    /// Ends the driver's turn at a link that it took from the ready list.
    pub fn put_down(&mut self, pe: u32) {
        let link = self.link(pe);
        link.listed = false;
        if link.has_unposted() || link.awaits_gpu() {
            self.mark_ready(pe);
        }
    }

    /// Delivers a reply from `pe`. Returns false if nothing asked for it.
    pub fn deliver(&mut self, pe: u32, reply: &Record) -> bool {
        let number = reply.descriptor.offset as usize;
        let matches =
            |awaited: &mut Awaited| awaited.pe == pe && awaited.len == reply.payload.len();
        let Some(awaited) = self.awaited.get_mut(number).and_then(|slot| slot.take_if(matches))
        else {
            return false;
        };
        self.spare_numbers.push(number);
        match awaited.purpose {
            Purpose::Data(dest) => {
                let payload = Located::host(reply.payload.as_ptr().cast_mut());
                // SAFETY: the submitter lends `len` bytes there until the step retires.
                if let Some(mark) = unsafe { self.copy(dest, payload, awaited.len) } {
                    self.link(pe).hold(awaited.step, mark);
                }
            }
            Purpose::Region(segment) => {
                self.regions.insert((pe, segment), Some(pod_read_unaligned(reply.payload)));
            }
        }
        self.update(pe, |link| link.replied(awaited.step));
        true
    }
}
