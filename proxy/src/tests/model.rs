//! Random programs, checked against a plain copy of what memory should hold.
//!
//! An *actor* is a thread with a context. It owns a *plot* of both spaces on every other PE, and
//! does there whatever OpenSHMEM defines the result of.

use std::future::poll_fn;
use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use symheap_simulator::Random;

use super::job::{Job, SIDES, address_on, at};
use crate::descriptor::{Amo, Place};
use crate::{
    Action, Atomic, Fault, LaneId, Located, Receipt, Request, SEGMENT_BYTES, Sequel, Side,
};

/// A plot is a signal word, and then data.
const PLOT_BYTES: usize = 72_000;
/// The first plot crosses the end of a segment.
const FIRST_PLOT: usize = SEGMENT_BYTES as usize - PLOT_BYTES / 2;
/// Around the injected, the packed and the largest transfers.
const SIZES: [usize; 10] = [1, 8, 16, 777, 4096, 16_336, 16_337, 40_001, 40_002, 70_000];
const MOVES: usize = 12;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Random(0);
    (0..2 * PLOT_BYTES).map(|_| random.word() as u8).collect()
});

struct Plot {
    pe: u32,
    start: Place,
    /// What it holds once everything so far has taken effect.
    bytes: Vec<u8>,
    /// What has been written since the last fence.
    unordered: Vec<Range<usize>>,
}

struct Actor<'a> {
    job: &'a Job,
    me: usize,
    lane: LaneId,
    random: Random,
    plots: Vec<Plot>,
    /// The sources of puts that may not have been read yet.
    lent: Vec<Vec<u8>>,
    /// What this actor fetched from the counter that all share, on PE 0.
    turns: Vec<u64>,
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
            // SAFETY: every caller keeps its memory until the request has finished with it.
            receipt = unsafe { engine.submit(lane, pe, &mut request, false) };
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
        self.plots.iter_mut().for_each(|plot| plot.unordered.clear());
    }

    /// Starts a request, after a fence if it would race with an earlier write.
    async fn start(
        &mut self,
        plot: usize,
        range: Range<usize>,
        action: Action,
        side: Side,
    ) -> Receipt {
        let overlaps = |other: &Range<usize>| other.start < range.end && range.start < other.end;
        if self.plots[plot].unordered.iter().any(overlaps) {
            self.fence();
        }
        let Plot { pe, start, ref mut unordered, .. } = self.plots[plot];
        let request = Request { place: start.plus(range.start), len: range.len(), action, side };
        if !matches!(action, Action::Get { .. }) {
            unordered.push(range);
        }
        self.submit(pe, request).await
    }

    fn range(&mut self, sizes: &[usize]) -> Range<usize> {
        let len = self.random.pick(sizes);
        let start = 8 + self.random.below(PLOT_BYTES - 8 - len);
        start..start + len
    }

    fn check(&self, plot: usize, range: Range<usize>, when: &str) {
        let Plot { pe, start, bytes, .. } = &self.plots[plot];
        let holds = self.job.homes[*pe as usize].holds(start.plus(range.start), &bytes[range]);
        assert!(holds, "wrong data {when}, on {:?}", self.job.profile);
    }

    async fn put(&mut self, plot: usize, range: Range<usize>, blocks: bool) {
        let mut source = NOISE[self.random.below(PLOT_BYTES)..][..range.len()].to_vec();
        self.plots[plot].bytes[range.clone()].copy_from_slice(&source);
        let side = self.random.pick(&SIDES);
        let action = Action::Put { source: address_on(side, source.as_mut_ptr()) };
        let receipt = self.start(plot, range, action, side).await;
        if blocks {
            let (engine, lane) = (&self.job.engines[self.me], self.lane);
            self.wait(|| engine.has_released(lane, receipt)).await;
            source.fill(0xdd);
        }
        self.lent.push(source);
    }

    async fn gets(&mut self, plot: usize) {
        let mut gets = Vec::new();
        for _ in 0..self.random.pick(&[1, 1, 6]) {
            let (range, side) = (self.range(&SIZES), self.random.pick(&SIDES));
            let mut dest = vec![0xee; range.len()];
            let action = Action::Get { dest: address_on(side, dest.as_mut_ptr()) };
            gets.push((self.start(plot, range.clone(), action, side).await, range, dest));
        }
        for (receipt, range, dest) in gets {
            self.finish(receipt).await;
            let is_right = dest == self.plots[plot].bytes[range];
            assert!(is_right, "wrong data from a get, on {:?}", self.job.profile);
        }
    }

    /// Leaves the library until the get's signal is seen. Either may be in GPU memory.
    async fn signalling_get(&mut self, plot: usize, range: Range<usize>) {
        self.fence();
        let (mut dest, mut word) = (vec![0xee; range.len()], 0u64);
        let (signal, [side, signal_side]) =
            (&raw mut word, [SIDES; 2].map(|sides| self.random.pick(&sides)));
        let action = Action::Get { dest: address_on(side, dest.as_mut_ptr()) };
        let Plot { pe, start, .. } = self.plots[plot];
        let mut request =
            Request { place: start.plus(range.start), len: range.len(), action, side };
        let word = Located { address: address_on(signal_side, signal.cast()), side: signal_side };
        let sequel = Sequel { word, atomic: Atomic::new(Amo::Add, 1) };
        let (engine, lane, mut receipt) = (&self.job.engines[self.me], self.lane, None);
        self.wait(|| {
            // SAFETY: the destination and the word are kept until the get has finished.
            receipt = unsafe { engine.submit_followed(lane, pe, &mut request, sequel) };
            receipt.is_some()
        })
        .await;
        // SAFETY: the word is live, and the engine runs only between looks.
        let signals = || unsafe { signal.read_volatile() };
        until(|| signals() != 0).await;
        let is_right = dest == self.plots[plot].bytes[range];
        assert!(is_right, "wrong data behind a get's signal, on {:?}", self.job.profile);
        self.finish(receipt.unwrap()).await;
        assert_eq!(signals(), 1);
    }

    async fn atomic(&mut self, plot: usize) {
        let width = self.random.pick(&[4, 8]);
        let start = 8 + self.random.below(16) * width;
        let (word, mut expected) = (&mut self.plots[plot].bytes[start..start + width], [0; 8]);
        expected[..width].copy_from_slice(word);
        let (value, amo) =
            (u64::from_le_bytes(expected), Amo::from_byte(self.random.below(7) as u8));
        let (amo, operand) = (amo.unwrap(), self.random.word());
        let fetches = matches!(amo, Amo::Load | Amo::CompareSwap) || self.random.one_in(2);
        let atomic = Atomic { amo, operand, comparand: value ^ self.random.below(2) as u64 };
        word.copy_from_slice(&result_of(atomic, value).to_le_bytes()[..width]);

        let mut fetched = [0; 8];
        let old = if fetches { fetched.as_mut_ptr() } else { ptr::null_mut() };
        let action = Action::Atomic { atomic, old };
        let receipt = self.start(plot, start..start + width, action, Side::Host).await;
        if fetches {
            self.finish(receipt).await;
            assert_eq!(fetched, expected, "wrong data from {amo:?}");
        }
    }

    /// Signals through a plot of the same PE, in either space, and leaves the library until that
    /// PE sees the signal.
    async fn signal(&mut self, near: usize) {
        let (plot, value) = (near ^ self.random.below(2), self.random.word());
        self.plots[plot].bytes[..8].copy_from_slice(&value.to_le_bytes());
        let action = Action::Atomic { atomic: Atomic::new(Amo::Swap, value), old: ptr::null_mut() };
        let Plot { pe, start, .. } = self.plots[plot];
        self.submit(pe, Request::new(start, 8, action)).await;
        until(|| self.job.homes[pe as usize].holds(start, &value.to_le_bytes())).await;
    }

    async fn take_a_turn(&mut self) {
        let mut turn = 0u64;
        let action =
            Action::Atomic { atomic: Atomic::new(Amo::Add, 1), old: (&raw mut turn).cast() };
        let receipt = self.submit(0, Request::new(at(0), 8, action)).await;
        self.finish(receipt).await;
        self.turns.push(turn);
    }

    async fn quiet(&mut self) {
        let (engine, lane) = (&self.job.engines[self.me], self.lane);
        if let Some(epoch) = engine.fence(lane) {
            self.wait(|| engine.is_quiet(lane, epoch, None)).await;
        }
        self.lent.drain(..).for_each(|mut source| source.fill(0xdd));
        for plot in 0..self.plots.len() {
            self.plots[plot].unordered.clear();
            self.check(plot, 0..PLOT_BYTES, "after a quiet");
        }
    }

    async fn act(&mut self) {
        for _ in 0..MOVES {
            let (plot, range) = (self.random.below(self.plots.len()), self.range(&SIZES));
            match self.random.below(13) {
                0 => self.put(plot, range, true).await,
                1 | 2 => {
                    self.put(plot, range, false).await;
                    let range = self.range(&SIZES);
                    self.put(plot, range, false).await;
                }
                3 | 4 => {
                    self.put(plot, range.clone(), false).await;
                    self.signal(plot).await;
                    self.check(plot, range, "behind a signal");
                }
                5 => {
                    self.fence();
                    self.signal(plot).await;
                    self.check(plot, 0..PLOT_BYTES, "behind a fence");
                }
                // More than a link's window, in part.
                6 => {
                    let sizes = self.random.pick(&[&SIZES[..4], &SIZES[3..7]]);
                    for _ in 0..self.random.below(48) {
                        let range = self.range(sizes);
                        self.put(plot, range, false).await;
                    }
                }
                7 | 8 => self.gets(plot).await,
                9 if self.me != 0 => self.take_a_turn().await,
                9 | 10 => self.atomic(plot).await,
                11 => self.signalling_get(plot, range).await,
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
        let offset = (FIRST_PLOT + actors.len() * PLOT_BYTES) as u64;
        let plot = |pe, space| {
            let (start, bytes) = (Place { space, offset }, vec![0; PLOT_BYTES]);
            Plot { pe: pe as u32, start, bytes, unordered: Vec::new() }
        };
        if actors.is_empty() || random.one_in(2) {
            let others = (0..npes).filter(|pe| *pe != me);
            let plots = others.flat_map(|pe| [plot(pe, 0), plot(pe, 1)]).collect();
            let (random, lent, turns) = (random.fork(), Vec::new(), Vec::new());
            actors.push(Actor { job, me, lane, random, plots, lent, turns });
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
    let mut turns: Vec<_> = actors.iter().flat_map(|actor| actor.turns.clone()).collect();
    turns.sort_unstable();
    assert!(turns.into_iter().eq(0..job.homes[0].word(0)), "wrong data from the shared counter");
    None
}

/// As `run`, where no fault is due.
pub fn pass(job: &Job, random: &mut Random, meddle: impl FnMut()) {
    if let Some((pe, fault)) = run(job, random, meddle) {
        panic!("PE {pe}: {fault}, on {:?}", job.profile);
    }
}
