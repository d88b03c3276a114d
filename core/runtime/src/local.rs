//! How a host thread reads and writes memory of this node, whether on the host or on a GPU.
//!
//! Between two ranges on the host, the CPU does it at once. If either is in GPU memory the thread
//! gives the GPU a job, and waits for it. Unlike a copy by the driver, a job cannot be held up by a
//! kernel that is waiting. A `Probe` hides the same difference from a wait that polls this PE's own
//! words.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use symheap_proxy::gpu::{Gpu, JobNumber, STAGING_BYTES};
use symheap_proxy::{Action, Atomic, Dest, Mapped, Side, Source};

use crate::call::Call;
use crate::wait::Waiter;

/// Waits until the GPU has finished a job, if there is one, and all before it.
#[inline]
pub(crate) async fn finish(waiter: &Waiter<'_>, job: Option<JobNumber>) {
    if let Some(job) = job {
        waiter.until(|| waiter.engine().gpu().finished() >= job).await;
    }
}

/// The offsets and lengths in which `len` bytes move. What crosses between the sides goes a part at
/// a time, so that the wait sees progress, and other threads' jobs get in between.
fn parts(len: usize, sides: [Side; 2]) -> impl Iterator<Item = (usize, usize)> {
    let part = if sides[0] == sides[1] { len.max(1) } else { STAGING_BYTES };
    (0..len).step_by(part).map(move |start| (start, part.min(len - start)))
}

/// Carries out an action on a near PE's memory.
#[inline]
pub(crate) async fn apply(waiter: &Waiter<'_>, target: Mapped, action: Action) {
    if !action.try_apply(target) {
        for (start, len) in parts(action.len(), [target.side(), action.side()]) {
            let job =
                waiter.engine().gpu().start(target.slice(start, len), action.slice(start, len));
            finish(waiter, job).await;
        }
    }
}

/// Copies between ranges of one length. Only two on the host may overlap.
#[inline]
pub(crate) async fn copy(waiter: &Waiter<'_>, dest: Dest, source: Source) {
    if !dest.try_copy_from(source) {
        for (start, len) in parts(source.len(), [dest.side(), source.side()]) {
            let job = waiter.engine().gpu().copy(dest.slice(start, len), source.slice(start, len));
            finish(waiter, job).await;
        }
    }
}

#[inline]
pub(crate) async fn read(waiter: &Waiter<'_>, source: Source, bytes: &mut [u8]) {
    if source.side() == Side::Host {
        return source.read(bytes);
    }
    // SAFETY: the copy finishes before the borrow ends, since a waiter's future runs to its end.
    copy(waiter, unsafe { Dest::of(bytes) }, source).await;
}

#[inline]
pub(crate) async fn write(waiter: &Waiter<'_>, dest: Dest, bytes: &[u8]) {
    if dest.side() == Side::Host {
        return dest.write(bytes);
    }
    // SAFETY: as in `read`.
    copy(waiter, dest, unsafe { Source::of(bytes) }).await;
}

/// Copies a range on either side into `bytes`, which has its length.
pub fn read_local(call: Call, source: Source, bytes: &mut [u8]) {
    call.block_on(async |waiter| read(waiter, source, bytes).await);
}

/// Copies `bytes` into a range of that length on either side.
pub fn write_local(call: Call, dest: Dest, bytes: &[u8]) {
    call.block_on(async |waiter| write(waiter, dest, bytes).await);
}

/// Fills a range with zeros or from a `source`, which may overlap it, a part at a time through the
/// host.
pub(crate) async fn fill(waiter: &Waiter<'_>, dest: Dest, source: Option<Source>) {
    const PART_BYTES: usize = 4 << 20;
    let mut part = vec![0; dest.len().min(PART_BYTES)];
    let mut starts = Vec::from_iter((0..dest.len()).step_by(PART_BYTES));
    if source.is_some_and(|source| source.address() < dest.address()) {
        starts.reverse();
    }
    for start in starts {
        let part = &mut part[..(dest.len() - start).min(PART_BYTES)];
        if let Some(source) = source {
            read(waiter, source.slice(start, part.len()), part).await;
        }
        write(waiter, dest.slice(start, part.len()), part).await;
    }
}

/// Fills whole pages of new GPU memory with zeros, in one job.
pub(crate) async fn zero_on_gpu(waiter: &Waiter<'_>, dest: Dest) {
    finish(waiter, Some(waiter.engine().gpu().zero(dest))).await;
}

/// An atomic of the library's own on a word of this PE. Returns the word's old value.
#[inline(always)]
pub(crate) fn own_atomic(call: Call, word: Mapped, atomic: Atomic) -> u64 {
    match word.word() {
        Some(word) => word.apply(atomic),
        None => own_atomic_on_gpu(call, word.skip(0), atomic),
    }
}

#[cold]
fn own_atomic_on_gpu(call: Call, word: Mapped, atomic: Atomic) -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: `apply` waits for the GPU's job.
    let old = unsafe { Dest::of(&mut bytes[..word.len()]) };
    call.block_on(async |waiter| apply(waiter, word, Action::FetchAtomic { atomic, old }).await);
    u64::from_le_bytes(bytes)
}

/// Lets a wait look at this PE's own words again and again, on either side.
pub(crate) struct Probe<'a> {
    gpu: &'a Gpu,
    words: Source,
    width: usize,
    /// For GPU memory: a copy of the words, and the job that is refreshing it.
    copy: Option<(Vec<u64>, Option<JobNumber>)>,
}

/// Aligned words on the host: those of a probe, or its latest copy of them.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a> {
    start: *const u8,
    count: usize,
    width: usize,
    probe: PhantomData<&'a ()>,
}

impl<'a> Probe<'a> {
    /// `width` is 1, 2, 4 or 8, and the words are aligned to it.
    #[inline]
    pub fn new(gpu: &'a Gpu, words: Source, width: usize) -> Self {
        let is_aligned = words.is_empty() || words.address().addr() & (width - 1) == 0;
        assert!(matches!(width, 1 | 2 | 4 | 8) && is_aligned, "a probe needs aligned words");
        let on_gpu = words.side() == Side::Gpu;
        Self { gpu, words, width, copy: on_gpu.then(|| (vec![0; words.len().div_ceil(8)], None)) }
    }

    /// The words as they are now. For GPU memory it is `None` until a fresh copy has come.
    #[inline]
    pub fn look(&mut self) -> Option<Words<'_>> {
        let mut bytes = self.words;
        if let Some((copy, job)) = &mut self.copy {
            // SAFETY: the copy has room for the words, and outlives its job: see `drop`.
            let copy = unsafe { Dest::new(copy.as_mut_ptr().cast(), bytes.len(), Side::Host) };
            job.get_or_insert_with(|| self.gpu.peek(copy, bytes));
            bytes = job.take_if(|job| self.gpu.finished() >= *job).map(|_| copy.source())?;
        }
        Some(Words {
            start: bytes.address(),
            count: bytes.len() >> self.width.trailing_zeros(),
            width: self.width,
            probe: PhantomData,
        })
    }
}

impl Drop for Probe<'_> {
    #[inline]
    fn drop(&mut self) {
        // The GPU may still write the copy, so it is leaked.
        if let Some((copy, Some(_))) = self.copy.take() {
            std::mem::forget(copy);
        }
    }
}

impl Words<'_> {
    /// A word's bits. Acquire pairs with the writer's fence, signal or atomic, so that its earlier
    /// puts are seen too.
    #[inline(always)]
    pub fn load(self, index: usize) -> u64 {
        assert!(index < self.count);
        let word = self.start.wrapping_add(index * self.width).cast_mut();
        // SAFETY: the word is in the range and on the host, and `Probe::new` has checked its width
        // and alignment.
        unsafe {
            match self.width {
                8 => AtomicU64::from_ptr(word.cast()).load(Acquire),
                4 => AtomicU32::from_ptr(word.cast()).load(Acquire).into(),
                2 => AtomicU16::from_ptr(word.cast()).load(Acquire).into(),
                _ => AtomicU8::from_ptr(word).load(Acquire).into(),
            }
        }
    }
}
