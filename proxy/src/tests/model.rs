//! Random programs, checked against a plain copy of what memory should hold.
//!
//! An *actor* is a thread with a context. It owns an *area* of both spaces on every other PE, and
//! does there whatever OpenSHMEM defines the result of.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use symheap_simulator::Random;

use super::fetch_add;
use super::job::{Job, SIDES, lend};
use crate::descriptor::{Amo, Place};
use crate::{
    Action, Atomic, Fault, LaneId, LocalSignal, Mapped, Receipt, Request, SEGMENT_BYTES, Side,
};

/// An area is a signal word, and then data.
const AREA_BYTES: usize = 136_000;
/// The first area crosses the end of a segment.
const FIRST_AREA: usize = SEGMENT_BYTES as usize - AREA_BYTES / 2;
/// Sizes on each side of the limits for injecting, for packing, for one RMA transfer and for stripes.
const SIZES: [usize; 10] = [1, 8, 16, 777, 4096, 16_336, 16_337, 40_001, 40_002, 132_000];
const MOVES: usize = 12;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Random(0);
    (0..2 * AREA_BYTES).map(|_| random.word() as u8).collect()
});

struct Area {
    pe: u32,
    start: Place,
    /// What the area holds once everything so far has taken effect.
    bytes: Vec<u8>,
    /// What has been written since the last fence.
    unordered: Vec<Range<usize>>,
}

struct Actor<'a> {
    job: &'a Job,
    me: usize,
    lane: LaneId,
    random: Random,
    areas: Vec<Area>,
    /// The sources of puts that may not have been read yet.
    lent: Vec<Vec<u8>>,
    /// What this actor fetched from the counter that all share, on PE 0.
    fetched_counts: Vec<u64>,
}

/// Waits, as a thread that is outside the library does.
async fn until(mut done: impl FnMut() -> bool) {
    poll_fn(|_| if done() { Poll::Ready(()) } else { Poll::Pending }).await;
}

fn result_of(Atomic { amo, operand, comparand }: Atomic, old: u64) -> u64 {
    match amo {
        Amo::Swap => operand,
        Amo::CompareSwap if old == comparand => operand,
        Amo::Load | Amo::CompareSwap => old,
        Amo::Add => old.wrapping_add(operand),
        Amo::And => old & operand,
        Amo::Or => old | operand,
        Amo::Xor => old ^ operand,
    }
}

impl Actor<'_> {
    /// Waits in the library, where a thread may drive the engine, or have gone to sleep.
    async fn wait(&mut self, mut done: impl FnMut() -> bool) {
        let (engine, drives) = (&self.job.engines[self.me], self.random.one_in(2));
        until(|| done() || drives && engine.drive() && done()).await;
    }

    async fn submit(&mut self, pe: u32, mut request: Request) -> Receipt {
        let (engine, lane, mut receipt) = (&self.job.engines[self.me], self.lane, None);
        self.wait(|| {
            receipt = engine.submit(lane, pe, &mut request, false);
            receipt.is_some()
        })
        .await;
        receipt.unwrap()
    }

    async fn finish(&mut self, receipt: Receipt) {
        let (engine, lane) = (&self.job.engines[self.me], self.lane);
        self.wait(|| engine.has_finished(lane, receipt)).await;
    }

    fn fence(&mut self) {
        self.job.engines[self.me].fence(self.lane);
        self.areas.iter_mut().for_each(|area| area.unordered.clear());
    }

    /// Starts a request, after a fence if it would race with an earlier write.
    async fn start(&mut self, area: usize, range: Range<usize>, action: Action) -> Receipt {
        let overlaps = |other: &Range<usize>| other.start < range.end && range.start < other.end;
        if self.areas[area].unordered.iter().any(overlaps) {
            self.fence();
        }
        let Area { pe, start, ref mut unordered, .. } = self.areas[area];
        let request = Request::new(start.plus(range.start), action);
        if !matches!(action, Action::Get(_)) {
            unordered.push(range);
        }
        self.submit(pe, request).await
    }

    /// Every buffer that RMA may use goes through this. Otherwise it could inherit the mark of a
    /// freed one, and a seed's run would depend on the allocator.
    fn perhaps_unregistrable(&mut self, memory: Mapped) -> Mapped {
        let start = memory.address().addr();
        self.job.network.set_read_only(start..start + memory.len(), self.random.one_in(5));
        memory
    }

    fn range(&mut self, sizes: &[usize]) -> Range<usize> {
        let len = self.random.pick(sizes);
        let start = 8 + self.random.below(AREA_BYTES - 8 - len);
        start..start + len
    }

    fn check(&self, area: usize, range: Range<usize>, when: &str) {
        let Area { pe, start, bytes, .. } = &self.areas[area];
        let holds = self.job.pes[*pe as usize].holds(start.plus(range.start), &bytes[range]);
        assert!(holds, "wrong data {when}, on {:?}", self.job.profile);
    }

    async fn put(&mut self, area: usize, range: Range<usize>, blocks: bool) {
        let mut source = NOISE[self.random.below(AREA_BYTES)..][..range.len()].to_vec();
        self.areas[area].bytes[range.clone()].copy_from_slice(&source);
        let side = self.random.pick(&SIDES);
        // SAFETY: `self.lent` keeps the source until a quiet.
        let action = Action::Put(
            self.perhaps_unregistrable(unsafe { lend(side, &mut source[..]) }).source(),
        );
        let receipt = self.start(area, range, action).await;
        if blocks {
            let (engine, lane) = (&self.job.engines[self.me], self.lane);
            self.wait(|| engine.has_released(lane, receipt)).await;
            source.fill(0xdd);
        }
        self.lent.push(source);
    }

    async fn gets(&mut self, area: usize) {
        let mut gets = Vec::new();
        for _ in 0..self.random.pick(&[1, 1, 6]) {
            let (range, side) = (self.range(&SIZES), self.random.pick(&SIDES));
            let mut dest = vec![0xee; range.len()];
            // SAFETY: `gets` keeps the destination until the get has finished.
            let action = Action::Get(
                self.perhaps_unregistrable(unsafe { lend(side, &mut dest[..]) }).dest(),
            );
            gets.push((self.start(area, range.clone(), action).await, range, dest));
        }
        for (receipt, range, dest) in gets {
            self.finish(receipt).await;
            let is_right = dest == self.areas[area].bytes[range];
            assert!(is_right, "wrong data from a get, on {:?}", self.job.profile);
        }
    }

    /// Leaves the library until the get's signal is seen. Either may be in GPU memory.
    async fn signalling_get(&mut self, area: usize, range: Range<usize>) {
        self.fence();
        let (mut dest, mut word) = (vec![0xee; range.len()], 0u64);
        let (signal, [side, signal_side]) =
            (&raw mut word, [SIDES; 2].map(|sides| self.random.pick(&sides)));
        // SAFETY: the destination and the word are kept until the get has finished.
        let (buffer, word) = unsafe { (lend(side, &mut dest[..]), lend(signal_side, signal)) };
        let buffer = self.perhaps_unregistrable(buffer);
        let Area { pe, start, .. } = self.areas[area];
        let mut request = Request::new(start.plus(range.start), Action::Get(buffer.dest()));
        let update = LocalSignal { word, atomic: Atomic::new(Amo::Add, 1) };
        let (engine, lane, mut receipt) = (&self.job.engines[self.me], self.lane, None);
        self.wait(|| {
            receipt = engine.submit_with_signal(lane, pe, &mut request, update);
            receipt.is_some()
        })
        .await;
        // SAFETY: the word is live, and the engine runs only between looks.
        let signals = || unsafe { signal.read_volatile() };
        until(|| signals() != 0).await;
        let is_right = dest == self.areas[area].bytes[range];
        assert!(is_right, "wrong data behind a get's signal, on {:?}", self.job.profile);
        self.finish(receipt.unwrap()).await;
        assert_eq!(signals(), 1);
    }

    async fn atomic(&mut self, area: usize) {
        let width = self.random.pick(&[4, 8]);
        let start = 8 + self.random.below(16) * width;
        let (word, mut expected) = (&mut self.areas[area].bytes[start..start + width], [0; 8]);
        expected[..width].copy_from_slice(word);
        let (value, amo) =
            (u64::from_le_bytes(expected), Amo::from_byte(self.random.below(7) as u8));
        let (amo, operand) = (amo.unwrap(), self.random.word());
        let fetches = matches!(amo, Amo::Load | Amo::CompareSwap) || self.random.one_in(2);
        let atomic = Atomic { amo, operand, comparand: value ^ self.random.below(2) as u64 };
        word.copy_from_slice(&result_of(atomic, value).to_le_bytes()[..width]);

        let mut fetched = [0; 8];
        // SAFETY: a fetch is awaited below.
        let old = unsafe { lend(Side::Host, &mut fetched[..width]) }.dest();
        let action = if fetches {
            Action::FetchAtomic { atomic, old }
        } else {
            Action::Atomic { atomic, width }
        };
        let receipt = self.start(area, start..start + width, action).await;
        if fetches {
            self.finish(receipt).await;
            assert_eq!(fetched, expected, "wrong data from {amo:?}");
        }
    }

    /// Signals through an area of the same PE, in either space, and leaves the library until that
    /// PE sees the signal.
    async fn signal(&mut self, near: usize) {
        let (area, value) = (near ^ self.random.below(2), self.random.word());
        self.areas[area].bytes[..8].copy_from_slice(&value.to_le_bytes());
        self.send_signal(area, Atomic::new(Amo::Swap, value)).await;
    }

    async fn add_to_signal(&mut self, area: usize) {
        let word = &mut self.areas[area].bytes[..8];
        let sum = bytemuck::pod_read_unaligned::<u64>(word).wrapping_add(1);
        word.copy_from_slice(&sum.to_le_bytes());
        self.send_signal(area, Atomic::new(Amo::Add, 1)).await;
    }

    async fn send_signal(&mut self, area: usize, atomic: Atomic) {
        let Area { pe, start, .. } = self.areas[area];
        self.submit(pe, Request::new(start, Action::Atomic { atomic, width: 8 })).await;
        until(|| self.job.pes[pe as usize].holds(start, &self.areas[area].bytes[..8])).await;
    }

    async fn fetch_counter(&mut self) {
        let mut count = 0u64;
        let receipt = self.submit(0, fetch_add(0, &mut count)).await;
        self.finish(receipt).await;
        self.fetched_counts.push(count);
    }

    async fn quiet(&mut self) {
        let (engine, lane) = (&self.job.engines[self.me], self.lane);
        if let Some(epoch) = engine.fence(lane) {
            self.wait(|| engine.is_quiet(lane, epoch, None)).await;
        }
        self.lent.drain(..).for_each(|mut source| source.fill(0xdd));
        for area in 0..self.areas.len() {
            self.areas[area].unordered.clear();
            self.check(area, 0..AREA_BYTES, "after a quiet");
        }
    }

    async fn act(&mut self) {
        for _ in 0..MOVES {
            let (area, range) = (self.random.below(self.areas.len()), self.range(&SIZES));
            match self.random.below(15) {
                0 => self.put(area, range, true).await,
                1 | 2 => {
                    self.put(area, range, false).await;
                    let range = self.range(&SIZES);
                    self.put(area, range, false).await;
                }
                3 | 4 => {
                    self.put(area, range.clone(), false).await;
                    self.signal(area).await;
                    self.check(area, range, "behind a signal");
                }
                5 => {
                    self.fence();
                    self.signal(area).await;
                    self.check(area, 0..AREA_BYTES, "behind a fence");
                }
                // Some of these bursts are longer than a link's window.
                6 => {
                    let sizes = self.random.pick(&[&SIZES[..4], &SIZES[3..7]]);
                    for _ in 0..self.random.below(48) {
                        let range = self.range(sizes);
                        self.put(area, range, false).await;
                    }
                }
                7 | 8 => self.gets(area).await,
                9 if self.me != 0 => self.fetch_counter().await,
                9 | 10 => self.atomic(area).await,
                // Behind a quiet these may be offloaded, and then something else follows them.
                13 | 14 => {
                    self.quiet().await;
                    for _ in 0..self.random.below(4) {
                        let (area, range) = (area ^ self.random.below(2), self.range(&SIZES[..7]));
                        self.put(area, range, false).await;
                    }
                    self.put(area, range, false).await;
                    match self.random.one_in(2) {
                        true => self.signal(area).await,
                        false => self.add_to_signal(area).await,
                    }
                    self.check(area, 0..AREA_BYTES, "behind a signal");
                }
                11 => self.signalling_get(area, range).await,
                _ => self.quiet().await,
            }
        }
        self.quiet().await;
    }
}

/// Runs up to two actors on each PE, and `meddle` between ticks, until they end or a PE faults.
pub fn run(job: &Job, random: &mut Random, mut meddle: impl FnMut()) -> Option<(usize, Fault)> {
    let npes = job.engines.len();
    let mut actors = Vec::new();
    for (me, lane) in (0..npes).flat_map(|me| [(me, LaneId(0)), (me, LaneId(511))]) {
        let offset = (FIRST_AREA + actors.len() * AREA_BYTES) as u64;
        let area = |pe, space| {
            let (start, bytes) = (Place { space, offset }, vec![0; AREA_BYTES]);
            Area { pe: pe as u32, start, bytes, unordered: Vec::new() }
        };
        if actors.is_empty() || random.one_in(2) {
            let others = (0..npes).filter(|pe| *pe != me);
            let areas = others.flat_map(|pe| [area(pe, 0), area(pe, 1)]).collect();
            let (random, lent, fetched_counts) = (random.fork(), Vec::new(), Vec::new());
            actors.push(Actor { job, me, lane, random, areas, lent, fetched_counts });
        }
    }
    let mut running: Vec<_> = actors.iter_mut().map(|actor| Box::pin(actor.act())).collect();
    let context = &mut Context::from_waker(Waker::noop());
    while !running.is_empty() {
        meddle();
        job.step();
        running.retain_mut(|actor| actor.as_mut().poll(context).is_pending());
        if let Some(fault) = job.fault() {
            return Some(fault);
        }
    }
    drop(running);
    let mut fetched_counts: Vec<_> =
        actors.iter().flat_map(|actor| actor.fetched_counts.clone()).collect();
    fetched_counts.sort_unstable();
    assert!(
        fetched_counts.into_iter().eq(0..job.pes[0].word(0)),
        "wrong data from the shared counter"
    );
    None
}

/// As `run`, where no fault is due.
pub fn pass(job: &Job, random: &mut Random, meddle: impl FnMut()) {
    if let Some((pe, fault)) = run(job, random, meddle) {
        panic!("PE {pe}: {fault}, on {:?}", job.profile);
    }
}
