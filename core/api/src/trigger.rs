//! Operations that finish, or start, with no further call. Their local side is symmetric too, so
//! there is no borrow to outlive: a free, a space's end and finalize each complete or cancel them.

use bytemuck::Pod;
use symheap_runtime::trigger::When;
use symheap_runtime::{Input, Output};

use crate::error::{Outcome, Result, certain, check_length, named};
use crate::{Peer, Shmem, Signal, Sym};

/// The local source of an operation that ends with no further call.
fn input<T>(dest: &[Sym<T>], source: &[Sym<T>]) -> Outcome<Input> {
    check_length(dest.len(), source.len())?;
    // SAFETY: see the module's comment.
    Ok(unsafe { Input::new(source.as_ptr().cast(), size_of_val(source)) })
}

/// The local destination of such an operation.
fn output<T>(dest: &[Sym<T>], source: &[Sym<T>]) -> Outcome<Output> {
    check_length(dest.len(), source.len())?;
    // SAFETY: see the module's comment. A `Sym` may be written through a shared reference.
    Ok(unsafe { Output::new(dest.as_ptr().cast_mut().cast(), size_of_val(dest)) })
}

/// A peer, for one operation that fires once a counter of this PE has reached a threshold; from
/// [`Peer::when`]. It fires exactly once, whoever moves the counter and whenever, and this PE need
/// not be in the library. Once it has, a quiet of the default context completes it.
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
    peer: Peer<'a>,
    when: When,
}

impl<'a> Peer<'a> {
    /// Starts copying this peer's `source` to this PE's `dest`, and updates this PE's `word` when
    /// all of it is there.
    pub fn get_signal<T: Pod>(
        &self,
        dest: &[Sym<T>],
        source: &[Sym<T>],
        word: &Sym<u64>,
        signal: Signal,
    ) -> Result<()> {
        named(c"get_signal", |routine| {
            self.target(routine).get_signal(
                output(dest, source)?,
                source.as_ptr() as usize,
                signal.on(word),
            )
        })
    }

    /// Defers an operation until this PE's `counter` is at least `threshold`. Those on one counter
    /// fire in the order of their thresholds.
    pub fn when(&self, counter: &'a Sym<u64>, threshold: u64) -> Triggered<'a> {
        Triggered { peer: *self, when: When { counter: counter.address(), threshold } }
    }
}

impl Triggered<'_> {
    /// Arms a [`Peer::put_signal`], which reads `source` when it fires.
    pub fn put_signal<T: Pod>(
        self,
        dest: &[Sym<T>],
        source: &[Sym<T>],
        word: &Sym<u64>,
        signal: Signal,
    ) -> Result<()> {
        named(c"put_signal_when", |routine| {
            self.when.put_signal(
                self.peer.target(routine),
                dest.as_ptr() as usize,
                input(dest, source)?,
                signal.on(word),
            )
        })
    }

    /// Arms a [`Peer::get_signal`].
    pub fn get_signal<T: Pod>(
        self,
        dest: &[Sym<T>],
        source: &[Sym<T>],
        word: &Sym<u64>,
        signal: Signal,
    ) -> Result<()> {
        named(c"get_signal_when", |routine| {
            self.when.get_signal(
                self.peer.target(routine),
                output(dest, source)?,
                source.as_ptr() as usize,
                signal.on(word),
            )
        })
    }

    /// Arms an atomic update of the peer's `word`.
    pub fn update(self, word: &Sym<u64>, signal: Signal) -> Result<()> {
        named(c"update_when", |routine| {
            let atomic = signal.on(word).atomic()?;
            self.when.atomic(self.peer.target(routine), word.address(), atomic)
        })
    }
}

impl Shmem {
    /// Disarms the triggers on `counter` whose thresholds are `threshold` or more and have not been
    /// reached, and says how many those were.
    pub fn cancel_when(&self, counter: &Sym<u64>, threshold: u64) -> usize {
        let when = When { counter: counter.address(), threshold };
        certain(c"cancel_when", |routine| when.cancel(self.owner.call(routine))) as usize
    }
}
