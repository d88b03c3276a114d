//! Many PEs on a simulated network, which one thread advances in turn.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use symheap_base::{Costs, Layout, Waits};
use symheap_job::Job;
use symheap_memory::{Sizes, Spaces};
use symheap_proxy::libfabric::{Catalog, Endpoint, Options};
use symheap_proxy::{Fabric, Mapped, Side};
use symheap_simulator::{LIBRARY, Network, Profile, Random};

use crate::area::SYSTEM_BYTES;
use crate::buffer::Input;
use crate::pe::{Config, Pe};
use crate::wait::Waiter;

pub const HEAP: usize = 1 << 20;

/// A report is a panic.
#[derive(Default)]
struct NoJob(Waits);

impl Job for NoJob {
    fn fail(&self, report: String) -> ! {
        panic!("{report}")
    }
    fn is_ending(&self, _: Duration) -> bool {
        false
    }
    fn exit_if_over(&self) {}
    fn waits(&self) -> &Waits {
        &self.0
    }
}

fn connect(npes: u32) -> Fabric {
    let catalog = Catalog::of(&LIBRARY).unwrap();
    let options = Options { npes, gpu_rma: false, offload: None, has_kernel_monitor: true };
    let mut endpoint = Endpoint::open(&catalog, &catalog.ports()[0], options).unwrap();
    let addresses = Vec::from_iter((0..npes).map(Network::address));
    let peers = Vec::from_iter((0..npes).zip(addresses.iter().map(|address| &address[..])));
    // SAFETY: they are those PEs' addresses.
    unsafe { endpoint.add_peers(&peers) }.unwrap();
    Fabric {
        rails: vec![Box::new(endpoint)],
        shared_rails: vec![1; npes as usize],
        ports: Vec::new(),
        token: 1,
    }
}

/// Costs under which the model makes each of its choices, at sizes that are quick to simulate.
pub const COSTS: [Costs; 6] = [
    Costs::TCP,
    Costs::HARDWARE,
    // Trips are dear, so all goes in sends.
    Costs { latency: 1e3, overhead: 1e3, ..Costs::TCP },
    // Bytes are dear, and so are copies.
    Costs { latency: 0.1, overhead: 0.01, bandwidth: 100.0, copy_rate: 100.0, ..Costs::TCP },
    // Bytes and messages are dear, so leaders put to few others.
    Costs { latency: 1.0, overhead: 1.0, bandwidth: 1e3, copy_rate: 3e3, ..Costs::TCP },
    // The nodes take turns, so few messages matter more than few hops.
    Costs { cores: Some(1.0), ..Costs::TCP },
];

pub struct Cluster {
    pub pes: Vec<Pe>,
    pub network: Network,
}

impl Cluster {
    /// A PE for each entry of `nodes`, with its whole heap allocated, and any of the `COSTS`.
    pub fn new(nodes: &[usize], profile: Profile, random: &mut Random) -> Self {
        Self::with_costs(nodes, profile, random.pick(&COSTS), random)
    }

    pub fn with_costs(
        nodes: &[usize],
        profile: Profile,
        costs: Costs,
        random: &mut Random,
    ) -> Self {
        // Each engine has two descriptors.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let network = Network::new(profile, random);
        let layout = Layout::new(nodes, None);
        let files: Vec<_> = (0..=*nodes.iter().max().unwrap())
            .map(|_| memfd_create("test", MFdFlags::empty()).unwrap())
            .collect();
        let make = |me: usize| {
            let sizes = Sizes { statics: 0, system: SYSTEM_BYTES, heap: HEAP, file: usize::MAX };
            let (file, spill) = (&files[nodes[me]], Default::default());
            let spaces =
                Spaces::map(file, (&layout, me as u32), sizes, None, spill, Default::default())
                    .unwrap();
            spaces.stores().heap().map(HEAP, true).unwrap();
            spaces.set_heap_size(Side::Host, HEAP);
            let (layout, job, fabric) =
                (layout.clone(), Arc::new(NoJob::default()), Some(connect(layout.npes())));
            let (heap_capacity, placement) = (HEAP, Default::default());
            Pe::new(Config {
                me: me as u32,
                layout,
                job,
                spaces,
                heap_capacity,
                wanted_heap: 0,
                fabric,
                placement,
                costs,
            })
            .unwrap()
        };
        Self { pes: (0..nodes.len()).map(make).collect(), network }
    }

    /// Runs `body` on every PE, each at a pace of its own.
    pub fn run(&self, random: &mut Random, body: impl AsyncFn(&Pe, &Waiter)) {
        // A PE that has found nothing to do looks again less often, until the network wakes it.
        let (mut idle, mut refusals) = (vec![0; self.pes.len()], vec![0; self.pes.len()]);
        self.schedule(body, |me, pass| {
            if random.one_in(1 + idle[me]) || self.network.is_readable(me) {
                let (moved, refused) = (pass(), self.network.counts(me).refusals);
                let is_busy = std::mem::replace(&mut refusals[me], refused) != refused || moved;
                idle[me] = if is_busy { 1 } else { (idle[me] + 1).min(64) };
            }
        });
    }

    /// Runs `body` on every PE, and returns the ticks that it took. In each, `turn` gets every PE
    /// and its *pass*, which goes on with the body and says whether the engine then moved.
    pub fn schedule(
        &self,
        body: impl AsyncFn(&Pe, &Waiter),
        mut turn: impl FnMut(usize, &mut dyn FnMut() -> bool),
    ) -> usize {
        let waiters =
            Vec::from_iter(self.pes.iter().map(|pe| Waiter::new(&pe.transport, c"test".into())));
        let mut bodies = Vec::from_iter(
            self.pes.iter().zip(&waiters).map(|(pe, waiter)| Some(Box::pin(body(pe, waiter)))),
        );
        let (context, mut ticks) = (&mut Context::from_waker(Waker::noop()), 0);
        while bodies.iter().any(Option::is_some) {
            self.network.tick();
            ticks += 1;
            // There is no clock here, so waits count as having lasted now and then.
            for waiter in &waiters {
                waiter.set_advanced(false);
                waiter.set_lasted(ticks / 512 % 2 == 1);
            }
            for (me, body) in bodies.iter_mut().enumerate() {
                turn(me, &mut || {
                    body.take_if(|body| body.as_mut().poll(context).is_ready());
                    self.pes[me].transport.engine().drive()
                });
            }
        }
        ticks
    }

    /// Drives every engine for one tick, and returns whether any moved.
    pub fn tick(&self) -> bool {
        self.network.tick();
        self.pes.iter().filter(|pe| pe.transport.engine().drive()).count() > 0
    }
}

/// One half of a PE's heap. The first is the tests' source, and the second their destination.
pub fn half(pe: &Pe, half: usize) -> Mapped {
    let spaces = pe.transport.spaces();
    spaces.find(spaces.heap_base(Side::Host) + half * HEAP / 2, HEAP / 2).unwrap().local()
}

/// Some bytes of the source.
pub fn input(pe: &Pe, offset: usize, len: usize) -> Input {
    half(pe, 0).source().slice(offset, len).into()
}
