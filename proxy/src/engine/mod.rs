//! The engine, through which a PE submits requests, learns that they have finished, and makes
//! progress.
//!
//! Progress is made in *passes* (`parts`), under one lock. To *drive* the engine is to make passes.
//! A thread that finds the lock taken does not wait for it, since another is driving. Only rare
//! calls wait: those that set up, tear down, release a segment or read the statistics. Submitting
//! takes just the lock of its own lane. `handover` makes sure that the proxy thread drives whenever
//! no host thread does.

mod handover;
mod parts;
mod sleepers;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, mem};

use self::handover::Handover;
pub use self::parts::{Fabric, MAX_PLATFORMS};
use self::parts::{Locked, Parts};
use self::sleepers::Sleepers;
use crate::buffer::{Mapped, Source};
use crate::descriptor::{Place, SpaceId};
use crate::fabric::{Counters, Epoch, LaneId, Origin, Receipt, Traffic};
use crate::fault::Fault;
use crate::gpu::{Gpu, Mailboxes, Resources};
use crate::libfabric::Port;
use crate::observer::{Observer, Tap};
use crate::outstanding::Outstanding;
use crate::owner::EngineOwner;
use crate::provider::{Accelerator, NoGpuRma};
use crate::receives::ReceiveQueue;
use crate::request::{LocalSignal, Request};
use crate::ring::{PendingEntries, RING_COUNT, Rings};
use crate::ring_server::RingServer;
use crate::scheduler::Follower;
use crate::trigger::{Trigger, Triggers};

/// What an engine has done, for the statistics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Operations taken from rings.
    pub ring: u64,
    /// Sends, writes and reads posted.
    pub messages: u64,
    /// Other nodes' records and writes that have taken effect here, except for collectives.
    pub served: u64,
}

/// One PE's engine. A pass never blocks and reads no clock, so one thread can drive any number.
pub struct Engine {
    pub(crate) parts: Parts,
    pub(crate) handover: Handover,
    pub(crate) sleepers: Sleepers,
    /// False while there is no network, ring, GPU or trigger, so that waits can skip driving.
    needs_progress: AtomicBool,
    has_host_kernels: AtomicBool,
}

impl Engine {
    /// `fabric` is `None` in a job of one node.
    pub fn new(
        me: u32,
        npes: u32,
        owner: Arc<dyn EngineOwner>,
        fabric: Option<Fabric>,
    ) -> Result<Self, Fault> {
        Ok(Self {
            needs_progress: AtomicBool::new(fabric.is_some()),
            parts: Parts::new(me, npes, owner, fabric)?,
            handover: Handover::new().map_err(Fault::System)?,
            sleepers: Sleepers::default(),
            has_host_kernels: AtomicBool::new(false),
        })
    }

    /// Tells the observer of every ring's entries and the proxy's sleeps. It must come before the
    /// first `attach`.
    pub fn observe(&self, observer: &'static dyn Observer) {
        self.parts.observer.get_or_init(|| observer);
        self.parts.locked.lock().tap = Some(Box::new(Tap::new(observer)));
    }

    /// Starts serving a platform's rings.
    ///
    /// # Safety
    /// The rings started zeroed, outlive the engine, and have no other consumer.
    pub unsafe fn attach(&self, platform: usize, rings: NonNull<Rings>) {
        // SAFETY: the rings outlive the engine, and no reference to them outlives it.
        let rings = unsafe { rings.as_ref() };
        assert!(self.parts.rings[platform].set(rings).is_ok(), "attached twice");
        let locked = &mut *self.parts.locked.lock();
        locked.platforms.push((platform, rings));
        locked.servers.extend((0..locked.open_rings).map(|ring| RingServer::new(rings, ring)));
        self.needs_progress.store(true, Relaxed);
        // Kernels need the proxy on whichever core is free.
        self.handover.follower.get().map(Follower::release);
        self.handover.doorbell.ring();
    }

    /// Makes sure that a lane's rings are served. A private ring is not polled until then.
    pub fn open_rings(&self, lane: LaneId) {
        let Locked { servers, platforms, open_rings, .. } = &mut *self.parts.locked.lock();
        for ring in *open_rings..lane.rings().end {
            servers.extend(platforms.iter().map(|&(_, rings)| RingServer::new(rings, ring)));
            *open_rings = ring + 1;
        }
    }

    /// Starts taking requests that have a side in GPU memory. `sample` is some of that memory, on
    /// which the providers try a registration.
    pub fn open_gpu(
        &self,
        resources: Resources,
        mailboxes: Mailboxes,
        accelerator: Accelerator,
        sample: Mapped,
    ) {
        self.gpu().open(resources, mailboxes);
        self.needs_progress.store(true, Relaxed);
        if let Some(network) = &mut self.parts.locked.lock().network {
            let outcome = network.rails().use_gpu(accelerator, sample);
            self.gpu().set_has_rma(outcome.is_ok());
            self.parts.gpu_route.get_or_init(|| outcome);
        }
    }

    /// Whether RMA reaches the GPU's memory. `None` without a GPU or a network.
    pub fn gpu_route(&self) -> Option<&Result<(), NoGpuRma>> {
        self.parts.gpu_route.get()
    }

    #[inline]
    pub fn gpu(&self) -> &Gpu {
        &self.parts.gpu
    }

    #[inline]
    pub fn triggers(&self) -> &Triggers {
        &self.parts.triggers
    }

    #[inline]
    fn origin(&self) -> &Origin {
        self.parts.origin.as_ref().expect("a job of one node has no far PE")
    }

    /// Queues a request, which is not empty, for a far PE. If the lane pushes back, this returns
    /// `None` and leaves the rest in `request`: drive the engine and try again. `more` promises
    /// another request on the lane at once, such as a put's signal, which may then share the
    /// message.
    ///
    /// The request uses its buffer until `has_finished`. A put uses its source only until
    /// `has_released`, and only during this call if the source is on the host and `copies` is true.
    #[inline(always)]
    pub fn submit(
        &self,
        lane: LaneId,
        pe: u32,
        request: &mut Request,
        more: bool,
    ) -> Option<Receipt> {
        let (receipt, is_urgent) = self.origin().submit(lane, pe, request, None, more);
        self.after_submit(is_urgent, more);
        receipt
    }

    /// As `submit`, for a get. The signal is applied after the data, and before `has_finished`.
    pub fn submit_with_signal(
        &self,
        lane: LaneId,
        pe: u32,
        request: &mut Request,
        signal: LocalSignal,
    ) -> Option<Receipt> {
        let (receipt, is_urgent) = self.origin().submit(lane, pe, request, Some(signal), false);
        self.after_submit(is_urgent, false);
        receipt
    }

    /// Queues a part of a *send* for a far PE's `receives`, behind what the collectives' lane has
    /// for that PE. The part is not empty, and so many bytes of the send will follow it, `MAX_SEND`
    /// at most in all. Only one thread at a time sends on a channel. The caller must `flush`.
    ///
    /// The lane pushes back as for `submit`. A part on the host is copied at once, and one on the
    /// GPU is used until `has_released`.
    #[inline]
    pub fn send(&self, to: (u32, u16), part: &mut Source, following: usize) -> Option<Receipt> {
        self.origin().send(to, part, following)
    }

    #[inline]
    pub fn receives(&self) -> &ReceiveQueue {
        &self.parts.receives
    }

    /// Asks for the acknowledgements that the collectives' lane has done without. Until they come,
    /// its links are `outstanding`.
    pub fn ask_for_acknowledgements(&self) {
        if let Some(origin) = &self.parts.origin {
            origin.ask_for_acknowledgements();
            if origin.has_ready() {
                self.handover.doorbell.ring();
            }
        }
    }

    #[inline(always)]
    fn after_submit(&self, is_urgent: bool, more: bool) {
        if is_urgent {
            self.flush();
        } else if !more && self.handover.is_unattended() {
            // The caller may not come back, so the proxy must post the last message of a burst.
            self.handover.ring_soon(&self.parts);
        }
    }

    /// Arms a trigger. Returns false if too many are armed.
    pub fn arm(&self, trigger: Trigger) -> bool {
        self.needs_progress.store(true, Relaxed);
        let is_armed = self.triggers().arm(trigger);
        self.handover.ring_soon(&self.parts);
        is_armed
    }

    /// Whether a put of this size is copied into a message, where a larger one may use RMA.
    #[inline]
    pub fn copies(len: usize) -> bool {
        Origin::copies(len)
    }

    /// Whether the request has taken effect, and its result is delivered.
    pub fn has_finished(&self, lane: LaneId, receipt: Receipt) -> bool {
        self.origin().has_finished(lane, receipt)
    }

    /// Whether a put's source may be reused.
    pub fn has_released(&self, lane: LaneId, receipt: Receipt) -> bool {
        self.origin().has_released(lane, receipt)
    }

    /// Orders what the lane holds before what follows, toward each PE. Returns the epoch that names
    /// what it holds, or `None` if that is nothing.
    #[inline]
    pub fn fence(&self, lane: LaneId) -> Option<Epoch> {
        self.parts.origin.as_ref()?.end_epoch(lane)
    }

    /// Whether the epoch's requests have finished: those toward `only`, or all.
    pub fn is_quiet(&self, lane: LaneId, epoch: Epoch, only: Option<u32>) -> bool {
        self.origin().is_quiet(lane, epoch, only)
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        self.parts.rings[0].get().is_some()
    }

    /// What a lane's rings have unfinished now.
    #[inline]
    pub fn pending_entries(&self, lane: LaneId) -> impl Iterator<Item = PendingEntries<'_>> {
        self.parts
            .attached_rings()
            .flat_map(move |rings| PendingEntries::among(rings, lane.rings()))
    }

    /// Drops the registrations and keys of a space that `Memory` no longer finds. On return no pass
    /// is using the space.
    pub fn forget(&self, space: SpaceId) {
        self.gpu().forget(space);
        if let Some(network) = &mut self.parts.locked.lock().network {
            network.forget(self.origin(), |place| place.space == space);
        }
    }

    /// Closes this PE's segment to RMA, and forgets the keys to its peers' copies. Every PE must do
    /// so before any uses the segment again. Returns whether it was registered.
    pub fn withdraw(&self, segment: Place) -> bool {
        let Some(origin) = &self.parts.origin else { return false };
        self.parts.locked.lock().network.as_mut().is_some_and(|network| {
            let was_registered = network.rails().is_registered(segment);
            network.forget(origin, |place| *place == segment);
            was_registered
        })
    }

    /// Runs `action` if the segment is not registered, and keeps it from being registered
    /// meanwhile.
    pub fn unless_registered<T>(&self, segment: Place, action: impl FnOnce() -> T) -> Option<T> {
        let mut locked = self.parts.origin.as_ref().map(|_| self.parts.locked.lock());
        let network = locked.as_mut().and_then(|locked| locked.network.as_mut());
        network.is_none_or(|network| !network.rails().is_registered(segment)).then(action)
    }

    /// Whether `drive` has anything to look at.
    #[inline]
    pub fn needs_progress(&self) -> bool {
        self.needs_progress.load(Relaxed)
    }

    /// Posts what is queued, without waiting to pack more.
    #[inline]
    pub fn flush(&self) {
        if let Some(origin) = self.parts.origin.as_ref().filter(|origin| origin.has_ready()) {
            self.handover.flush(&self.parts, origin);
        }
    }

    /// Makes one pass on a host thread, unless another thread is driving. Returns whether anything
    /// moved.
    #[inline]
    pub fn drive(&self) -> bool {
        self.needs_progress()
            && self.handover.on_host_thread(&self.parts, |locked| self.parts.pass(locked))
    }

    /// As `drive`, for a call such as `shmem_test`, which returns at once and is probably in a
    /// loop.
    #[inline]
    pub fn poll(&self) -> bool {
        self.needs_progress() && {
            self.handover.doorbell.count_call();
            self.drive()
        }
    }

    /// Promises that this thread will keep calling `drive`, until it calls `stop_driving`. Meanwhile
    /// the network's events do not wake the proxy.
    #[inline]
    pub fn start_driving(&self) {
        self.handover.doorbell.enter(true);
    }

    /// Says that the call that is driving waits for another PE, and not just for its own transfers.
    #[inline]
    pub fn note_wait_for_peer(&self) {
        self.handover.doorbell.note_wait_for_peer();
    }

    /// Ends a call's `start_driving`. If such calls come in a tight loop, the loop may keep the
    /// engine between them, unless this one `ends_loop`.
    #[inline]
    pub fn stop_driving(&self, ends_loop: bool) {
        let doorbell = &self.handover.doorbell;
        if ends_loop {
            doorbell.end_lease()
        } else {
            doorbell.count_call()
        }
        self.handover.leave(&self.parts);
    }

    /// Sleeps for at most `limit`, leaving the engine to the proxy. Returns true if the proxy cut
    /// the sleep short because something moved.
    pub fn sleep(&self, limit: Duration) -> bool {
        self.sleepers.sleep(limit)
    }

    /// Whether a wait should go on driving and not sleep, because the proxy has no core to poll
    /// rings on.
    pub fn needs_host_to_poll(&self) -> bool {
        self.sleepers.must_stay_awake()
    }

    /// Says that some kernels run on host threads, and so compete with the proxy for cores.
    pub fn note_host_kernels(&self) {
        self.has_host_kernels.store(true, Relaxed);
    }

    pub fn has_host_kernels(&self) -> bool {
        self.has_host_kernels.load(Relaxed)
    }

    /// Ends all progress for good, so that libraries can unload under an exiting process.
    /// Returns false if a pass is under way and does not end.
    pub fn halt(&self) -> bool {
        self.parts.locked.try_lock_for(Duration::from_secs(1)).map(mem::forget).is_some()
    }

    /// What the engine has yet to finish, for the hang monitor.
    pub fn outstanding(&self) -> Outstanding {
        let Parts { locked, origin, passes, .. } = &self.parts;
        // The rings are read before the links, because their entries move on to the links.
        let pending = self.parts.attached_rings();
        let pending = pending.flat_map(|rings| PendingEntries::among(rings, 0..RING_COUNT));
        let rings = pending.filter(|ring| !ring.is_done()).map(|ring| ring.state()).collect();
        let mut outstanding = Outstanding {
            rings,
            gpu: self.gpu().state(),
            activity: self.activity_off_lanes(),
            pass: locked.is_locked().then(|| passes.load(Relaxed)),
            has_held_lock: self.handover.doorbell.is_lock_held(),
            ..Outstanding::default()
        };
        origin.iter().for_each(|origin| origin.add_lanes(&mut outstanding));
        outstanding
    }

    /// A count that grows with every ring entry that completes, and every trigger that is issued.
    pub fn activity_off_lanes(&self) -> u64 {
        self.parts.activity_off_lanes()
    }

    /// How many passes have moved a ring's entry or a GPU job.
    pub fn ring_passes(&self) -> u64 {
        self.parts.ring_passes.load(Relaxed)
    }

    pub fn counts(&self) -> Counts {
        let locked = self.parts.locked.lock();
        Counts {
            ring: locked.servers.iter().map(|server| server.operations).sum(),
            messages: locked.network.as_ref().map_or(0, |network| network.posts()),
            served: locked.network.as_ref().map_or(0, |network| network.served()),
        }
    }

    /// What each NIC has carried, with its name.
    pub fn traffic(&self) -> Vec<(String, Traffic)> {
        let mut locked = self.parts.locked.lock();
        let rails = locked.network.iter_mut().flat_map(|network| network.rails().traffic());
        rails.map(|(nic, traffic)| (nic.into(), traffic)).collect()
    }

    /// As `Fabric::ports`.
    pub fn ports(&self) -> &[Port] {
        &self.parts.ports
    }

    /// Sends everything on one rail, so that a check can time its NIC, or with `None` on all again.
    /// No put or get may be unfinished.
    pub fn keep_to_rail(&self, rail: Option<u8>) {
        self.origin().paths.only.store(rail.unwrap_or(u8::MAX), Relaxed);
    }

    /// Whether the proxy must poll to learn what the network has brought.
    pub fn lacks_events(&self) -> bool {
        self.parts.lacks_events
    }

    /// The requests that a lane has taken, and finished.
    pub fn counters(&self, lane: LaneId) -> Counters {
        self.parts.origin.as_ref().and_then(|origin| origin.counters(lane)).unwrap_or_default()
    }

    /// How many requests a lane has taken.
    pub fn operations(&self, lane: LaneId) -> u64 {
        self.parts.operations(lane)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Engine").field("passes", &self.parts.passes).finish_non_exhaustive()
    }
}
