//! The parts that an engine is made of, and the *pass* that gives each of them a turn.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::fabric::{LaneId, Network, Origin, Paths};
use crate::fault::Fault;
use crate::gpu::Gpu;
use crate::libfabric::Port;
use crate::observer::{Observer, Tap};
use crate::owner::EngineOwner;
use crate::provider::{Limits, NoGpuRma, Provider};
use crate::receives::ReceiveQueue;
use crate::ring::{RING_SLOTS, Rings, SHARED_RINGS};
use crate::ring_server::RingServer;
use crate::routes::Routes;
use crate::trigger::Triggers;

/// The most sets of rings that one engine serves. Each platform that runs kernels has one set.
pub const MAX_PLATFORMS: usize = 4;
/// The most entries that a pass takes from one ring, so that a flood cannot starve the others.
const LONG_TURN: usize = RING_SLOTS;
/// The same once a private ring is open. It is not used before, since short turns pack less well.
const SHORT_TURN: usize = 32;

/// The way to other nodes.
pub struct Fabric {
    /// An endpoint on each of this PE's NICs, all of one provider. There is at least one.
    pub rails: Vec<Box<dyn Provider>>,
    /// By PE: how many of the rails lead there.
    pub shared_rails: Vec<u8>,
    /// The rails' ports, and then any that the PE should have used and could not.
    pub ports: Vec<Port>,
    /// The job's secret, which every message carries.
    pub token: u64,
}

impl fmt::Debug for Fabric {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Fabric").field("limits", &self.rails[0].limits()).finish_non_exhaustive()
    }
}

/// The parts that only the thread with the engine's lock may touch.
pub struct Locked {
    pub network: Option<Network>,
    pub servers: Vec<RingServer<'static>>,
    /// Each attached platform's number and rings.
    pub platforms: Vec<(usize, &'static Rings)>,
    /// How many rings of each platform have servers.
    pub open_rings: usize,
    /// Reads the rings for the observer, if there is one.
    pub tap: Option<Box<Tap>>,
}

pub struct Parts {
    // Fields drop in this order, so the provider closes before the owner's spaces are freed.
    /// The engine's lock. A pass only ever tries it. It is a fair lock, so that a polling proxy
    /// cannot starve the few calls that wait for it.
    pub locked: Mutex<Locked>,
    /// `None` in a job of one node.
    pub origin: Option<Origin>,
    /// Whether only polling shows what the network has brought.
    pub lacks_events: bool,
    pub ports: Vec<Port>,
    pub gpu: Arc<Gpu>,
    pub gpu_route: OnceCell<Result<(), NoGpuRma>>,
    pub triggers: Triggers,
    pub receives: Arc<ReceiveQueue>,
    owner: Arc<dyn EngineOwner>,
    me: u32,
    npes: u32,
    /// Each platform's rings, for threads that do not have the lock.
    pub rings: [OnceCell<&'static Rings>; MAX_PLATFORMS],
    /// Counts the passes, which tells a busy engine from a stuck one. Written under the lock.
    pub passes: AtomicU64,
    /// Counts the passes in which a ring's entry or a GPU job moved. Written under the lock.
    pub ring_passes: AtomicU64,
    pub observer: OnceCell<&'static dyn Observer>,
}

impl Parts {
    pub fn new(
        me: u32,
        npes: u32,
        owner: Arc<dyn EngineOwner>,
        fabric: Option<Fabric>,
    ) -> Result<Self, Fault> {
        let gpu = Arc::<Gpu>::default();
        let receives = Arc::<ReceiveQueue>::default();
        let ports = fabric.as_ref().map_or(Vec::new(), |fabric| fabric.ports.clone());
        let open = |Fabric { rails, shared_rails, token, .. }| {
            let limits = rails.iter().map(|rail| rail.limits()).reduce(Limits::common);
            let limits = limits.expect("a fabric has a rail");
            let (owner, only) = (owner.clone(), u8::MAX.into());
            let paths = Paths { me, limits, rails: shared_rails, owner, only };
            let origin = Origin::new(paths, rails.len(), gpu.clone());
            Network::new(rails, &origin, receives.clone(), token).map(|network| (origin, network))
        };
        let (origin, mut network) = fabric.map(open).transpose()?.unzip();
        let lacks_events = network.as_mut().is_some_and(|network| !network.rails().has_events());
        let locked = Mutex::new(Locked {
            network,
            servers: Vec::new(),
            platforms: Vec::new(),
            open_rings: SHARED_RINGS,
            tap: None,
        });
        let (triggers, rings, passes, ring_passes, observer) = Default::default();
        Ok(Self {
            locked,
            origin,
            lacks_events,
            ports,
            gpu,
            gpu_route: OnceCell::new(),
            triggers,
            receives,
            owner,
            me,
            npes,
            rings,
            passes,
            ring_passes,
            observer,
        })
    }

    /// Does whatever can be done without waiting. Returns whether anything moved.
    pub fn pass(&self, locked: &mut Locked) -> Result<bool, Fault> {
        self.passes.store(self.passes.load(Relaxed) + 1, Relaxed);
        let memory = self.owner.memory();
        let Self { me, npes, .. } = *self;
        let routes = Routes { me, npes, memory, gpu: &self.gpu, origin: self.origin.as_ref() };
        let mut moved = false;
        // The GPU's jobs raise no event either, so the proxy's policy counts them with the rings.
        let mut rings_moved = self.gpu.advance(memory)?;
        for &(platform, rings) in &locked.platforms {
            rings.fault().map_or(Ok(()), |entry| Err(Fault::Kernel { platform, entry }))?;
        }
        let turn = if locked.open_rings > SHARED_RINGS { SHORT_TURN } else { LONG_TURN };
        // A tap takes the rings one at a time. Both ways share the loop, so `consume` is inlined.
        let mut next = 0;
        while next < locked.servers.len() {
            let (end, turn) = match &mut locked.tap {
                Some(tap) => (next + 1, tap.look(next, &locked.servers[next]).min(turn)),
                None => (locked.servers.len(), turn),
            };
            for server in &mut locked.servers[next..end] {
                rings_moved |= server.consume(&routes, turn)?;
            }
            next = end;
        }
        let mut network = locked.network.as_mut().zip(routes.origin);
        if let Some((network, origin)) = &mut network {
            moved |= origin.has_ready() && network.flush(origin)?;
            moved |= network.poll(origin, memory)?;
        }
        // Triggers come after the network, so that one fires in the pass that moved its counter.
        if self.triggers.poll(&routes) {
            moved = true;
            network.map(|(network, origin)| network.flush(origin)).transpose()?;
        }
        for server in &mut locked.servers {
            rings_moved |= server.complete(&routes);
        }
        if rings_moved {
            self.ring_passes.store(self.ring_passes.load(Relaxed) + 1, Relaxed);
            if let Some(tap) = &mut locked.tap {
                tap.complete();
            }
        }
        Ok(moved | rings_moved)
    }

    /// Makes a pass for the proxy thread, unless another thread has the lock.
    pub fn try_pass(&self) -> bool {
        self.locked.try_lock().is_some_and(|mut locked| self.or_fail(self.pass(&mut locked)))
    }

    /// Sends the acknowledgements that the last pass left owing, unless another thread is driving.
    pub fn try_catch_up(&self) {
        if let Some(Locked { network: Some(network), .. }) = self.locked.try_lock().as_deref_mut() {
            self.or_fail(network.catch_up().map(|()| true));
        }
    }

    /// Hands a fault to the owner, which ends the job.
    pub fn or_fail(&self, outcome: Result<bool, Fault>) -> bool {
        outcome.unwrap_or_else(|fault| {
            self.owner.fail(fault);
            false
        })
    }

    /// Whether there is work that no event will announce, so that only more passes can finish it.
    pub fn has_backlog(&self, locked: &Locked) -> bool {
        locked.network.as_ref().is_some_and(Network::has_backlog)
            || self.origin.as_ref().is_some_and(Origin::has_ready)
            || self.gpu.is_busy()
    }

    /// Sends the acknowledgements that are owed, and makes the provider's file descriptor announce
    /// the next event. Returns false if an event has come already.
    pub fn arm_provider(&self, locked: &mut Locked) -> bool {
        locked.network.as_mut().is_none_or(|network| {
            self.or_fail(network.catch_up().and_then(|()| Ok(network.rails().may_sleep()?)))
        })
    }

    #[inline]
    pub fn attached_rings(&self) -> impl Iterator<Item = &Rings> {
        self.rings.iter().filter_map(|rings| rings.get().copied())
    }

    /// A count that grows with every request, ring entry and trigger.
    pub fn activity(&self) -> u64 {
        self.origin.as_ref().map_or(0, Origin::all_operations) + self.activity_off_lanes()
    }

    pub fn activity_off_lanes(&self) -> u64 {
        self.attached_rings().map(Rings::completed).sum::<u64>() + self.triggers.issued()
    }

    pub fn operations(&self, lane: LaneId) -> u64 {
        self.origin.as_ref().map_or(0, |origin| origin.operations(lane))
    }
}
