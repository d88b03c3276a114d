//! Puts, gets, atomics and signals: checks each one, and chooses its route.

use std::ptr;

use symheap_proxy::descriptor::Amo;
use symheap_proxy::{
    Action, Atomic, Engine, LaneId, Located, Memory, Receipt, Request, Sequel, Side,
};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::pe::{Detour, Pe};
use crate::routine::{Routine, report};
use crate::space::Symmetric;
use crate::wait::Call;
use crate::watch::Reading;

/// When a call returns.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// When its local memory is the caller's again: a put's source read, a get's data delivered.
    Blocking,
    /// Possibly sooner. The local memory is lent until the context's next quiet.
    NonBlocking,
}

/// The update that follows a put's data.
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
}

/// An operation's routine, context and target PE. The PE is in the job.
#[derive(Clone, Copy)]
pub struct Toward<'a> {
    pub(crate) pe: &'a Pe,
    pub(crate) routine: Routine,
    pub(crate) lane: LaneId,
    pub(crate) target: u32,
}

impl Pe {
    /// Sends what is being packed, without waiting for more.
    pub fn flush(&self) {
        self.engine.flush();
    }

    /// A checked signal on this PE.
    pub(crate) fn own_signal(&self, signal: Signal) -> Result<(Symmetric<'_>, Sequel)> {
        let (atomic, word) = (signal.atomic()?, self.spaces().find_words(signal.address, 8, 1)?);
        Ok((word, Sequel { word: Located { address: word.local(), side: word.side() }, atomic }))
    }

    /// Ends the job unless `pe` has a copy. The direct route need not ask, since it found one.
    #[inline]
    fn expect_member(&self, routine: Routine, at: Symmetric, pe: u32) {
        if let Err(error) = at.require_member(pe) {
            self.home.job.fail(report(self.me(), routine, error));
        }
    }

    /// Where an operation that needs nothing but a load or a store should make it. A caller that
    /// tries this first spends no registers or stack on the other routes, or on reports. `None`
    /// says nothing: go on to `toward`.
    #[inline(always)]
    pub fn shortcut(
        &self,
        context: &Context,
        (address, len, action): (usize, usize, Action),
        pe: i32,
    ) -> Option<*mut u8> {
        let at = self.spaces().find_quickly(address, len)?.mapped(pe as u32)?;
        (context.on_world && !self.has_detours(action)).then_some(at.address)
    }

    #[inline(always)]
    pub fn toward(&self, routine: Routine, context: &Context, pe: i32) -> Result<Toward<'_>> {
        Ok(Toward { pe: self, routine, lane: context.lane, target: self.translate(context, pe)? })
    }
}

#[inline(always)]
pub(crate) fn non_null(pointer: *const u8, what: &'static str) -> Result<()> {
    if pointer.is_null() { Err(Error::Null { what }) } else { Ok(()) }
}

type Completion = fn(&Engine, LaneId, Receipt) -> bool;

/// What a call must wait for before it returns, if anything.
#[inline]
fn completion(request: &Request, mode: Mode) -> Option<Completion> {
    match request.action {
        _ if mode == Mode::NonBlocking => None,
        Action::Put { .. } if Engine::copies(request.len) && request.side == Side::Host => None,
        Action::Atomic { old, .. } if old.is_null() => None,
        Action::Put { .. } => Some(Engine::has_released),
        Action::Get { .. } | Action::Atomic { .. } => Some(Engine::has_finished),
    }
}

impl Toward<'_> {
    /// The same target, for another routine.
    #[inline(always)]
    #[must_use]
    pub fn named(self, routine: Routine) -> Self {
        Self { routine, ..self }
    }

    /// # Safety
    /// `source` is valid for `len` bytes, for as long as `mode` says.
    #[inline(always)]
    pub unsafe fn put(self, dest: usize, source: *const u8, len: usize, mode: Mode) -> Result<()> {
        if len > 0 {
            let dest = self.pe.spaces().find(dest, len)?;
            non_null(source, "source")?;
            // SAFETY: `dest` is checked, and the caller vouches for `source`.
            unsafe { self.perform(dest, len, Action::Put { source }, mode) };
        }
        Ok(())
    }

    /// # Safety
    /// `dest` is valid for `len` bytes, for as long as `mode` says.
    #[inline(always)]
    pub unsafe fn get(self, dest: *mut u8, source: usize, len: usize, mode: Mode) -> Result<()> {
        if len > 0 {
            let source = self.pe.spaces().find_source(source, len)?;
            non_null(dest, "dest")?;
            // SAFETY: `source` is checked, and the caller vouches for `dest`.
            unsafe { self.perform(source, len, Action::Get { dest }, mode) };
        }
        Ok(())
    }

    /// An atomic on a word of `width` bytes, 4 or 8.
    ///
    /// # Safety
    /// `old` is null, or valid for `width` bytes for as long as `mode` says.
    #[inline(always)]
    pub unsafe fn atomic(
        self,
        word: usize,
        width: usize,
        atomic: Atomic,
        old: *mut u8,
        mode: Mode,
    ) -> Result<()> {
        let word = self.pe.spaces().find_words(word, width, 1)?;
        // SAFETY: the word is checked, and the caller vouches for `old`.
        unsafe { self.perform(word, width, Action::Atomic { atomic, old }, mode) };
        Ok(())
    }

    /// A put, and then a signal that cannot be seen before the data.
    ///
    /// # Safety
    /// As for `put`.
    #[inline]
    pub unsafe fn put_signal(
        self,
        dest: usize,
        source: *const u8,
        len: usize,
        signal: Signal,
        mode: Mode,
    ) -> Result<()> {
        let update = Action::Atomic { atomic: signal.atomic()?, old: ptr::null_mut() };
        let word = self.pe.spaces().find_words(signal.address, 8, 1)?;
        word.require_member(self.target)?;
        if len == 0 || self.pe.spaces().is_near(self.target) {
            // SAFETY: passed on from the caller; and the word is checked.
            return unsafe {
                self.put(dest, source, len, mode).map(|()| self.perform(word, 8, update, mode))
            };
        }
        let dest = self.pe.spaces().find(dest, len)?;
        dest.require_member(self.target)?;
        non_null(source, "source")?;
        self.pe.note_change(self.routine);
        let mut data = self.pe.request(dest, len, Action::Put { source });
        let is_done = completion(&data, mode);
        // SAFETY: as above. A lane keeps its requests in order.
        unsafe {
            let receipt = self.submit(&mut data, true);
            self.submit(&mut Request::new(word.place(), 8, update), false);
            self.finish(receipt, is_done);
        }
        Ok(())
    }

    /// A non-blocking get, and then a signal on this PE that cannot be seen before the data.
    ///
    /// # Safety
    /// `dest` is valid for `len` bytes until the signal.
    pub unsafe fn get_signal(
        self,
        dest: *mut u8,
        source: usize,
        len: usize,
        signal: Signal,
    ) -> Result<()> {
        let (word, sequel) = self.pe.own_signal(signal)?;
        self.pe.spaces().check_local(dest as usize)?;
        let from = (len > 0).then(|| self.pe.spaces().find_source(source, len)).transpose()?;
        let Some(from) = from.filter(|from| from.mapped(self.target).is_none()) else {
            // SAFETY: passed on from the caller.
            unsafe { self.get(dest, source, len, Mode::Blocking) }?;
            self.pe.on_own_word(self.routine, word, 8, sequel.atomic);
            return Ok(());
        };
        from.require_member(self.target)?;
        non_null(dest, "dest")?;
        self.pe.note_change(self.routine);
        let mut request = self.pe.request(from, len, Action::Get { dest });
        // SAFETY: both symmetric ranges are checked, and the caller vouches for `dest`.
        self.insist(|| unsafe {
            self.pe.engine.submit_followed(self.lane, self.target, &mut request, sequel)
        });
        Ok(())
    }

    /// Takes the direct route if the target is mapped, and the fabric route if not.
    ///
    /// # Safety
    /// `len` is not 0, `at` is checked for it, and the action's pointer is valid as `mode` says.
    #[inline(always)]
    pub(crate) unsafe fn perform(self, at: Symmetric, len: usize, action: Action, mode: Mode) {
        // SAFETY: passed on from the caller. Without detours all memory is the host's.
        unsafe {
            match at.mapped(self.target) {
                _ if self.pe.has_detours(action) => self.detour(at, len, action, mode),
                Some(target) => Request::new(at.place(), len, action).apply(target.address),
                None => {
                    self.pe.expect_member(self.routine, at, self.target);
                    self.send(&mut Request::new(at.place(), len, action), mode);
                }
            }
        }
    }

    /// Either route, after a detour. The watchdog may want to see the operation.
    ///
    /// # Safety
    /// As for `perform`.
    #[cold]
    #[inline(never)]
    unsafe fn detour(self, at: Symmetric, len: usize, action: Action, mode: Mode) {
        // SAFETY: passed on from the caller.
        let perform = || unsafe { self.indirect(at, len, action, mode) };
        // SAFETY: likewise.
        let describe = |()| unsafe { self.reading(at, len, action, mode) };
        self.pe.sampled(Detour::sampling(action), self.routine, perform, describe);
    }

    /// What an operation has read, if it is small and has changed nothing. A non-blocking one may
    /// not have its result yet, but a loop that polls has left the last in its place.
    ///
    /// # Safety
    /// As for `perform`.
    unsafe fn reading(
        self,
        at: Symmetric,
        len: usize,
        action: Action,
        mode: Mode,
    ) -> Option<Reading> {
        let (mut words, local) = ([0u64; 16], action.local());
        let is_get = matches!(action, Action::Get { .. });
        let only_reads = Detour::sampling(action) == Detour::SampledReads;
        let has_result = !local.is_null() && !matches!(action, Action::Put { .. });
        if !has_result
            || !only_reads && mode != Mode::Blocking
            || len > size_of_val(&words)
            || self.pe.side_of(local) == Side::Gpu
        {
            return None;
        }
        // SAFETY: the action's pointer is the caller's and on the host, and its bytes fit.
        unsafe { Action::Get { dest: words.as_mut_ptr().cast() }.apply(local.cast_mut(), len) };
        let mut after = words[0];
        if let Action::Atomic { atomic, .. } = action {
            // SAFETY: a copy of the word shows what the atomic has made of it.
            unsafe { atomic.apply((&raw mut after).cast(), len) };
        }
        let first = Reading::of_word(Some(self.target), at.local() as usize, len.min(8), words[0]);
        let value = words.iter().fold(0u64, |hash, word| hash.wrapping_mul(31).wrapping_add(*word));
        (after == words[0]).then_some(Reading { is_get, value, ..first })
    }

    /// The fabric route.
    ///
    /// # Safety
    /// As for `Engine::submit`, for as long as `mode` says.
    #[inline(never)]
    unsafe fn send(&self, request: &mut Request, mode: Mode) {
        let is_done = completion(request, mode);
        // SAFETY: passed on from the caller.
        self.finish(unsafe { self.submit(request, false) }, is_done);
    }

    /// Either route, when a side may be on a GPU or operations are being counted.
    ///
    /// # Safety
    /// As for `perform`.
    unsafe fn indirect(self, at: Symmetric, len: usize, action: Action, mode: Mode) {
        if let Action::Atomic { atomic, old } = action
            && mode == Mode::NonBlocking
            && self.pe.side_of(old) == Side::Gpu
        {
            let mut fetched = [0; 8];
            let action = Action::Atomic { atomic, old: fetched.as_mut_ptr() };
            // SAFETY: passed on from the caller, and `fetched` outlives both blocking steps.
            return unsafe {
                self.indirect(at, len, action, Mode::Blocking);
                self.pe.block_on(self.routine, async |call| {
                    call.copy(old, fetched.as_ptr(), len).await
                })
            };
        }
        let mut request = self.pe.request(at, len, action);
        // SAFETY: passed on from the caller.
        unsafe {
            let Some(target) = at.mapped(self.target) else {
                self.pe.expect_member(self.routine, at, self.target);
                return self.send(&mut request, mode);
            };
            self.pe.count_direct();
            self.pe.block_on(self.routine, async |call| call.apply(target, &request).await);
        }
    }

    /// Hands a request to the engine, waiting for as long as the lane pushes back.
    ///
    /// # Safety
    /// As for `Engine::submit`.
    #[inline]
    unsafe fn submit(self, request: &mut Request, more: bool) -> Receipt {
        // SAFETY: passed on from the caller.
        self.insist(|| unsafe { self.pe.engine.submit(self.lane, self.target, request, more) })
    }

    #[inline]
    fn insist(self, mut attempt: impl FnMut() -> Option<Receipt>) -> Receipt {
        attempt().unwrap_or_else(|| {
            self.pe.block_on(self.routine, async |call| call.until_some(attempt).await)
        })
    }

    #[inline]
    fn finish(self, receipt: Receipt, is_done: Option<Completion>) {
        let Some(is_done) = is_done else { return };
        let engine = &*self.pe.engine;
        self.pe.block_on(self.routine, async |call| {
            call.until(|| is_done(engine, self.lane, receipt)).await
        });
    }
}

impl Call<'_> {
    /// Starts one of the library's own operations, by either route, and leaves it uncounted.
    /// It is posted by the time that the call waits or ends.
    ///
    /// # Safety
    /// `at` is checked for `len` bytes, and the action's pointer is valid until the lane has
    /// drained; a small put's on the host only for this call.
    #[inline]
    pub(crate) async unsafe fn start(
        &self,
        lane: LaneId,
        pe: u32,
        at: Symmetric<'_>,
        len: usize,
        action: Action,
    ) {
        let mut request = self.pe.request(at, len, action);
        match at.mapped(pe) {
            _ if len == 0 => {}
            // SAFETY: passed on from the caller.
            Some(target) => unsafe { self.apply(target, &request) }.await,
            None => {
                self.pe.expect_member(self.routine, at, pe);
                // SAFETY: as above.
                let submit = || unsafe { self.pe.engine.submit(lane, pe, &mut request, true) };
                self.until_some(submit).await;
            }
        }
    }
}
