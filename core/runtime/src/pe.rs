//! A PE, as a value that owns its parts. One process can hold many, as the simulation's tests do.

use std::fmt;
use std::sync::Arc;

use symheap_base::{Costs, Error, Layout, Result, Routine};
use symheap_job::{Job, Placement};
use symheap_memory::Spaces;
use symheap_proxy::{Counters, Engine, Fabric};

use crate::area::{NODE_TEAM_AREAS, areas_end};
use crate::blocks::Blocks;
use crate::call::Call;
use crate::collective::Reductions;
use crate::context::{Context, Contexts};
use crate::heap::{CreatedSpaces, Heaps};
use crate::history::History;
use crate::ordering::program_lanes;
use crate::owner::Owner;
use crate::platform::{Change, Platforms};
use crate::teams::Teams;
use crate::transport::Transport;

/// All that a PE is made from.
pub struct Config {
    pub me: u32,
    pub layout: Layout,
    pub job: Arc<dyn Job>,
    pub spaces: Spaces,
    pub heap_capacity: usize,
    /// `SHMEM_SYMMETRIC_SIZE`, or 0.
    pub wanted_heap: usize,
    pub fabric: Option<Fabric>,
    pub placement: Placement,
    /// They are the same on every PE.
    pub costs: Costs,
}

/// The fields drop in this order. `reductions` comes first, because the GPU's reducer uses the
/// spaces. `created` comes last, because the engine must deregister that memory before it is
/// unmapped.
pub struct Pe {
    pub reductions: Reductions,
    pub heaps: Heaps,
    pub contexts: Contexts,
    pub teams: Arc<Teams>,
    pub blocks: Arc<Blocks>,
    pub platforms: Arc<Platforms>,
    pub transport: Transport,
    pub created: CreatedSpaces,
}

impl Pe {
    pub fn new(config: Config) -> Result<Self> {
        let Config {
            me,
            layout,
            job,
            spaces,
            heap_capacity,
            wanted_heap,
            fabric,
            placement,
            costs,
        } = config;
        spaces.map_system(areas_end(NODE_TEAM_AREAS[1]))?;
        let (spaces, blocks) = (Arc::new(spaces), Arc::<Blocks>::default());
        let platforms = Arc::new(Platforms::new(spaces.clone()));
        let broadcasts = Arc::<History>::default();
        let owner = Owner {
            me,
            job: job.clone(),
            platforms: platforms.clone(),
            spaces: spaces.clone(),
            broadcasts: broadcasts.clone(),
        };
        let engine =
            Engine::new(me, layout.npes(), Arc::new(owner), fabric).map_err(Error::network)?;
        let teams = Arc::new(Teams::new(&layout, me));
        let world = teams.world();
        Ok(Self {
            reductions: Reductions::default(),
            heaps: Heaps::new(
                heap_capacity,
                wanted_heap,
                world.clone(),
                blocks.clone(),
                platforms.clone(),
            ),
            created: CreatedSpaces::new(
                heap_capacity,
                teams.clone(),
                blocks.clone(),
                platforms.clone(),
            ),
            contexts: Contexts::new(world.clone()),
            teams,
            blocks,
            platforms,
            transport: Transport::new(
                (layout, me),
                spaces,
                engine,
                job,
                placement,
                costs,
                broadcasts,
            ),
        })
    }

    /// Begins one of the program's calls.
    #[inline(always)]
    pub fn call(&self, routine: impl Into<Routine>) -> Call<'_> {
        Call { transport: &self.transport, routine: routine.into() }
    }

    fn start_counting(&self) -> Result<()> {
        if self.transport.start_counting() {
            self.platforms.announce(&self.transport, Change::Spaces)?;
        }
        Ok(())
    }

    /// A context's operations so far. It starts the count of direct ones, as `stats` does, and makes
    /// progress, since its caller may be in a loop.
    pub fn counters(&self, context: &Context) -> Result<Counters> {
        self.start_counting()?;
        self.transport.engine().poll();
        Ok(context.counters(&self.transport))
    }

    /// Direct operations are counted from the first call on.
    pub fn stats(&self) -> Result<Stats> {
        let Self { transport, platforms, .. } = self;
        self.start_counting()?;
        let by_kernels: u64 =
            platforms.iter().map(|kernels| kernels.direct_operations(transport)).sum();
        let counts = transport.engine().counts();
        Ok(Stats {
            direct: transport.direct_operations() + by_kernels,
            ring: counts.ring,
            fabric: program_lanes().map(|lane| transport.engine().operations(lane)).sum(),
            messages: counts.messages,
        })
    }
}

/// A PE's operations so far. A put-with-signal is two; collectives count only as messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Done with a load, a store or an atomic instruction.
    pub direct: u64,
    /// Handed by a kernel to the proxy.
    pub ring: u64,
    /// Sent to another node, by the host or for a kernel.
    pub fabric: u64,
    /// The libfabric posts that this PE made.
    pub messages: u64,
}

impl fmt::Display for Stats {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { direct, ring, fabric, messages } = self;
        write!(formatter, "direct={direct} ring={ring} fabric={fabric} messages={messages}")
    }
}
