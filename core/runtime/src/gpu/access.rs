//! How a host thread reads and writes GPU memory: it gives the GPU a job, and waits for it.

use std::ptr;

use symheap_proxy::gpu::{Mark, STAGING_BYTES};
use symheap_proxy::{Action, Atomic, Located, Request, Side};

use crate::pe::Pe;
use crate::routine::{Routine, report};
use crate::space::Symmetric;
use crate::wait::Call;
use crate::watch::Need;

impl Pe {
    /// Where one of the program's pointers is.
    #[inline]
    pub fn side_of(&self, address: *const u8) -> Side {
        if self.has_gpu() && !address.is_null() {
            let fail =
                |error| self.home.job.fail(report(self.me(), "a call's local buffer", error));
            self.spaces().side_of(address as usize).unwrap_or_else(fail)
        } else {
            Side::Host
        }
    }

    /// An atomic of the library's own on a checked word of this PE. Returns the old value.
    #[inline]
    pub(crate) fn on_own_word(
        &self,
        routine: Routine,
        word: Symmetric,
        width: usize,
        atomic: Atomic,
    ) -> u64 {
        if word.side() == Side::Host {
            // SAFETY: the word is checked.
            return unsafe { atomic.apply(word.local(), width) };
        }
        let mut old = [0; 8];
        let request =
            Request::new(word.place(), width, Action::Atomic { atomic, old: old.as_mut_ptr() });
        let target = Located { address: word.local(), side: Side::Gpu };
        // SAFETY: as above, and `old` outlives the wait.
        self.block_on(routine, async |call| unsafe { call.apply(target, &request) }.await);
        u64::from_le_bytes(old)
    }

    /// Copies between the host and a back end's own GPU memory, as a job. Unlike a copy by the
    /// driver, that cannot be held up by a kernel that waits in the library.
    ///
    /// # Safety
    /// The GPU is open. `on_gpu` and the action's pointer are valid for `len` bytes.
    pub unsafe fn access_gpu(&self, routine: Routine, on_gpu: usize, action: Action, len: usize) {
        let target = Located { address: on_gpu as *mut u8, side: Side::Gpu };
        let request = Request::new(self.spaces().in_system(0).place(), len, action);
        // SAFETY: passed on from the caller. A request's place is not used here.
        self.block_on(routine, async |call| unsafe { call.apply(target, &request) }.await);
    }

    /// Makes calls to a GPU's driver that may wait for running kernels, so that the report of a hang
    /// can say so.
    pub fn in_driver<T>(&self, routine: Routine, calls: impl FnOnce() -> T) -> T {
        self.home.job.waits().during(routine, Need::Driver, calls)
    }

    /// The request for an action on a symmetric range.
    #[inline]
    pub(crate) fn request(&self, at: Symmetric, len: usize, action: Action) -> Request {
        let side = match action {
            Action::Atomic { .. } => Side::Host,
            _ => self.side_of(action.local()),
        };
        Request { side, ..Request::new(at.place(), len, action) }
    }
}

impl Call<'_> {
    /// Carries out a request on a near PE, wherever its two sides are.
    ///
    /// # Safety
    /// `target` is the request's range, and the action's pointer is valid.
    #[inline]
    pub(crate) async unsafe fn apply(&self, target: Located, request: &Request) {
        if (target.side, request.side) == (Side::Host, Side::Host) {
            // SAFETY: passed on from the caller.
            return unsafe { request.apply(target.address) };
        }
        let gpu = self.pe.engine.gpu();
        // A part at a time, so that the wait sees progress, and others' jobs get in between.
        let part = if target.side == request.side { request.len } else { STAGING_BYTES };
        for done in (0..request.len).step_by(part) {
            let (mut rest, address) = (*request, target.address.wrapping_add(done));
            rest.advance(done);
            rest.len = rest.len.min(part);
            // SAFETY: as above, and the job is awaited.
            let mark = unsafe { gpu.start(Located { address, ..target }, &rest, true) };
            self.finish_on_gpu(mark).await;
        }
    }

    pub(crate) async fn finish_on_gpu(&self, mark: Mark) {
        self.until(|| self.pe.engine.gpu().finished() >= mark).await;
    }

    /// # Safety
    /// The range is GPU memory that nothing else uses meanwhile, and is not empty.
    pub(crate) async unsafe fn zero_on_gpu(&self, start: *mut u8, len: usize) {
        // SAFETY: passed on from the caller, and the job is awaited.
        self.finish_on_gpu(unsafe { self.pe.engine.gpu().zero(start, len) }).await;
    }

    /// Copies within this PE, wherever the two sides are.
    ///
    /// # Safety
    /// Both are valid for `len` bytes. Only two ranges on the host may overlap.
    #[inline]
    pub(crate) async unsafe fn copy(&self, dest: *mut u8, source: *const u8, len: usize) {
        let target = Located { address: dest, side: self.pe.side_of(dest) };
        let request = self.pe.request(self.pe.spaces().in_system(0), len, Action::Put { source });
        // SAFETY: passed on from the caller. A request's place is not used here.
        unsafe { self.apply(target, &request) }.await;
    }
}

/// Lets a wait look at this PE's own words again and again, on either side.
pub struct Probe<'a> {
    pe: &'a Pe,
    words: *mut u8,
    len: usize,
    /// For GPU memory: a copy of the words, and the job that is refreshing it.
    copy: Option<(Vec<u64>, Option<Mark>)>,
}

impl<'a> Probe<'a> {
    /// `words` is checked for `len` bytes.
    #[inline]
    pub fn new(pe: &'a Pe, words: Option<Symmetric>, len: usize) -> Self {
        let on_gpu = words.is_some_and(|words| words.side() == Side::Gpu);
        let copy = on_gpu.then(|| (vec![0; len.div_ceil(8)], None));
        Self { pe, words: words.map_or(ptr::null_mut(), Symmetric::local), len, copy }
    }

    /// Where to load the words from, until the next call. `None` until a fresh copy has come.
    /// Dropping the probe after `None` leaks the copy.
    #[inline]
    pub fn look(&mut self) -> Option<*mut u8> {
        let Some((copy, job)) = &mut self.copy else { return Some(self.words) };
        let (gpu, copy) = (self.pe.engine.gpu(), copy.as_mut_ptr().cast());
        // SAFETY: the words are checked, and the copy outlives its job: see `drop`.
        job.get_or_insert_with(|| unsafe { gpu.peek(copy, self.words, self.len) });
        job.take_if(|mark| gpu.finished() >= *mark).map(|_| copy)
    }
}

impl Drop for Probe<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((copy, Some(_))) = self.copy.take() {
            std::mem::forget(copy);
        }
    }
}
