//! A few engines stepped by one thread, each over a space on the host or on a GPU.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fabric::{GPU_BIT, Random, Unruly, Wires};
use super::gpu::LateGpu;
use crate::descriptor::Place;
use crate::provider::{Accelerator, Limits};
use crate::{Engine, Fabric, Fault, Host, LaneId, Located, Memory, Request, Side, Ticket};

pub const TOKEN: u64 = 0x5eed;
/// A little over one segment, so that transfers can cross into the next.
pub const SPACE_BYTES: usize = 33 << 20;

pub fn at(offset: usize) -> Place {
    Place { space: 0, offset: offset as u64 }
}

pub struct Home {
    me: u32,
    space: NonNull<[u64]>,
    side: Side,
    pub gpu: Arc<LateGpu>,
    pub faults: Mutex<Vec<Fault>>,
}

// SAFETY: the tests use one thread.
unsafe impl Send for Home {}
// SAFETY: as above.
unsafe impl Sync for Home {}

impl Home {
    fn address(&self, offset: u64) -> *mut u8 {
        self.space.as_ptr().cast::<u8>().wrapping_add(offset as usize)
    }

    pub fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        assert!(offset + len <= SPACE_BYTES);
        // SAFETY: just checked.
        unsafe { std::slice::from_raw_parts(self.address(offset as u64), len) }.to_vec()
    }

    pub fn word(&self, offset: usize) -> u64 {
        bytemuck::pod_read_unaligned(&self.bytes(offset, 8))
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // SAFETY: `Job::new` leaked the box.
        drop(unsafe { Box::from_raw(self.space.as_ptr()) });
    }
}

impl Memory for Home {
    fn is_near(&self, pe: u32) -> bool {
        pe == self.me
    }

    fn find(&self, _: u32, place: Place, len: usize) -> Option<Located> {
        let mapping = self.mapping(place).filter(|mapping| len <= mapping.len())?;
        Some(Located { address: mapping.as_ptr().cast(), side: self.side })
    }

    fn mapping(&self, place: Place) -> Option<NonNull<[u8]>> {
        let len = SPACE_BYTES.checked_sub(place.offset as usize).filter(|_| place.space == 0)?;
        let bit = if self.side == Side::Gpu { GPU_BIT } else { 0 };
        let start = self.address(place.offset).map_addr(|address| address | bit);
        Some(NonNull::slice_from_raw_parts(NonNull::new(start)?, len))
    }
}

impl Host for Home {
    fn memory(&self) -> &dyn Memory {
        self
    }

    fn fail(&self, fault: Fault) {
        self.faults.lock().push(fault);
    }
}

pub struct Job {
    pub engines: Vec<Engine>,
    pub homes: Vec<Arc<Home>>,
    pub wires: Arc<Mutex<Wires>>,
    pub random: Random,
}

impl Job {
    /// The seed also decides where the spaces are, and what the provider can do.
    pub fn new(npes: u32, seed: u64) -> Self {
        let limits = Limits { max_transfer: 100_000, notices: seed % 4 != 3 };
        let random = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let wires = Wires::new(npes as usize, random);
        let home = |me| {
            let space = Box::leak(vec![0u64; SPACE_BYTES / 8].into_boxed_slice()).into();
            let wires = wires.clone();
            Arc::new(Home {
                me,
                space,
                side: if seed.is_multiple_of(3) { Side::Gpu } else { Side::Host },
                gpu: Arc::new(LateGpu::new(move || wires.lock().ports[me as usize].flush())),
                faults: Mutex::default(),
            })
        };
        let homes: Vec<_> = (0..npes).map(home).collect();
        let engine = |home: &Arc<Home>| {
            let provider = Box::new(Unruly {
                me: home.me as usize,
                limits,
                reaches_gpus: seed % 5 < 3,
                wires: wires.clone(),
            });
            let engine =
                Engine::new(home.me, npes, home.clone(), Some(Fabric { provider, token: TOKEN }))
                    .unwrap();
            let sample = (Accelerator::Cuda { ordinal: 0 }, home.mapping(at(0)).unwrap());
            // SAFETY: the GPU owns what it shares.
            unsafe { engine.open_gpu(home.gpu.clone(), home.gpu.shared(), sample) };
            engine
        };
        Self { engines: homes.iter().map(engine).collect(), homes, wires, random: Random(!random) }
    }

    pub fn step(&mut self) {
        let pe = self.random.below(self.engines.len());
        self.engines[pe].drive();
        if self.random.below(3) == 0 {
            self.homes[pe].gpu.step();
        }
    }

    pub fn until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        for _ in 0..5_000_000 {
            if done(self) {
                return;
            }
            self.step();
            self.homes
                .iter()
                .for_each(|home| assert!(home.faults.lock().is_empty(), "{:?}", home.faults));
        }
        panic!("the job hangs");
    }

    /// The test keeps the request's memory alive.
    pub fn submit(
        &mut self,
        (from, lane): (usize, LaneId),
        to: u32,
        mut request: Request,
    ) -> Ticket {
        let mut ticket = None;
        self.until(|job| {
            // SAFETY: see above.
            ticket = unsafe { job.engines[from].submit(lane, to, &mut request, false) };
            ticket.is_some()
        });
        ticket.unwrap()
    }

    pub fn quiet(&mut self, (from, lane): (usize, LaneId)) {
        if let Some(epoch) = self.engines[from].fence(lane) {
            self.until(|job| job.engines[from].is_quiet(lane, epoch, None));
        }
    }
}
