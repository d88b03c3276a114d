//! A few engines on the simulated fabric, each with a space on the host and one on a GPU.

use std::cell::{Cell, RefCell, RefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_simulator::{LIBRARY, Network, Profile, Random, on_gpu};

use super::gpu::LateGpu;
use crate::descriptor::Place;
use crate::gpu::Mailboxes;
use crate::libfabric::{Catalog, Endpoint, Options};
use crate::provider::Accelerator;
use crate::{Engine, EngineOwner, Fabric, Fault, LaneId, Mapped, Memory, Receipt, Request, Side};

pub const TOKEN: u64 = 0x8d3c_51f7_a2e9_64b1;
/// A little over one segment, so that transfers can cross into the next.
pub const SPACE_BYTES: usize = 34 << 20;
const GUARD_BYTES: usize = 64 << 10;
pub const SIDES: [Side; 2] = [Side::Host, Side::Gpu];

/// A place in the first space.
pub fn at(offset: usize) -> Place {
    Place { space: 0, offset: offset as u64 }
}

/// A test's own memory, as if it were on that side.
///
/// # Safety
/// The test keeps the memory until the operations on it have finished.
pub unsafe fn lend<T: ?Sized>(side: Side, memory: *mut T) -> Mapped {
    let address = if side == Side::Gpu { on_gpu(memory.cast()) } else { memory.cast() };
    // SAFETY: the memory is live now, and the caller keeps it so.
    unsafe { Mapped::new(address, size_of_val(&*memory), side) }
}

/// Zeroed memory between two guards.
fn map_space() -> NonNull<[u64]> {
    let (flags, len) = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, SPACE_BYTES + 2 * GUARD_BYTES);
    // SAFETY: the mapping is new, and the space lies within it.
    unsafe {
        let whole = libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0);
        let space = whole.wrapping_byte_add(GUARD_BYTES);
        assert_eq!(libc::mprotect(space, SPACE_BYTES, libc::PROT_READ | libc::PROT_WRITE), 0);
        NonNull::slice_from_raw_parts(NonNull::new_unchecked(space).cast(), SPACE_BYTES / 8)
    }
}

/// The little that an engine needs of a PE: two spaces, a GPU, and a list for its faults.
pub struct TestPe {
    me: u32,
    spaces: [(Side, NonNull<[u64]>); 2],
    /// How much of each space is mapped so far.
    pub size: Cell<usize>,
    pub gpu: Arc<LateGpu>,
    pub faults: Mutex<Vec<Fault>>,
    pub warnings: Mutex<Vec<String>>,
}

// SAFETY: the tests use one thread.
unsafe impl Send for TestPe {}
// SAFETY: as above.
unsafe impl Sync for TestPe {}

impl TestPe {
    fn new(me: u32, first: Side, is_mapped: bool) -> Self {
        let sides = if first == Side::Host { SIDES } else { [Side::Gpu, Side::Host] };
        let space = |side| (side, map_space());
        let gpu = Arc::new(LateGpu::new(me as usize, is_mapped));
        Self {
            me,
            spaces: sides.map(space),
            size: SPACE_BYTES.into(),
            gpu,
            faults: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    /// Whether a thread or a kernel of this PE would see these bytes there.
    pub fn holds(&self, place: Place, bytes: &[u8]) -> bool {
        // SAFETY: nothing else runs meanwhile.
        let space: &[u8] =
            bytemuck::cast_slice(unsafe { self.spaces[place.space as usize].1.as_ref() });
        space[place.offset as usize..].starts_with(bytes)
    }

    /// A word of the first space.
    pub fn word(&self, offset: usize) -> u64 {
        // SAFETY: nothing else runs meanwhile.
        unsafe { self.spaces[0].1.as_ref()[offset / 8] }
    }
}

impl Drop for TestPe {
    fn drop(&mut self) {
        for (_, space) in self.spaces {
            let whole = space.as_ptr().cast::<libc::c_void>().wrapping_byte_sub(GUARD_BYTES);
            // SAFETY: `map_space` mapped it, and the engine has gone.
            unsafe { libc::munmap(whole, SPACE_BYTES + 2 * GUARD_BYTES) };
        }
    }
}

impl Memory for TestPe {
    fn is_near(&self, pe: u32) -> bool {
        pe == self.me
    }

    fn find(&self, _: u32, place: Place, len: usize) -> Option<Mapped> {
        self.mapping(place)?.try_slice(0, len)
    }

    fn size(&self, space: crate::descriptor::SpaceId) -> usize {
        self.mapping(Place { space, offset: 0 }).map_or(0, Mapped::len)
    }

    fn is_member(&self, _: u32, _: crate::descriptor::SpaceId) -> bool {
        true
    }

    fn mapping(&self, place: Place) -> Option<Mapped> {
        let (side, space) = *self.spaces.get(place.space as usize)?;
        let (start, offset) = (space.as_ptr().cast(), place.offset as usize);
        let start = if side == Side::Gpu { on_gpu(start) } else { start };
        // SAFETY: the engine keeps its owner, and so the space, alive.
        let space = unsafe { Mapped::new(start, SPACE_BYTES, side) };
        space.try_slice(offset, self.size.get().checked_sub(offset)?)
    }

    fn place_of(&self, address: usize) -> Option<Place> {
        (0..2).find_map(|space| {
            let start = self.mapping(Place { space, offset: 0 })?.address().addr();
            let offset = address.checked_sub(start).filter(|offset| *offset < SPACE_BYTES)?;
            Some(Place { space, offset: offset as u64 })
        })
    }
}

impl EngineOwner for TestPe {
    fn memory(&self) -> &dyn Memory {
        self
    }

    fn fail(&self, fault: Fault) {
        self.faults.lock().push(fault);
    }

    fn warn(&self, warning: String) {
        self.warnings.lock().push(warning);
    }
}

/// Opens so many endpoints for each PE, and introduces them.
fn connect(network: &Network, rails: &[u8], has_kernel_monitor: bool) -> Vec<Fabric> {
    let (catalog, npes) = (Catalog::of(&LIBRARY).unwrap(), rails.len() as u32);
    let options = Options { npes, gpu_rma: true, offload: None, has_kernel_monitor };
    let open = |(pe, count)| {
        network.open_for(pe);
        let open = |_| Endpoint::open(&catalog, &catalog.ports()[0], options).unwrap();
        Vec::from_iter((0..count).map(open))
    };
    let all = Vec::from_iter(rails.iter().copied().enumerate().map(open));
    let addresses =
        |own: &Vec<Endpoint>| Vec::from_iter(own.iter().map(|it| it.address().unwrap()));
    let addresses = Vec::from_iter(all.iter().map(addresses));
    let introduce = |mut own: Vec<Endpoint>| {
        for (rail, endpoint) in own.iter_mut().enumerate() {
            // Backwards, so that a PE's number is not its `fi_addr_t`.
            let peers =
                (0..npes).rev().filter_map(|pe| Some((pe, &**addresses[pe as usize].get(rail)?)));
            // SAFETY: they are those PEs' addresses.
            unsafe { endpoint.add_peers(&Vec::from_iter(peers)) }.unwrap();
        }
        let shared_rails = rails.iter().map(|count| (own.len() as u8).min(*count)).collect();
        let rails = own.into_iter().map(|endpoint| Box::new(endpoint) as _).collect();
        Fabric { rails, shared_rails, ports: Vec::new(), token: TOKEN }
    };
    all.into_iter().map(introduce).collect()
}

pub struct Job {
    pub engines: Vec<Engine>,
    pub pes: Vec<Arc<TestPe>>,
    /// For each PE, the mean number of ticks between runs of its proxy, and between those of its
    /// GPU.
    paces: Vec<[usize; 2]>,
    random: RefCell<Random>,
    pub profile: Profile,
    pub network: Network,
}

impl Job {
    /// The seed decides the provider, the side of the first space, and each PE's number of NICs.
    pub fn new(npes: u32, random: &mut Random) -> Self {
        let most = random.pick(&[1, 1, 2, 3]);
        let rails = Vec::from_iter((0..npes).map(|_| most.min(random.pick(&[1, 2, 3, 3]))));
        Self::with_rails(Profile::random(random), random.pick(&SIDES), &rails, random)
    }

    pub fn on(profile: Profile, first: Side, npes: u32, random: &mut Random) -> Self {
        Self::with_rails(profile, first, &vec![1; npes as usize], random)
    }

    /// `rails` has each PE's number of NICs.
    pub fn with_rails(profile: Profile, first: Side, rails: &[u8], random: &mut Random) -> Self {
        let (network, npes) = (Network::new(profile, random), rails.len() as u32);
        let pes: Vec<_> =
            (0..npes).map(|me| Arc::new(TestPe::new(me, first, random.one_in(2)))).collect();
        let engine = |(test_pe, fabric): (&Arc<TestPe>, Fabric)| {
            let engine = Engine::new(test_pe.me, npes, test_pe.clone(), Some(fabric));
            network.check();
            let engine = engine.unwrap();
            let sample = test_pe.mapping(Place { space: (first == Side::Host).into(), offset: 0 });
            let mailbox = (test_pe.me, (&test_pe.gpu.mailbox).into());
            // SAFETY: the mailbox is new, and the engine keeps the PE and its GPU alive.
            let mailboxes = unsafe { Mailboxes::new(test_pe.me, [mailbox]) };
            let (resources, gpu) =
                (test_pe.gpu.resources(test_pe.gpu.clone()), Accelerator::Cuda { ordinal: 0 });
            engine.open_gpu(resources, mailboxes, gpu, sample.unwrap());
            engine
        };
        Self {
            engines: pes
                .iter()
                .zip(connect(&network, rails, profile.has_kernel_monitor))
                .map(engine)
                .collect(),
            pes,
            paces: (0..npes).map(|_| [(); 2].map(|()| random.pick(&[1, 1, 2, 5]))).collect(),
            random: random.fork().into(),
            profile,
            network,
        }
    }

    fn random(&self) -> RefMut<'_, Random> {
        self.random.borrow_mut()
    }

    /// A pass of the proxy thread, which sleeps whenever the engine allows, until it is woken.
    pub fn serve(&self, pe: usize) {
        let engine = &self.engines[pe];
        if engine.handover.doorbell.is_armed() && !self.network.would_wake(pe) {
            return;
        }
        engine.handover.doorbell.set_polling(false);
        engine.handover.doorbell.set_armed(false);
        if !engine.parts.try_pass() {
            let sleep = engine.handover.prepare_to_sleep(&engine.parts);
            engine
                .handover
                .doorbell
                .set_armed(sleep.is_some_and(|sleep| !sleep.must_poll && !engine.has_rings()));
        }
    }

    /// Lets one tick pass. No PE makes more than one pass, so a test sees every state that a waiter
    /// could.
    pub fn step(&self) {
        self.network.tick();
        for (pe, [proxy, gpu]) in self.paces.iter().enumerate() {
            if self.random().one_in(*proxy) && self.pes[pe].faults.lock().is_empty() {
                self.serve(pe);
            }
            if self.random().one_in(*gpu) {
                self.pes[pe].gpu.step();
            }
        }
    }

    /// The first fault, with its PE.
    pub fn fault(&self) -> Option<(usize, Fault)> {
        self.network.check();
        self.pes.iter().enumerate().find_map(|(pe, test_pe)| {
            let mut faults = test_pe.faults.lock();
            (!faults.is_empty()).then(|| (pe, faults.remove(0)))
        })
    }

    pub fn until(&self, mut done: impl FnMut() -> bool) {
        while !done() {
            self.step();
            if let Some((pe, fault)) = self.fault() {
                panic!("PE {pe}: {fault}, on {:?}", self.profile);
            }
        }
    }

    /// Submits a request, and steps the job for as long as the lane pushes back.
    pub fn submit(&self, (from, lane): (usize, LaneId), to: u32, mut request: Request) -> Receipt {
        let mut receipt = None;
        self.until(|| {
            receipt = self.engines[from].submit(lane, to, &mut request, false);
            receipt.is_some()
        });
        receipt.unwrap()
    }

    pub fn quiet(&self, (from, lane): (usize, LaneId)) {
        if let Some(epoch) = self.engines[from].fence(lane) {
            self.until(|| self.engines[from].is_quiet(lane, epoch, None));
        }
    }
}
