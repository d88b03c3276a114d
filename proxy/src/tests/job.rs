//! A few engines stepped by one thread, each over a space that may finish its work late.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fabric::{Random, Unruly, Wires};
use crate::descriptor::Place;
use crate::provider::Limits;
use crate::{Action, Engine, Fabric, Fault, Host, LaneId, Mark, Memory, Request, Ticket};

pub const TOKEN: u64 = 0x5eed;
/// A little over one segment, so that transfers can cross into the next.
pub const SPACE_BYTES: usize = 33 << 20;

pub fn at(offset: usize) -> Place {
    Place { space: 0, offset: offset as u64 }
}

#[derive(Default)]
struct Late {
    /// Each with a put's bytes.
    pending: Vec<(u64, Request, Vec<u8>)>,
    marks: u64,
}

pub struct Home {
    me: u32,
    space: NonNull<[u64]>,
    late: Option<Mutex<Late>>,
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

    /// Finishes the newest request, so that only the engine's own waiting keeps any order.
    fn finish_one(&self) {
        let Some((_, mut request, bytes)) =
            self.late.as_ref().and_then(|late| late.lock().pending.pop())
        else {
            return;
        };
        if let Action::Put { source } = &mut request.action {
            *source = bytes.as_ptr();
        }
        // SAFETY: the engine checked the request, and keeps its result's memory until now.
        unsafe { request.apply(self.address(request.place.offset)) };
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

    fn contains(&self, place: Place, len: usize) -> bool {
        place.space == 0
            && place.offset.checked_add(len as u64).is_some_and(|end| end <= SPACE_BYTES as u64)
    }

    fn mapping(&self, place: Place) -> Option<NonNull<[u8]>> {
        let len = SPACE_BYTES.checked_sub(place.offset as usize)?;
        Some(NonNull::slice_from_raw_parts(NonNull::new(self.address(place.offset))?, len))
    }

    unsafe fn apply(&self, _: u32, request: &Request) -> Option<Mark> {
        let Some(late) = &self.late else {
            // SAFETY: passed on from the caller.
            unsafe { request.apply(self.address(request.place.offset)) };
            return None;
        };
        let bytes = match request.action {
            Action::Put { source } => {
                // SAFETY: a put's source is valid for this call.
                unsafe { std::slice::from_raw_parts(source, request.len) }.to_vec()
            }
            _ => Vec::new(),
        };
        let late = &mut *late.lock();
        late.marks += 1;
        late.pending.push((late.marks, *request, bytes));
        Some(Mark(late.marks))
    }

    fn has_finished(&self, Mark(mark): Mark) -> bool {
        self.late
            .as_ref()
            .is_none_or(|late| late.lock().pending.iter().all(|pending| pending.0 != mark))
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
    /// The seed also decides whether the spaces are late, and whether writes carry notices.
    pub fn new(npes: u32, seed: u64) -> Self {
        let limits = Limits { max_transfer: 100_000, notices: seed % 4 != 3 };
        let random = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let wires = Wires::new(npes as usize, random);
        let home = |me| {
            let space = Box::leak(vec![0u64; SPACE_BYTES / 8].into_boxed_slice()).into();
            Arc::new(Home {
                me,
                space,
                late: seed.is_multiple_of(3).then(Mutex::default),
                faults: Mutex::default(),
            })
        };
        let homes: Vec<_> = (0..npes).map(home).collect();
        let engine = |home: &Arc<Home>| {
            let provider = Box::new(Unruly { me: home.me as usize, limits, wires: wires.clone() });
            Engine::new(home.me, npes, home.clone(), Some(Fabric { provider, token: TOKEN }))
                .unwrap()
        };
        Self { engines: homes.iter().map(engine).collect(), homes, wires, random: Random(!random) }
    }

    pub fn step(&mut self) {
        let pe = self.random.below(self.engines.len());
        self.engines[pe].drive();
        self.homes[pe].finish_one();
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
