//! Many PEs, stepped by one thread.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use symheap_proxy::libfabric::{Catalog, Endpoint};
use symheap_proxy::{Fabric, Side};
use symheap_simulator::{LIBRARY, Network, Profile, Random};

use crate::layout::Layout;
use crate::pe::{Job, Parts, Pe};
use crate::space::{Sizes, Spaces};
use crate::team::SYSTEM_BYTES;
use crate::wait::Call;

pub const HEAP: usize = 1 << 20;

/// A report is a panic.
#[derive(Default)]
struct NoJob(crate::watch::Waits);

impl Job for NoJob {
    fn fail(&self, report: String) -> ! {
        panic!("{report}")
    }
    fn is_ending(&self, _: Duration) -> bool {
        false
    }
    fn exit_if_over(&self) {}
    fn waits(&self) -> &crate::watch::Waits {
        &self.0
    }
}

fn connect(npes: u32) -> Fabric {
    let catalog = Catalog::of(&LIBRARY).unwrap();
    let mut endpoint = Endpoint::open(&catalog, &catalog.ports()[0], npes, false).unwrap();
    for pe in 0..npes {
        // SAFETY: it is that PE's address.
        unsafe { endpoint.add_peer(pe, &Network::address(pe)) }.unwrap();
    }
    Fabric { provider: Box::new(endpoint), token: 1 }
}

pub struct Cluster {
    pub pes: Vec<Pe>,
    pub network: Network,
}

impl Cluster {
    /// A PE for each entry of `nodes`, with its whole heap allocated.
    pub fn new(nodes: &[usize], profile: Profile, random: &mut Random) -> Self {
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
            let spaces = Spaces::map(file, &layout, me as u32, sizes, None, spill).unwrap();
            spaces.open_heap(HEAP);
            let (layout, job, fabric) =
                (layout.clone(), Arc::new(NoJob::default()), Some(connect(layout.npes())));
            let (heap_capacity, placement, multithreaded) = (HEAP, Default::default(), false);
            Pe::new(Parts {
                me: me as u32,
                layout,
                job,
                spaces,
                heap_capacity,
                wanted_heap: 0,
                fabric,
                placement,
                multithreaded,
            })
            .unwrap()
        };
        Self { pes: (0..nodes.len()).map(make).collect(), network }
    }

    /// Runs `body` on every PE, each at a pace of its own.
    pub fn run(&self, random: &mut Random, body: impl AsyncFn(&Call)) {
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
        body: impl AsyncFn(&Call),
        mut turn: impl FnMut(usize, &mut dyn FnMut() -> bool),
    ) -> usize {
        let calls = Vec::from_iter(self.pes.iter().map(|pe| Call::new(pe, c"test".into())));
        let mut bodies = Vec::from_iter(calls.iter().map(|call| Some(Box::pin(body(call)))));
        let (context, mut ticks) = (&mut Context::from_waker(Waker::noop()), 0);
        while bodies.iter().any(Option::is_some) {
            self.network.tick();
            ticks += 1;
            for (me, body) in bodies.iter_mut().enumerate() {
                turn(me, &mut || {
                    body.take_if(|body| body.as_mut().poll(context).is_ready());
                    self.pes[me].engine.drive()
                });
            }
        }
        ticks
    }

    /// Drives every engine for one tick, and returns whether any moved.
    pub fn step(&self) -> bool {
        self.network.tick();
        self.pes.iter().filter(|pe| pe.engine.drive()).count() > 0
    }
}

/// The heap's first half is a source and its second a destination, as arrays of `f64`.
pub fn half(call: &Call, half: usize) -> *mut f64 {
    call.pe.spaces().in_heap(Side::Host, half * HEAP / 2).local().cast()
}
