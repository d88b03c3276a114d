//! The engine: everything that makes progress, behind one lock that nobody waits for.

mod handover;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use self::handover::Dozers;
pub use self::handover::Driving;
use crate::descriptor::{Place, SpaceId};
use crate::doorbell::Doorbell;
use crate::fabric::{Epoch, LaneId, MAX_LANES, Network, Origin, Receipt};
use crate::fault::Fault;
use crate::gpu::{Gpu, Mailboxes, Resources};
use crate::memory::Memory;
use crate::outstanding::Outstanding;
use crate::provider::{Accelerator, Provider};
use crate::request::{Request, Sequel};
use crate::ring::server::Server;
use crate::ring::{Drain, RING_COUNT, RING_SLOTS, Rings, SHARED_RINGS, Watch};
use crate::routes::Routes;
use crate::scheduler::Follower;
use crate::trigger::{Trigger, Triggers};

/// The most sets of rings that one engine serves.
pub const MAX_PLATFORMS: usize = 4;
/// The most entries that a ring gets in one pass, so that a flood cannot starve the others. A short
/// turn costs a flood some packing, so it is taken only once a private ring may be waiting.
const LONG_TURN: usize = RING_SLOTS;
const SHORT_TURN: usize = 32;

/// The PE that an engine works for.
pub trait Host: Send + Sync {
    fn memory(&self) -> &dyn Memory;

    /// Ends the job. It returns only if the PE is shutting down and the fault no longer matters.
    fn fail(&self, fault: Fault);
}

/// The way to other nodes.
pub struct Fabric {
    pub provider: Box<dyn Provider>,
    /// The job's secret.
    pub token: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Operations taken from rings.
    pub ring: u64,
    /// Sends, writes and reads posted.
    pub messages: u64,
}

/// What only the thread that is driving may touch.
struct Driver {
    network: Option<Network>,
    servers: Vec<Server<'static>>,
    /// The platforms' rings, of which the first `open_rings` have servers.
    platforms: Vec<(usize, &'static Rings)>,
    open_rings: usize,
}

/// The engine never blocks and reads no clock, so one thread can step any number of them.
pub struct Engine {
    // Fields drop in this order: the provider closes before its buffers and spaces are freed.
    /// The proxy only tries this lock. It is a fair one, so that a polling proxy starves nobody.
    driver: Mutex<Driver>,
    origin: Option<Origin>,
    gpu: Arc<Gpu>,
    triggers: Triggers,
    host: Arc<dyn Host>,
    me: u32,
    npes: u32,
    watches: [OnceCell<Watch<'static>>; MAX_PLATFORMS],
    /// False while there is no network, ring, GPU or trigger, so that waits can skip driving.
    has_duties: AtomicBool,
    has_host_kernels: AtomicBool,
    /// Passes in which a ring's entry or a job on the GPU moved. Only the driver writes it.
    ring_passes: AtomicU64,
    /// Every pass, likewise. It tells a busy driver from a stuck one.
    passes: AtomicU64,
    pub(crate) doorbell: Doorbell,
    dozers: Dozers,
    /// The proxy thread, if it shares its host's core.
    pub(crate) follower: OnceCell<Follower>,
}

impl Engine {
    pub fn new(
        me: u32,
        npes: u32,
        host: Arc<dyn Host>,
        fabric: Option<Fabric>,
    ) -> Result<Self, Fault> {
        let gpu = Arc::<Gpu>::default();
        let origin =
            fabric.as_ref().map(|fabric| Origin::new(npes, fabric.provider.limits(), gpu.clone()));
        let network = fabric.zip(origin.as_ref()).map(|(Fabric { provider, token }, origin)| {
            // SAFETY: see the order of the fields.
            unsafe { Network::new(provider, origin, (me, npes), token) }
        });
        let driver = Mutex::new(Driver {
            network: network.transpose()?,
            servers: Vec::new(),
            platforms: Vec::new(),
            open_rings: SHARED_RINGS,
        });
        Ok(Self {
            driver,
            has_duties: AtomicBool::new(origin.is_some()),
            origin,
            gpu,
            triggers: Triggers::default(),
            host,
            me,
            npes,
            watches: Default::default(),
            has_host_kernels: AtomicBool::new(false),
            ring_passes: AtomicU64::new(0),
            passes: AtomicU64::new(0),
            doorbell: Doorbell::new().map_err(Fault::System)?,
            dozers: Default::default(),
            follower: OnceCell::new(),
        })
    }

    /// Starts serving a platform's rings.
    ///
    /// # Safety
    /// The rings started zeroed, outlive the engine, and have no other consumer.
    pub unsafe fn attach(&self, platform: usize, rings: NonNull<Rings>) {
        // SAFETY: they outlive the engine, and no reference to them leaves it.
        let rings = unsafe { rings.as_ref() };
        assert!(self.watches[platform].set(Watch::new(rings)).is_ok(), "attached twice");
        let driver = &mut *self.driver.lock();
        driver.platforms.push((platform, rings));
        driver.servers.extend((0..driver.open_rings).map(|ring| Server::new(rings, ring)));
        self.has_duties.store(true, Relaxed);
        // Kernels need the proxy on whichever core is free.
        self.follower.get().map(Follower::release);
        self.doorbell.ring();
    }

    /// Makes sure that a lane's rings are served. A private one is not polled until then.
    pub fn open_rings(&self, lane: LaneId) {
        let Driver { servers, platforms, open_rings, .. } = &mut *self.driver.lock();
        for ring in *open_rings..lane.rings().end {
            servers.extend(platforms.iter().map(|&(_, rings)| Server::new(rings, ring)));
            *open_rings = ring + 1;
        }
    }

    /// Starts taking requests that have a side in GPU memory, of which `sample` is some.
    ///
    /// # Safety
    /// As for `Gpu::open`, and the sample is live.
    pub unsafe fn open_gpu(
        &self,
        resources: Resources,
        mailboxes: Mailboxes,
        (accelerator, sample): (Accelerator, NonNull<[u8]>),
    ) {
        // SAFETY: passed on from the caller.
        unsafe { self.gpu.open(resources, mailboxes) };
        if let Some(network) = &mut self.driver.lock().network {
            // SAFETY: likewise.
            self.gpu
                .has_rma
                .store(unsafe { network.provider.use_gpu(accelerator, sample) }, Relaxed);
        }
        self.has_duties.store(true, Relaxed);
    }

    /// Whoever gives it a job then drives the engine until that has finished.
    #[inline]
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    #[inline]
    fn origin(&self) -> &Origin {
        self.origin.as_ref().expect("a job of one node has no far PE")
    }

    /// Queues a request for a far PE. If the lane pushes back this returns `None` and leaves the
    /// rest in `request`; drive the engine and try again. `more` promises another request on the
    /// lane at once, such as a put's signal, which may then share the message.
    ///
    /// # Safety
    /// `len` is not 0, and the action's pointer is valid until `has_finished`. A put's need
    /// only be valid until `has_released`, or on the host for this call if `copies` says so.
    #[inline]
    pub unsafe fn submit(
        &self,
        lane: LaneId,
        pe: u32,
        request: &mut Request,
        more: bool,
    ) -> Option<Receipt> {
        // SAFETY: passed on from the caller.
        let (receipt, urgent) = unsafe { self.origin().submit(lane, pe, request, more) };
        self.dispatch(urgent, more);
        receipt
    }

    /// As `submit`, for a get that is followed by a signal on this PE.
    ///
    /// # Safety
    /// As for `submit`, and the signal's word is valid and aligned until `has_finished`.
    pub unsafe fn submit_followed(
        &self,
        lane: LaneId,
        pe: u32,
        request: &mut Request,
        sequel: Sequel,
    ) -> Option<Receipt> {
        // SAFETY: passed on from the caller.
        let (receipt, urgent) = unsafe { self.origin().submit_followed(lane, pe, request, sequel) };
        self.dispatch(urgent, false);
        receipt
    }

    #[inline]
    fn dispatch(&self, urgent: bool, more: bool) {
        if urgent {
            self.flush();
        } else if !more && self.is_unattended() {
            // The caller may never return, so the proxy must see to the tail of a burst.
            self.ring_soon();
        }
    }

    /// Returns false if too many are armed.
    ///
    /// # Safety
    /// The trigger is checked, and its memory is valid until it has finished or is cancelled.
    pub unsafe fn arm(&self, trigger: Trigger) -> bool {
        self.has_duties.store(true, Relaxed);
        // SAFETY: passed on from the caller.
        let is_armed = unsafe { self.triggers.arm(trigger) };
        self.ring_soon();
        is_armed
    }

    #[inline]
    pub fn triggers(&self) -> &Triggers {
        &self.triggers
    }

    /// Drops all that is kept for a space, which `Memory` no longer finds. On return no pass is using it.
    pub fn forget(&self, space: SpaceId) {
        self.gpu.forget(space);
        if let Some((network, origin)) =
            self.driver.lock().network.as_mut().zip(self.origin.as_ref())
        {
            network.forget(origin, |place| place.space == space);
        }
    }

    /// Closes this PE's segment to RMA, and forgets the keys to its peers' copies. They all do the
    /// same before any uses it again. Returns whether it was registered.
    pub fn withdraw(&self, segment: Place) -> bool {
        let Some(origin) = &self.origin else { return false };
        self.driver.lock().network.as_mut().is_some_and(|network| {
            let was_registered = network.is_registered(segment);
            network.forget(origin, |place| *place == segment);
            was_registered
        })
    }

    /// Runs `action` if the segment is not registered, and keeps it so meanwhile.
    pub fn unless_registered<T>(&self, segment: Place, action: impl FnOnce() -> T) -> Option<T> {
        let driver = self.origin.as_ref().map(|_| self.driver.lock());
        let network = driver.as_ref().and_then(|driver| driver.network.as_ref());
        network.is_none_or(|network| !network.is_registered(segment)).then(action)
    }

    /// Whether a put of this size is copied as it is submitted.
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

    /// Orders what the lane holds before what follows, toward each PE. The epoch names what it
    /// holds, and is `None` if that is nothing.
    #[inline]
    pub fn fence(&self, lane: LaneId) -> Option<Epoch> {
        self.origin.as_ref()?.end_epoch(lane)
    }

    /// Whether the epoch's requests have finished: those toward `only`, or all.
    pub fn is_quiet(&self, lane: LaneId, epoch: Epoch, only: Option<u32>) -> bool {
        self.origin().is_quiet(lane, epoch, only)
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        self.watches[0].get().is_some()
    }

    /// What a lane's rings hold now.
    #[inline]
    pub fn drains(&self, lane: LaneId) -> impl Iterator<Item = Drain<'_>> {
        self.watches
            .iter()
            .filter_map(OnceCell::get)
            .flat_map(move |watch| watch.drains(lane.rings()))
    }

    /// Posts what is queued, without waiting to pack more.
    #[inline]
    pub fn flush(&self) {
        if let Some(origin) = self.origin.as_ref().filter(|origin| origin.has_ready()) {
            self.flush_as_host(origin);
        }
    }

    /// One pass on a host thread, unless another thread is driving. Returns whether anything moved.
    #[inline]
    pub fn drive(&self) -> bool {
        self.has_duties() && self.as_host(|driver| self.pass(driver))
    }

    fn pass(&self, driver: &mut Driver) -> Result<bool, Fault> {
        self.passes.store(self.passes.load(Relaxed) + 1, Relaxed);
        let memory = self.host.memory();
        let Self { me, npes, .. } = *self;
        let routes = Routes { me, npes, memory, gpu: &self.gpu, origin: self.origin.as_ref() };
        let mut moved = false;
        // A neighbour's request for the GPU raises no event either, so it counts as a ring's entry.
        let mut rings_moved = self.gpu.advance(memory)?;
        for &(platform, rings) in &driver.platforms {
            rings.fault().map_or(Ok(()), |entry| Err(Fault::Kernel { platform, entry }))?;
        }
        let turn = if driver.open_rings > SHARED_RINGS { SHORT_TURN } else { LONG_TURN };
        for server in &mut driver.servers {
            rings_moved |= server.consume(&routes, turn)?;
        }
        let mut network = driver.network.as_mut().zip(routes.origin);
        if let Some((network, origin)) = &mut network {
            moved |= origin.has_ready() && network.flush(origin)?;
            moved |= network.poll(origin, memory)?;
        }
        // After the network, so that a reply leaves in the pass that brought its cause.
        if self.triggers.poll(&routes) {
            moved = true;
            network.map(|(network, origin)| network.flush(origin)).transpose()?;
        }
        for server in &mut driver.servers {
            rings_moved |= server.complete(&routes);
        }
        if rings_moved {
            self.ring_passes.store(self.ring_passes.load(Relaxed) + 1, Relaxed);
        }
        Ok(moved | rings_moved)
    }

    fn or_fail(&self, outcome: Result<bool, Fault>) -> bool {
        outcome.unwrap_or_else(|fault| {
            self.host.fail(fault);
            false
        })
    }

    /// Ends all progress for good, so that libraries can unload under an exiting process.
    /// Returns false if a pass is under way and does not end.
    pub fn halt(&self) -> bool {
        self.driver.try_lock_for(Duration::from_secs(1)).map(std::mem::forget).is_some()
    }

    /// Whether `drive` has anything to look at.
    #[inline]
    pub fn has_duties(&self) -> bool {
        self.has_duties.load(Relaxed)
    }

    pub fn outstanding(&self) -> Outstanding {
        let drains = self
            .watches
            .iter()
            .filter_map(OnceCell::get)
            .flat_map(|watch| watch.drains(0..RING_COUNT));
        // Rings first, since their entries move on to the links.
        let rings = drains.filter(|drain| !drain.is_done()).map(|drain| drain.state()).collect();
        let mut outstanding = Outstanding {
            rings,
            gpu: self.gpu.state(),
            activity: self.activity_off_lanes(),
            pass: self.driver.is_locked().then(|| self.passes.load(Relaxed)),
            has_held_lock: self.doorbell.is_lock_held(),
            ..Outstanding::default()
        };
        self.origin.iter().for_each(|origin| origin.add_lanes(&mut outstanding));
        outstanding
    }

    /// Grows with every request, ring entry and trigger.
    fn activity(&self) -> u64 {
        let requests = (0..MAX_LANES as u16).map(|lane| self.operations(LaneId(lane)));
        requests.sum::<u64>() + self.activity_off_lanes()
    }

    /// Grows with every ring entry and trigger.
    pub fn activity_off_lanes(&self) -> u64 {
        let entries = self.watches.iter().filter_map(OnceCell::get).map(Watch::completed);
        entries.sum::<u64>() + self.triggers.issued()
    }

    pub fn counts(&self) -> Counts {
        let driver = self.driver.lock();
        Counts {
            ring: driver.servers.iter().map(|server| server.operations).sum(),
            messages: driver.network.as_ref().map_or(0, |network| network.posts),
        }
    }

    /// The requests that a lane has taken.
    pub fn operations(&self, lane: LaneId) -> u64 {
        self.origin.as_ref().map_or(0, |origin| origin.operations(lane))
    }
}
