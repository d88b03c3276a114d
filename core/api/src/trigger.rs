//! Operations that finish, or start, with no further call: a get with a signal, and triggers.
//!
//! Their local side is symmetric too, so they may outlive its borrow: whatever releases symmetric
//! memory (a free, a space's destruction or finalize) first completes or cancels them.

use std::fmt;

use bytemuck::Pod;
use symheap_runtime::trigger::When;
use symheap_runtime::{Input, Output, Target};

use crate::buffer::sealed::Contiguous;
use crate::buffer::{address, check_get, check_put};
use crate::error::{Result, named};
use crate::location::Location;
use crate::signal::Signal;
use crate::sym::Sym;

fn input<T>(source: &[Sym<T, impl Location>]) -> Input {
    // SAFETY: the memory is symmetric, so it outlasts the operation: see the module's comment.
    unsafe { Input::new(source.as_ptr().cast(), size_of_val(source)) }
}

fn output<T>(dest: &[Sym<T, impl Location>]) -> Output {
    // SAFETY: as in `input`, and a `Sym` may be written at any time.
    unsafe { Output::new(dest.as_ptr().cast_mut().cast(), size_of_val(dest)) }
}

/// Starts a get whose end only this PE's `word` announces.
#[track_caller]
pub(crate) fn get_signal<T: Pod>(
    target: Target,
    dest: &[Sym<T, impl Location>],
    source: &[Sym<T, impl Location>],
    word: &Sym<u64, impl Location>,
    signal: Signal,
) -> Result<()> {
    named(c"get_signal", |routine| {
        check_get(target, dest.elements(), source)?;
        target.named(routine).get_signal(output(dest), address(source), signal.on(word))
    })
}

/// A peer, for one operation that fires once a counter of this PE has reached a threshold; from
/// [`Peer::when`](crate::Peer::when). It fires exactly once, whoever moves the counter and
/// whenever, and this PE need not be in the library. Once it has, a quiet of the default context
/// completes it.
///
/// ```
/// use symheap::{Compare, Signal};
///
/// let shmem = symheap::init()?;
/// let (data, words) = (shmem.alloc::<f32>(2)?, shmem.alloc::<u64>(2)?);
/// let (ready, arrived, me) = (&words[0], &words[1], shmem.pe(shmem.my_pe())?);
/// me.when(ready, 1).put_signal(&data[1..], &data[..1], arrived, Signal::Set(1))?;
/// data[0].store(2.5);
/// me.add(ready, 1);
/// shmem.wait_until(arrived, Compare::Equal, 1);
/// assert_eq!(data[1].load(), 2.5);
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// It borrows the counter until the operation is armed:
///
/// ```compile_fail,E0505
/// # let shmem = symheap::init()?;
/// let (counter, word) = (shmem.alloc::<u64>(1)?, shmem.alloc::<u64>(1)?);
/// let triggered = shmem.pe(0)?.when(&counter[0], 1);
/// counter.free()?;
/// triggered.update(&word[0], symheap::Signal::Set(1))?;
/// # Ok::<(), symheap::Error>(())
/// ```
#[must_use = "nothing is armed until an operation is named"]
pub struct Triggered<'a> {
    target: Target<'a>,
    when: When,
}

impl<'a> Triggered<'a> {
    pub(crate) fn new(
        target: Target<'a>,
        counter: &'a Sym<u64, impl Location>,
        threshold: u64,
    ) -> Self {
        Self { target, when: When { counter: counter.address(), threshold } }
    }

    /// Arms a [`Peer::put_signal`](crate::Peer::put_signal), which reads `source` when it fires.
    #[track_caller]
    pub fn put_signal<T: Pod>(
        self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
        word: &Sym<u64, impl Location>,
        signal: Signal,
    ) -> Result<()> {
        named(c"put_signal_when", |routine| {
            let target = self.target.named(routine);
            check_put(target, dest, source.elements())?;
            self.when.put_signal(target, address(dest), input(source), signal.on(word))
        })
    }

    /// Arms a [`Peer::get_signal`](crate::Peer::get_signal).
    #[track_caller]
    pub fn get_signal<T: Pod>(
        self,
        dest: &[Sym<T, impl Location>],
        source: &[Sym<T, impl Location>],
        word: &Sym<u64, impl Location>,
        signal: Signal,
    ) -> Result<()> {
        named(c"get_signal_when", |routine| {
            let target = self.target.named(routine);
            check_get(target, dest.elements(), source)?;
            self.when.get_signal(target, output(dest), address(source), signal.on(word))
        })
    }

    /// Arms an atomic update of the peer's `word`.
    #[track_caller]
    pub fn update(self, word: &Sym<u64, impl Location>, signal: Signal) -> Result<()> {
        named(c"update_when", |routine| {
            let atomic = signal.on(word).atomic()?;
            self.when.atomic(self.target.named(routine), word.address(), atomic)
        })
    }
}

impl fmt::Debug for Triggered<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Triggered")
            .field("pe", &self.target.pe())
            .field("threshold", &self.when.threshold)
            .finish_non_exhaustive()
    }
}
