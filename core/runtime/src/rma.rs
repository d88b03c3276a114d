//! Puts, gets, atomics and signals: checks each one, and chooses its route.
//!
//! If the target's copy is mapped here, the operation takes the *direct* route. Otherwise it goes
//! to the engine as a request, for the *fabric* route.
//!
//! `#[track_caller]` carries a Rust program's call site to the slow path, for a profile.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use symheap_base::{Error, Result, Routine};
use symheap_memory::{Spaces, Symmetric};
use symheap_profile::record;
use symheap_proxy::descriptor::{Amo, Place};
use symheap_proxy::{
    Action, Atomic, Dest, Engine, LaneId, LocalSignal, Memory, Receipt, Request, Side, Source, Word,
};

use crate::buffer::{Input, Output};
use crate::call::Call;
use crate::local;
use crate::polls::Reading;
use crate::slow_path::Reason;

/// When a call returns.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// When its local memory is the caller's again: a put's source read, a get's data delivered.
    Blocking,
    /// Possibly sooner. The local memory is lent until the context's next quiet.
    NonBlocking,
}

impl Mode {
    /// Ends a get. A blocking one is complete, so the caller's next loads must not pass it, as they
    /// could on Arm. Programs rely on that when they poll a flag with `shmem_g`.
    #[inline(always)]
    pub(crate) fn end_get(self) {
        if self == Self::Blocking {
            // Pairs with the fence or the quiet of whoever wrote the flag.
            fence(Acquire);
        }
    }
}

/// The update that follows a put's or a get's data.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Signal {
    pub address: usize,
    pub value: u64,
    /// `SHMEM_SIGNAL_SET` or `SHMEM_SIGNAL_ADD`.
    pub op: i32,
}

impl Signal {
    pub const SET: i32 = 0;
    pub const ADD: i32 = 1;

    #[inline]
    pub fn atomic(self) -> Result<Atomic> {
        match self.op {
            Self::SET => Ok(Atomic::new(Amo::Swap, self.value)),
            Self::ADD => Ok(Atomic::new(Amo::Add, self.value)),
            unknown => Err(Error::SignalOp(unknown)),
        }
    }

    /// Checks the operation and the word.
    #[inline]
    pub(crate) fn check(self, spaces: &Spaces) -> Result<(Symmetric<'_>, Atomic)> {
        let atomic = self.atomic()?;
        Ok((spaces.find_words(self.address, 8, 1)?, atomic))
    }
}

/// One PE of the job, as a call reaches it through a context's lane.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub(crate) call: Call<'a>,
    lane: LaneId,
    pub(crate) pe: u32,
}

/// The engine's test of whether a request has got far enough for its call to return.
type Completion = fn(&Engine, LaneId, Receipt) -> bool;

/// What a call must wait for before it returns, if anything.
#[inline]
fn completion(action: Action, mode: Mode) -> Option<Completion> {
    match action {
        _ if mode == Mode::NonBlocking => None,
        Action::Put(source) if Engine::copies(source.len()) && source.side() == Side::Host => None,
        Action::Atomic { .. } => None,
        Action::Put(_) => Some(Engine::has_released),
        Action::Get(_) | Action::FetchAtomic { .. } => Some(Engine::has_finished),
    }
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub(crate) fn new(call: Call<'a>, lane: LaneId, pe: u32) -> Self {
        Self { call, lane, pe }
    }

    /// Copies the target field by field, to pass to a function that is not inlined. Passing `self`
    /// would make the compiler keep it in memory on the fast path too.
    #[inline(always)]
    fn rebuilt(self) -> Self {
        let Self { call: Call { transport, routine }, lane, pe } = self;
        Self::new(Call { transport, routine }, lane, pe)
    }

    /// The same target, for another routine.
    #[inline(always)]
    #[must_use]
    pub fn named(self, routine: Routine) -> Self {
        Self { call: Call { routine, ..self.call }, ..self }
    }

    /// The target's number in the world.
    pub fn pe(self) -> u32 {
        self.pe
    }

    /// Whether the target is the PE that makes the call.
    #[inline]
    pub fn is_this_pe(self) -> bool {
        self.pe == self.call.transport.me()
    }

    #[inline(always)]
    #[track_caller]
    pub fn put(self, dest: usize, source: Input, mode: Mode) -> Result<()> {
        if !source.is_empty() {
            let dest = self.call.spaces().find(dest, source.len())?;
            let source = source.check(self.call.transport, "source")?;
            self.perform(self.reach(dest)?, Action::Put(source), mode);
        }
        Ok(())
    }

    #[inline(always)]
    #[track_caller]
    pub fn get(self, dest: Output, source: usize, mode: Mode) -> Result<()> {
        if !dest.is_empty() {
            let source = self.call.spaces().find_source(source, dest.len())?;
            let dest = dest.check(self.call.transport, "dest")?;
            self.perform(self.reach(source)?, Action::Get(dest), mode);
            mode.end_get();
        }
        Ok(())
    }

    /// A blocking put from a slice.
    #[inline(always)]
    #[track_caller]
    pub fn put_bytes(self, dest: usize, source: &[u8]) -> Result<()> {
        // SAFETY: the put has finished with the slice when it returns.
        self.put(dest, unsafe { Input::new(source.as_ptr(), source.len()) }, Mode::Blocking)
    }

    /// A blocking get into a slice.
    #[inline(always)]
    #[track_caller]
    pub fn get_bytes(self, dest: &mut [u8], source: usize) -> Result<()> {
        // SAFETY: the get has finished with the slice when it returns.
        self.get(unsafe { Output::new(dest.as_mut_ptr(), dest.len()) }, source, Mode::Blocking)
    }

    /// An atomic that fetches nothing, on a word of `width` bytes, 4 or 8.
    #[inline(always)]
    #[track_caller]
    pub fn update(self, word: usize, width: usize, atomic: Atomic) -> Result<()> {
        let word = self.call.spaces().find_words(word, width, 1)?;
        self.perform(self.reach(word)?, Action::Atomic { atomic, width }, Mode::Blocking);
        Ok(())
    }

    /// As `update`, but waits for the word's old value.
    #[inline(always)]
    #[track_caller]
    pub fn fetch(self, word: usize, width: usize, atomic: Atomic) -> Result<u64> {
        Ok(self.fetch_from(
            self.reach(self.call.spaces().find_words(word, width, 1)?)?,
            width,
            atomic,
        ))
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn fetch_from(self, word: Symmetric, width: usize, atomic: Atomic) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: a blocking fetch returns only when its value has been delivered.
        let old = unsafe { Dest::of(&mut bytes[..width]) };
        self.perform(word.slice(0, width), Action::FetchAtomic { atomic, old }, Mode::Blocking);
        u64::from_le_bytes(bytes)
    }

    /// An atomic on a word of the length of `old`, which receives the old value unless it is null.
    #[inline(always)]
    pub fn atomic(self, word: usize, atomic: Atomic, old: Output, mode: Mode) -> Result<()> {
        let is_blocking = mode == Mode::Blocking;
        let side =
            if is_blocking { Side::Host } else { self.call.transport.side_of(old.address()) };
        let Some(old) = old.on(side) else { return self.update(word, old.len(), atomic) };
        let word = self.reach(self.call.spaces().find_words(word, old.len(), 1)?)?;
        match side {
            Side::Gpu => self.fetch_to_gpu(word, atomic, old),
            Side::Host => self.perform(word, Action::FetchAtomic { atomic, old }, mode),
        }
        Ok(())
    }

    /// The engine delivers an atomic's value only to the host, so this waits for it there.
    #[cold]
    fn fetch_to_gpu(self, word: Symmetric, atomic: Atomic, old: Dest) {
        let value = self.fetch_from(word, old.len(), atomic).to_le_bytes();
        local::write_local(self.call, old, &value[..old.len()]);
    }

    /// A put, and then a signal that cannot be seen before the data.
    #[inline(always)]
    pub fn put_signal(self, dest: usize, source: Input, signal: Signal, mode: Mode) -> Result<()> {
        if self.try_put_signal(dest, source, signal) {
            return Ok(());
        }
        self.rebuilt().put_signal_by_any_route(dest, source, signal, mode)
    }

    /// Does a put and its signal with loads and stores, or else does nothing and returns false.
    #[inline(always)]
    pub fn try_put_signal(self, dest: usize, source: Input, signal: Signal) -> bool {
        let spaces = self.call.spaces();
        if let Some(source) = source.on(Side::Host)
            && let Some(dest) = spaces.map_quickly(dest, source.len(), self.pe)
            && let Some(word) = spaces.map_quickly(signal.address, 8, self.pe)
            && let Some(word) = word.word()
            && matches!(signal.op, Signal::SET | Signal::ADD)
            && !self.call.transport.slow_path.applies_to(Action::Put(source))
        {
            dest.dest().copy_from(source);
            match signal.op {
                Signal::SET => word.store(signal.value),
                _ => _ = word.apply(Atomic::new(Amo::Add, signal.value)),
            }
            return true;
        }
        false
    }

    /// The rest of `put_signal`, after `try_put_signal` has failed.
    #[inline(never)]
    pub fn put_signal_by_any_route(
        self,
        dest: usize,
        source: Input,
        signal: Signal,
        mode: Mode,
    ) -> Result<()> {
        let spaces = self.call.spaces();
        let (word, atomic) = signal.check(spaces)?;
        let update = Action::Atomic { atomic, width: 8 };
        word.require_member(self.pe)?;
        if source.is_empty() || spaces.is_near(self.pe) {
            return self.put(dest, source, mode).map(|()| self.perform(word, update, mode));
        }
        let dest = spaces.find(dest, source.len())?;
        dest.require_member(self.pe)?;
        let put = Action::Put(source.check(self.call.transport, "source")?);
        if self.call.transport.slow_path.applies_to(put) {
            self.note_with_signal((dest, put), Some(word));
        }
        // A lane keeps its requests in order.
        let receipt = self.submit(&mut Request::new(dest.place(), put), true);
        self.submit(&mut Request::new(word.place(), update), false);
        self.finish(receipt, completion(put, mode));
        Ok(())
    }

    /// A non-blocking get, and then a signal on this PE that cannot be seen before the data.
    pub fn get_signal(self, dest: Output, source: usize, signal: Signal) -> Result<()> {
        let spaces = self.call.spaces();
        let (word, atomic) = signal.check(spaces)?;
        spaces.check_local(dest.address())?;
        let from =
            (!dest.is_empty()).then(|| spaces.find_source(source, dest.len())).transpose()?;
        let Some(from) = from.filter(|from| from.mapped(self.pe).is_none()) else {
            self.get(dest, source, Mode::Blocking)?;
            local::own_atomic(self.call, word.local(), atomic);
            return Ok(());
        };
        from.require_member(self.pe)?;
        let get = Action::Get(dest.check(self.call.transport, "dest")?);
        if self.call.transport.slow_path.applies_to(Action::Atomic { atomic, width: 8 }) {
            self.note_with_signal((from, get), None);
        }
        let (mut request, signal) =
            (Request::new(from.place(), get), LocalSignal { word: word.local(), atomic });
        self.retry(|| {
            self.call.engine().submit_with_signal(self.lane, self.pe, &mut request, signal)
        });
        Ok(())
    }

    /// Tells `polls` and the profile of a transfer with a signal, which bypasses `perform`. `word`
    /// is the signal, if that is on the target.
    #[cold]
    #[inline(never)]
    fn note_with_signal(self, (range, action): (Symmetric, Action), word: Option<Symmetric>) {
        self.call.note_change();
        self.record(range, action);
        if let Some(word) = word {
            record::transfer(self.pe, word.place(), word.len(), true);
        }
    }

    #[inline]
    fn record(self, range: Symmetric, action: Action) {
        let writes = Reason::to_sample(action) == Reason::SampleWrites;
        record::transfer(self.pe, range.place(), action.len(), writes);
    }

    /// Refuses a range of which the target has no copy. One that is mapped needs no further look.
    #[inline(always)]
    pub(crate) fn reach(self, range: Symmetric) -> Result<Symmetric> {
        if range.mapped(self.pe).is_none() {
            range.require_member(self.pe)?;
        }
        Ok(range)
    }

    /// Carries out an action, which is not empty, on a range of its length that the target has.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn perform(self, range: Symmetric, action: Action, mode: Mode) {
        if self.call.transport.slow_path.applies_to(action) {
            // The slices rebuild the range and the action, as `rebuilt` does the target.
            let len = action.len();
            return self.rebuilt().perform_slowly(range.slice(0, len), action.slice(0, len), mode);
        }
        match range.mapped(self.pe) {
            Some(target) => action.apply(target),
            None => self.send(range, action, mode),
        }
    }

    /// Takes either route, when a side may be on a GPU or operations are being counted, sampled or
    /// profiled.
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn perform_slowly(self, range: Symmetric, action: Action, mode: Mode) {
        let _call = record::Call::here(self.call.routine);
        self.record(range, action);
        let perform = || match range.mapped(self.pe) {
            Some(target) => {
                self.call.transport.count_direct(self.lane, action);
                self.call.block_on(async |waiter| local::apply(waiter, target, action).await);
            }
            None => self.send(range, action, mode),
        };
        let describe = |()| self.reading(range, action, mode);
        self.call.sampled(Reason::to_sample(action), perform, describe);
    }

    /// What an operation has read, if it is small and has changed nothing. A non-blocking one may
    /// not have its result yet, but a loop that polls has left the previous result in its place.
    fn reading(self, range: Symmetric, action: Action, mode: Mode) -> Option<Reading> {
        let (Action::Get(result) | Action::FetchAtomic { old: result, .. }) = action else {
            return None;
        };
        let mut words = [0u64; 16];
        let may_write = Reason::to_sample(action) == Reason::SampleWrites;
        if may_write && mode != Mode::Blocking || result.side() == Side::Gpu {
            return None;
        }
        result.source().read(bytemuck::bytes_of_mut(&mut words).get_mut(..result.len())?);
        if action.atomic().is_some_and(|atomic| changes(atomic, words[0], result.len())) {
            return None;
        }
        let first = Reading::of_word(Some(self.pe), range.address(), result.len().min(8), words[0]);
        let value = words.iter().fold(0u64, |hash, word| hash.wrapping_mul(31).wrapping_add(*word));
        Some(Reading { is_get: matches!(action, Action::Get(_)), value, ..first })
    }

    /// The fabric route.
    #[inline(always)]
    fn send(self, range: Symmetric, action: Action, mode: Mode) {
        match action {
            // Bursts are made of these two, so each has a function that is compiled for it alone.
            Action::Put(source) if completion(action, mode).is_none() => {
                self.send_put(range.place(), source.skip(0));
            }
            Action::Atomic { atomic, width } => self.send_update(range.place(), atomic, width),
            _ => self.send_request(&mut Request::new(range.place(), action), mode),
        }
    }

    #[inline(never)]
    fn send_put(&self, place: Place, source: Source) {
        self.submit(&mut Request::new(place, Action::Put(source)), false);
    }

    #[inline(never)]
    fn send_update(&self, place: Place, atomic: Atomic, width: usize) {
        self.submit(&mut Request::new(place, Action::Atomic { atomic, width }), false);
    }

    #[inline(never)]
    fn send_request(&self, request: &mut Request, mode: Mode) {
        match completion(request.action(), mode) {
            None => _ = self.submit(request, false),
            Some(is_done) => self.send_and_wait(request, is_done),
        }
    }

    #[inline(never)]
    fn send_and_wait(&self, request: &mut Request, is_done: Completion) {
        let (engine, Self { lane, pe, .. }) = (self.call.engine(), *self);
        self.call.block_on(async |waiter| {
            let receipt = waiter.until_some(|| engine.submit(lane, pe, request, true)).await;
            waiter.flush();
            waiter.until(|| is_done(engine, lane, receipt)).await;
        });
    }

    /// Hands a request to the engine. `more` promises another at once, which may share its message.
    #[inline(always)]
    fn submit(&self, request: &mut Request, more: bool) -> Receipt {
        match self.call.engine().submit(self.lane, self.pe, request, more) {
            Some(receipt) => receipt,
            None => self.resubmit(*request, more),
        }
    }

    #[cold]
    fn resubmit(&self, mut request: Request, more: bool) -> Receipt {
        self.retry(|| self.call.engine().submit(self.lane, self.pe, &mut request, more))
    }

    /// Repeats a submission for as long as the lane pushes back.
    #[cold]
    fn retry(&self, mut submit: impl FnMut() -> Option<Receipt>) -> Receipt {
        submit()
            .unwrap_or_else(|| self.call.block_on(async |waiter| waiter.until_some(submit).await))
    }

    #[inline(always)]
    fn finish(&self, receipt: Receipt, completion: Option<Completion>) {
        if let Some(is_done) = completion {
            let is_done = || is_done(self.call.engine(), self.lane, receipt);
            self.call.block_on(async |waiter| waiter.until(is_done).await);
        }
    }
}

/// Whether an atomic changes a word of `width` bytes that holds `before`.
fn changes(atomic: Atomic, before: u64, width: usize) -> bool {
    let (narrow, wide) = (AtomicU32::new(before as u32), AtomicU64::new(before));
    let word = if width == 4 { Word::U32(&narrow) } else { Word::U64(&wide) };
    word.apply(atomic);
    word.load() != before
}
